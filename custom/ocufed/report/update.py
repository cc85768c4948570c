"""The answer to whether the new model should replace the old one."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocufed.evaluation.update import Judgement, Shift, Verdict, compared_metrics, judge
from ocufed.report.run import FinishedRun
from ocufed.report.wording import DECISIONS, interval, listed, number, quoted, signed
from ocufed.stored.scores import CHANGED_DECISIONS

_NAMES = {"auc": "AUC", "sensitivity": "sensitivity", "specificity": "specificity", "accuracy": "accuracy"}
TITLES = {"auc": "AUC"} | {metric: title for metric, (title, _) in DECISIONS.items()}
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
    (overall, sites), old, new = judgements(run), quoted(update.old), quoted(update.new)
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
            (TITLES[name], [number(each.old), number(each.new), _change(each)])
            for name, each in overall.shifts.items()
        ],
    )


def judgements(run: FinishedRun) -> tuple[Judgement, dict[str, Judgement]]:
    """Return the judgement over all sites, and that of each site which sent a comparison."""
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
        yield f"The data rule out that it loses {points(margin)} or more of {names(decisions, 'or')}."
    if found.verdict != "not settled":
        return
    for site, losses in found.harmed.items() if not found.losses else ():
        yield f"At {site}, it has clearly lower {names(losses)}."
    if found.losses:
        yield "That is a trade, and whether it is worth making is a clinical decision."
    elif found.gains and found.unassured:
        yield (
            f"But it may lose {points(margin)} or more of {names(found.unassured, 'or')}: more patients are "
            "needed to rule that out."
        )
    yield "Until it is settled, keep the old model."


def points(margin: float) -> str:
    """Return a margin in words, such as "10 percentage points"."""
    return f"{100 * margin:g} percentage points"


def _change(shift: Shift) -> str:
    ends = f" ({interval(*shift.test.corrected_interval, signed)})" if shift.test else ""
    return signed(shift.new - shift.old) + ends
