"""The labels that verdicts give to photographs, and which of them can test a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ocufed.inference.screening.decisions import RETAKE
from ocufed.screenings.agreement import GradedDay, could_show_a_miss, nearly_all_in_each
from ocufed.screenings.records import Day, ScreenedPatient, ScreenedPhotograph, ScreeningModel

# As many as `adapt` needs on each side.
FEWEST_PATIENTS = 3


@dataclass
class Labelled:
    """A photograph with what a standing verdict says of it, by finding."""

    day: Day
    patient: str
    photograph: ScreenedPhotograph
    # From days on which nearly every photograph got a label of that finding.
    unselected: dict[str, str] = field(default_factory=dict)
    # From other days, on which the model's own answer may have decided what was labelled.
    selected: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tally:
    """How many patients have labels of one finding."""

    title: str
    # Among the unselected labels.
    ill: int
    well: int
    # Those who have only selected ones.
    selected: int

    @property
    def can_test(self) -> bool:
        return min(self.ill, self.well) >= FEWEST_PATIENTS


def labelled_photographs(days: Sequence[GradedDay]) -> list[Labelled]:
    """Return each photograph that has a label, once, as it was last labelled. The latest day comes first."""
    found: dict[str, Labelled] = {}
    for day, patients in days:
        in_full = {name for name in day.model.findings if _is_labelled_in_full(day, patients, name)}
        for patient in patients:
            for photograph in patient.said.photographs:
                if photograph.mark in found or not (labels := _labels(patient, photograph)):
                    continue
                each = found[photograph.mark] = Labelled(day, patient.said.patient, photograph)
                for name, label in labels.items():
                    (each.unselected if name in in_full else each.selected)[name] = label
    return list(found.values())


def tallies(model: ScreeningModel, labelled: Sequence[Labelled]) -> dict[str, Tally]:
    """Return each finding's tally. A patient is ill if either eye is."""
    found = {}
    for name, finding in model.findings.items():
        known = {each.patient for each in labelled if name in each.unselected}
        ill = {each.patient for each in labelled if finding.is_disease(each.unselected.get(name))}
        selected = {each.patient for each in labelled if name in each.selected} - known
        found[name] = Tally(finding.heading, len(ill), len(known - ill), len(selected))
    return found


def _labels(patient: ScreenedPatient, photograph: ScreenedPhotograph) -> dict[str, str]:
    return patient.verdict.labels.get(photograph.mark, {}) if patient.verdict else {}


def _is_labelled_in_full(day: Day, patients: list[ScreenedPatient], name: str) -> bool:
    """Return whether nearly all the sound photographs have a label of the finding, whatever was decided.

    The model's misses lie in two small groups, which must each be labelled too: the other eyes of referred
    patients, and the patients whom only the grader referred.
    """
    reaches = day.thresholds[name].is_reached_by
    if not (day.accounted_for and could_show_a_miss(patients)):
        return False
    return nearly_all_in_each(
        ((patient.said.decision, patient.outcome, reaches(each.scores[name])), name in _labels(patient, each))
        for patient in patients
        if patient.outcome != RETAKE
        for each in patient.said.photographs
        if each.is_sound
    )
