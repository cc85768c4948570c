"""How often graders agree with a model, month by month."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ocufed.evaluation.estimates import Estimate, wilson
from ocufed.inference.screening.decisions import NO_DECISION, NO_REFERRAL, REFER
from ocufed.screenings.records import Day, ScreenedPatient

NEARLY_ALL = 0.9
"""The share of each group that must be graded for a day to give a sensitivity."""

GradedDay = tuple[Day, list[ScreenedPatient]]


class Share(NamedTuple):
    hits: int
    of: int

    @classmethod
    def among(cls, answers: Sequence[bool]) -> "Share":
        return cls(sum(answers), len(answers))

    @property
    def estimate(self) -> Estimate | None:
        """The share with Wilson's 95% interval, or None if it is of nobody."""
        return wilson(self.hits / self.of, self.of) if self.of else None


@dataclass(frozen=True)
class Agreement:
    """Of the patients whom the model referred or cleared. Its retakes are no opinion on disease."""

    period: str
    # How many of each were graded, and how many of those the grader confirmed.
    referred_graded: Share
    cleared_graded: Share
    referrals_confirmed: Share
    clearances_confirmed: Share
    # From the days on which nearly everyone was graded, and so of nobody if there is no such day.
    sensitivity: Share
    specificity: Share

    @property
    def agreed(self) -> Share:
        referrals, clearances = self.referrals_confirmed, self.clearances_confirmed
        return Share(referrals.hits + clearances.hits, referrals.of + clearances.of)

    @property
    def why_no_sensitivity(self) -> str:
        """A sentence, or "" if there is a sensitivity or no verdict at all."""
        referred, cleared = self.referred_graded, self.cleared_graded
        if self.sensitivity.of or not self.agreed.of:
            return ""
        if self.specificity.of:
            return "Graders referred nobody on the days that were graded in full, so there is no sensitivity."
        if not cleared.hits:
            who = "Only referred patients were graded"
        elif referred.hits * cleared.of > cleared.hits * referred.of:
            who = f"Mostly referred patients were graded, and {cleared.hits:,} of the {cleared.of:,} others"
        else:
            return "No day was graded in full, so these verdicts cannot give a sensitivity."
        return f"{who}. That cannot give a sensitivity, since the disease that the model missed stays unseen."


def nearly_all_in_each(answers: Iterable[tuple[Hashable, bool]]) -> bool:
    """Return whether nearly all are done in every group. Each answer is a group, and whether it is done."""
    counts = Counter(answers)
    return all(
        counts[group, True] >= NEARLY_ALL * (counts[group, True] + counts[group, False])
        for group, _ in counts
    )


def could_show_a_miss(patients: list[ScreenedPatient]) -> bool:
    """Return whether the model left anyone unreferred. If not, grading the referred alone grades them all."""
    return any(each.said.decision in (NO_REFERRAL, NO_DECISION) for each in patients)


def agreement_by_month(days: Sequence[GradedDay]) -> list[Agreement]:
    """Return the agreement for each month of screening, the latest first, and last for all together."""
    months = defaultdict(list)
    for day, patients in days:
        months[f"{day.begun:%B %Y}"].append((day, patients))
    return [*(_agreement(month, theirs) for month, theirs in months.items()), _agreement("All", days)]


def _agreement(period: str, days: Sequence[GradedDay]) -> Agreement:
    # By their evidence, so that a folder which was screened twice counts once, as it was last graded.
    decided: dict[str, tuple[str, str | None]] = {}
    unselected: set[str] = set()
    for _, patients in days:
        pairs = {
            each.evidence: (each.said.decision, each.verdict.decision if each.verdict else None)
            for each in patients
            if each.said.decision in (REFER, NO_REFERRAL)
        }
        decided |= {key: pair for key, pair in pairs.items() if not (key in decided and decided[key][1])}
        graded_in_full = nearly_all_in_each((model, bool(grader)) for model, grader in pairs.values())
        if graded_in_full and could_show_a_miss(patients):
            unselected |= pairs.keys()

    def graded(decision: str) -> Share:
        return Share.among([bool(grader) for model, grader in decided.values() if model == decision])

    def confirmed(decision: str) -> Share:
        return Share.among(
            [grader == model for model, grader in decided.values() if grader and model == decision]
        )

    def found(verdict: str) -> Share:
        pairs = (decided[key] for key in unselected)
        return Share.among([model == verdict for model, grader in pairs if grader == verdict])

    return Agreement(
        period,
        graded(REFER),
        graded(NO_REFERRAL),
        confirmed(REFER),
        confirmed(NO_REFERRAL),
        found(REFER),
        found(NO_REFERRAL),
    )
