"""What each hospital gained: for the findings that it labels, and for those that it never did."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocufed.evaluation.models import Model
from ocufed.report.answers import Answer, joining
from ocufed.report.choice import choose
from ocufed.report.findings.cards import unproven
from ocufed.report.findings.matrix import Matrix
from ocufed.report.recommendation import beats_guessing
from ocufed.report.run import ALL_SITES, RunOfFindings
from ocufed.report.table import Entry, Row, Table, difference
from ocufed.report.wording import (
    finding_title,
    findings_listed,
    interval,
    listed,
    model_title,
    quoted,
    signed,
    site_title,
)

ABOUT_GAINS = (
    "Each change is the AUC of a model that the hospitals trained together, minus that of one trained alone, "
    "on the same test photographs. Its 95% interval allows for the number of models compared there, but not "
    "for the number of findings, or for training again."
)


@dataclass(frozen=True)
class Compared:
    """A site's answer for one finding that it labels."""

    finding: str
    answer: Answer
    other_model: str
    """The joined model's name, unless it is the recommended one."""

    @property
    def title(self) -> str:
        return finding_title(self.finding)

    @property
    def interval(self) -> str:
        return interval(span[0], span[2], signed) if (span := self.answer.span) else ""

    @property
    def aucs(self) -> list[str]:
        """The joined model's AUC, and that of training alone."""
        return self.answer.figures[0][1]


@dataclass(frozen=True)
class Gains:
    """The content of one site's card."""

    site: str
    external: bool
    compared: list[Compared]
    not_compared: dict[str, list[str]]
    """The other findings that it labels, by the reason why nothing could be compared."""
    new: dict[str, list[str]]
    """The findings that it never labelled and now has, by the words for where they were tested."""
    unproven: list[str]
    """Those that it never labelled, and for which the model is not shown to be better than guessing."""

    @property
    def sentences(self) -> Iterator[tuple[str, str]]:
        """Yield what the card says below its table: words in bold, and those that follow."""
        if self.new:
            gained = findings_listed(name for names in self.new.values() for name in names)
            places = [
                f"{findings_listed(names)} at {where}" if len(self.new) > 1 else f"at {where}"
                for where, names in self.new.items()
            ]
            text = f"That was not tested on its own patients, only elsewhere: {'; '.join(places)}."
            yield f"Gained {gained}, which it never labelled.", text
        if self.unproven:
            text = "It never labelled that, and the model is nowhere shown to be better than guessing."
            yield f"No gain shown for {findings_listed(self.unproven, 'or')}.", text
        for reason, names in self.not_compared.items():
            yield f"No comparison for {findings_listed(names, 'or')}.", reason


def site_gains(run: RunOfFindings) -> list[Gains]:
    """Return each site's gains. A study that trained nothing has none."""
    choice = choose(run)
    shared = [model for model in choice.models if not model.owner] if choice else []
    matrix = Matrix(run, shared[0]) if shared else None
    return [_of_site(run, site, matrix) for site in run.study.all_sites if run.study.trained_arms]


def _of_site(run: RunOfFindings, site: str, matrix: Matrix | None) -> Gains:
    gains = Gains(site, site in run.study.external, [], {}, {}, [])
    for name, part in run.findings.items():
        if site in part.study.all_sites:
            answer = joining(part, site)
            if answer.comparison:
                other = _other(answer.comparison.model, matrix)
                gains.compared.append(Compared(name, answer, other))
            else:
                gains.not_compared.setdefault(answer.sentences[0], []).append(name)
        elif matrix and name in unproven(matrix):
            gains.unproven.append(name)
        elif matrix:
            rows = [row for row in matrix.shipped[name].sites if beats_guessing(row) is not None]
            where = listed(row.site for row in rows if row.site != ALL_SITES) or "the others together"
            gains.new.setdefault(where, []).append(name)
    return gains


def _other(model: Model, matrix: Matrix | None) -> str:
    return "" if matrix and model == matrix.model else quoted(model_title(model))


def gains_table(run: RunOfFindings, gains: list[Gains]) -> Table:
    """Return all sites' gains as one table, for the files."""
    rows = [row for each in gains for row in _rows(run, each)]
    columns, title = ["Answer", "Change in AUC", "Joined model"], "What each hospital gained"
    return Table("gains", title, ("Site", "Finding"), columns, rows, ABOUT_GAINS, "file")


def _rows(run: RunOfFindings, gains: Gains) -> Iterator[Row]:
    group = site_title(run.study, gains.site)
    for each in gains.compared:
        pair = each.answer.comparison
        assert pair
        change = difference(pair.difference, pair.test, pair.note)
        yield Row(each.title, [Entry(each.answer.heading), change, Entry(model_title(pair.model))], group)
    others = [
        *(
            (names, Entry("Gained", note=f"never labelled here; tested at {at}"))
            for at, names in gains.new.items()
        ),
        (gains.unproven, Entry("No gain shown", note="never labelled here; not shown to beat guessing")),
        *((names, Entry("No comparison", note=why.rstrip("."))) for why, names in gains.not_compared.items()),
    ]
    for names, entry in others:
        yield from (Row(finding_title(name), [entry, Entry(), Entry()], group) for name in names)
