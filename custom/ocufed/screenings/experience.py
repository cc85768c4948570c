"""What a home has learned of a model by using it."""

from dataclasses import dataclass

from ocufed.screenings.agreement import Agreement, agreement_by_month
from ocufed.screenings.drift import Drift, drift_by_month
from ocufed.screenings.labels import Labelled, Tally, labelled_photographs, tallies
from ocufed.screenings.records import ScreeningModel
from ocufed.screenings.store import NotScreened, reading
from ocufed.stored.home import Home


@dataclass(frozen=True)
class Experience:
    model: ScreeningModel
    # By month, the latest first.
    months: list[Agreement]
    overall: Agreement
    drift: list[Drift]
    labelled: list[Labelled]
    tallies: dict[str, Tally]
    # Patients whose verdict was given on other evidence than today's, and counts for nothing here.
    outdated: int

    @property
    def why_not_testable(self) -> str:
        """Why the model can be neither validated nor adapted on the verdicts, or "" if it can."""
        if any(each.can_test for each in self.tallies.values()):
            return ""
        if not self.labelled:
            return "No verdict labels a photograph yet."
        if any(each.selected for each in self.tallies.values()):
            return (
                "Validating and adapting both rest on a sensitivity, which these labels cannot give. On "
                "some days, grade every patient, and mark the findings in every photograph of those whom "
                "the model or you refer."
            )
        return "Too few patients have labels. At least three with a finding, and three without, are needed."


def used_models(home: Home) -> list[ScreeningModel]:
    """Return the models that have screened in the home, the latest first."""
    with reading(home) as store:
        days = store.days()
    latest = {day.model.identity: day.model for day in reversed(days)}
    return [latest[identity] for identity in dict.fromkeys(day.model.identity for day in days)]


def experience_with(home: Home, identity: str) -> Experience:
    """Return what the days of one model show. `identity` is the SHA-256 of its file."""
    with reading(home) as store:
        days = [day for day in store.days() if day.model.identity == identity]
        graded = [(day, store.worklist(day.number)) for day in days]
        readings = [
            (day, {mark: each for (mark, box), each in store.readings(day.number).items() if not box})
            for day in days
        ]
    if not days:
        raise NotScreened("This model has screened nobody in this home.")
    model, labelled = days[0].model, labelled_photographs(graded)
    *months, overall = agreement_by_month(graded)
    outdated = sum(bool(each.outdated) for _, patients in graded for each in patients)
    return Experience(
        model, months, overall, drift_by_month(readings), labelled, tallies(model, labelled), outdated
    )
