"""Whether a new model should replace an old one: their paired differences, by site and over all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from scipy.special import ndtri

from ocufed.evaluation.compared import paired_difference
from ocufed.evaluation.comparisons import PairedTest, paired_test
from ocufed.evaluation.disclosure import Group
from ocufed.evaluation.estimates import ALPHA
from ocufed.evaluation.messages import Change, SiteUpdate
from ocufed.evaluation.metrics import METRICS
from ocufed.evaluation.scores import Sample

Verdict = Literal["replace", "keep", "not settled"]
_ONE_SIDED = float(ndtri(1 - ALPHA))


def compared_metrics(has_score: bool) -> tuple[str, ...]:
    """Return the figures by which two models are judged: the AUC, and then what their decisions achieve."""
    return ("auc", "sensitivity", "specificity") if has_score else ("auc", "accuracy")


def site_update(old: Sample, new: Sample, test_set: Group | None) -> SiteUpdate | None:
    """Return the two models' figures on a site's test set, or None if its classes may not be counted.

    Decisions are those for patients, unless the patients of each class may not be counted.
    """
    if not (test_set and test_set.by_outcome):
        return None
    by_patient, changes = bool(old.positive) and not test_set.not_by_patient, {}
    for metric in compared_metrics(bool(old.positive)):
        first, second = (each.by_patient if by_patient and metric != "auc" else each for each in (old, new))
        before, after = (METRICS[metric].compute(each).value for each in (first, second))
        if before is None or after is None:
            continue
        among = {"sensitivity": first.truth.sum(), "specificity": (~first.truth).sum()}
        changes[metric] = Change(
            old=before,
            new=after,
            variance=paired_difference(metric, second, first).variance,
            among=int(among.get(metric, len(first.case))),
        )
    return SiteUpdate(by_patient=by_patient, changes=changes)


@dataclass(frozen=True)
class Shift:
    """One figure of both models, at one site or over several."""

    old: float
    new: float
    test: PairedTest | None
    """Of the new figure minus the old. None if the two models rank all photographs alike."""

    @property
    def sign(self) -> int:
        """1 if the new model is clearly better, -1 if it is clearly worse, and otherwise 0."""
        low, high = self.test.corrected_interval if self.test else (0.0, 0.0)
        return int(low > 0) - int(high < 0)

    @property
    def worst_loss(self) -> float:
        """The largest loss that the data leave open, with 95% confidence on that one side."""
        return self.old - self.new + (_ONE_SIDED * self.test.standard_error if self.test else 0)


def shifts_over(sites: Sequence[SiteUpdate], family: int) -> dict[str, Shift]:
    """Return each figure's mean over the sites, weighted by their numbers."""
    shifts = {}
    for metric in dict.fromkeys(metric for site in sites for metric in site.changes):
        changes = [site.changes[metric] for site in sites if metric in site.changes]
        total = sum(each.among for each in changes)
        old = sum(each.old * each.among for each in changes) / total
        new = sum(each.new * each.among for each in changes) / total
        variance = sum(each.variance * (each.among / total) ** 2 for each in changes)
        # One more disagreement each way, so that a few patients on whom both agree prove nothing.
        floor = 0 if metric == "auc" else 2 / total**2
        shifts[metric] = Shift(old, new, paired_test(new - old, variance + floor, family))
    return shifts


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    shifts: dict[str, Shift]
    gains: list[str]
    """The figures in which the new model is clearly better."""
    losses: list[str]
    unassured: list[str]
    """The figures of decisions for which a loss beyond the margin is not ruled out."""
    harmed: dict[str, list[str]]
    """By site, the figures that clearly fall there. Only the judgement over all sites has any."""


def judge(
    sites: Mapping[str, SiteUpdate], metrics: Sequence[str], margin: float
) -> tuple[Judgement, dict[str, Judgement]]:
    """Return the judgement over all sites, and each site's own.

    Bonferroni's correction allows for the number of figures, and at a single site for that of sites too.
    """
    own = {
        name: _judged(shifts_over([site], len(metrics) * len(sites)), metrics, margin, {})
        for name, site in sites.items()
    }
    harmed = {name: each.losses for name, each in own.items() if each.losses}
    return _judged(shifts_over(list(sites.values()), len(metrics)), metrics, margin, harmed), own


def _judged(
    shifts: dict[str, Shift], metrics: Iterable[str], margin: float, harmed: dict[str, list[str]]
) -> Judgement:
    gains, losses = ([name for name, each in shifts.items() if each.sign == sign] for sign in (1, -1))
    decisions = [name for name in metrics if name != "auc"]
    unassured = [name for name in decisions if name not in shifts or shifts[name].worst_loss >= margin]
    verdict: Verdict = "not settled"
    if gains and not (losses or unassured or harmed):
        verdict = "replace"
    # Beside a lower AUC, a gain in one kind of decision and a loss in the other is only a moved threshold.
    elif losses and (not gains or ("auc" in losses and len(losses) > 1)):
        verdict = "keep"
    return Judgement(verdict, shifts, gains, losses, unassured, harmed)
