"""The answer to whether the new model should replace the old one, and the table behind it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocufed.evaluation.update import Judgement, Shift, Verdict, compared_metrics, judge
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Paragraph, Section
from ocufed.report.table import Entry, Row, Table, difference, missing, plain
from ocufed.report.wording import counted, interval, listed, number, quoted, signed, site_title
from ocufed.stored.scores import CHANGED_DECISIONS
from ocufed.study.records import ALL_SITES

_NAMES = {"auc": "AUC", "sensitivity": "sensitivity", "specificity": "specificity", "accuracy": "accuracy"}
_TITLES = {
    "auc": "AUC",
    "sensitivity": "Cases found (sensitivity)",
    "specificity": "Others cleared (specificity)",
    "accuracy": "Right answers (accuracy)",
}
_TONES = {"replace": "better", "keep": "worse", "not settled": "unsettled"}


@dataclass(frozen=True)
class UpdateAnswer:
    """The content of the card that opens the report of an update."""

    question: str
    verdict: Verdict
    heading: str
    sentences: list[str]
    arms: tuple[str, str]
    """The old model's, and the new one's."""
    figures: list[tuple[str, list[str]]]
    """Over all sites: each figure's title, its old and new value, and the change with its interval."""

    @property
    def tone(self) -> str:
        return _TONES[self.verdict]


def update_answer(run: FinishedRun) -> UpdateAnswer | None:
    """Return the answer over all sites, or None if the study asks no such question."""
    if not (update := run.study.update):
        return None
    (overall, sites), old, new = _judgements(run), quoted(update.old), quoted(update.new)
    headings = {"replace": f"Replace {old} with {new}", "keep": f"Keep {old}", "not settled": "Not settled"}
    sentences = list(_reasons(overall, new, update.margin))
    if sites:
        sentences.append(
            f"Both models were tested on the same patients at {listed(sites)}, each at its own threshold. "
            f"Each site has its own list of the decisions that would change, in {CHANGED_DECISIONS}."
        )
    if silent := [site for site in run.study.all_sites if site not in sites]:
        sentences.append(f"No comparison came from {listed(silent)}, so the answer may not hold there.")
    return UpdateAnswer(
        f"Should {new} replace {old}?",
        overall.verdict,
        headings[overall.verdict],
        sentences,
        (update.old, update.new),
        [
            (_TITLES[name], [number(each.old), number(each.new), _change(each)])
            for name, each in overall.shifts.items()
        ],
    )


def update_section(run: FinishedRun) -> Section:
    """Return both models' figures at each site and over all, with each site's own verdict."""
    title = "The new model beside the old"
    if not (update := run.study.update):
        return Section("update", title, [])
    (overall, sites), rows = _judgements(run), []
    for site, judgement in ({ALL_SITES: overall} | sites).items():
        group, told = f"{site_title(run.study, site)}: {judgement.verdict}", run.evaluation.sites.get(site)
        for name, shift in judgement.shifts.items():
            entries = [
                plain(shift.old),
                plain(shift.new),
                difference(shift.new - shift.old, shift.test, None),
            ]
            among = Entry()
            if told and told.update:
                unit = "patient" if told.update.by_patient and name != "auc" else "image"
                among = Entry(counted(told.update.changes[name].among, unit))
            rows.append(Row(_TITLES[name], [*entries, among], group, strong=site == ALL_SITES))
    rows += [
        Row("Every figure", [missing("too few patients of a class were tested here, or none")] * 4, site)
        for site in run.study.all_sites
        if site not in sites
    ]
    legend = (
        "A patient is a case if any of their images is, and is referred if any is. Over all sites, a figure "
        "is the mean of the sites' own, weighted by their numbers. The tests are paired: DeLong's for the "
        "AUC, and McNemar's for decisions. The 95% intervals and p allow for the number of figures, and at a "
        "single site for the number of sites too."
    )
    rule = (
        "The answer is to replace the old model if the new one is clearly better in some figure, clearly "
        "worse in none, neither over all sites nor at any one, and if a loss of "
        f"{_points(update.margin)} or more is ruled out for its decisions. It is to keep the old model if "
        "the new one is clearly worse and gains nothing, or has both a clearly lower AUC and clearly more "
        "errors of one kind. Otherwise it is not settled."
    )
    columns = [update.old, update.new, "Change", "Tested on"]
    table = Table(
        "update", "Both models on the same patients", ("Site", "Figure"), columns, rows, legend, "open"
    )
    return Section("update", title, [Paragraph(rule), table])


def _judgements(run: FinishedRun) -> tuple[Judgement, dict[str, Judgement]]:
    assert run.study.update
    told = {site: each for site in run.study.all_sites if (each := run.evaluation.sites[site].update)}
    sites = {site: each for site, each in told.items() if each.changes}
    return judge(sites, compared_metrics(bool(run.classes.positive)), run.study.update.margin)


def _reasons(found: Judgement, new: str, margin: float) -> Iterator[str]:
    """Yield the sentences that lead to the verdict."""

    def names(metrics: list[str], last: str = "and") -> str:
        return listed((_NAMES[metric] for metric in metrics), last)

    if not found.shifts:
        yield "No site had enough patients that were new to both models."
        return
    clear = [
        f"clearly {word} {names(metrics)}"
        for word, metrics in (("higher", found.gains), ("lower", found.losses))
        if metrics
    ]
    yield f"{new} has {', but '.join(clear)}." if clear else "Neither model is clearly better in any figure."
    if found.verdict == "replace":
        decisions = [metric for metric in found.shifts if metric != "auc"]
        yield f"The data rule out that it loses {_points(margin)} or more of {names(decisions, 'or')}."
    if found.verdict != "not settled":
        return
    for site, losses in found.harmed.items() if not found.losses else ():
        yield f"At {site}, it has clearly lower {names(losses)}."
    if found.losses:
        yield "That is a trade, and whether it is worth making is a clinical decision."
    elif found.gains and found.unassured:
        yield (
            f"But it may lose {_points(margin)} or more of {names(found.unassured, 'or')}: more patients are "
            "needed to rule that out."
        )
    yield "Until it is settled, keep the old model."


def _points(margin: float) -> str:
    return f"{100 * margin:g} percentage points"


def _change(shift: Shift) -> str:
    ends = f" ({interval(*shift.test.corrected_interval, signed)})" if shift.test else ""
    return signed(shift.new - shift.old) + ends
