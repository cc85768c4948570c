"""What a grader does to a patient: a verdict, a drawn box, or the record of one eye.

Each function takes the `version` of the patient that the grader saw, and refuses if there is a newer one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ocufed.errors import OcufedError
from ocufed.inference.screening.decisions import NO_REFERRAL
from ocufed.inference.screening.records import EYE_NAMES
from ocufed.screenings.folder import State, file_of, keep_copy, original, state_of
from ocufed.screenings.records import (
    VERDICTS,
    WAITING,
    Change,
    Day,
    DrawnBox,
    ScreenedPatient,
    ScreenedPhotograph,
    Verdict,
    now,
)
from ocufed.screenings.store import Store, changing, reading
from ocufed.stored.home import Home
from site_data_prep.photograph import crop_photograph, read_photograph
from site_data_prep.questions import Question

_SMALLEST_BOX = 8


class ChangedMeanwhile(OcufedError):
    """The patient is no longer as the grader saw them."""


@dataclass(frozen=True)
class Grader:
    """Who acts, on which patient, and what they saw."""

    name: str
    patient: int
    version: str


@dataclass(frozen=True)
class Judgement:
    decision: str
    note: str = ""
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What the grader saw, by a photograph's file and then by finding. Each is a `Choice.label`."""


def give_verdict(home: Home, grader: Grader, judgement: Judgement) -> Verdict:
    """Add a verdict to the patient's, and return it. Raises OcufedError."""
    if judgement.decision not in VERDICTS:
        raise OcufedError(f"A verdict is one of: {', '.join(VERDICTS)}.")
    state = _state(home, grader)
    with _acting(home, grader) as (store, day, patient):
        said = patient.said
        if said.decision == WAITING:
            raise OcufedError("This patient's photographs have not been scored yet.")
        labels = _checked_labels(day, patient, judgement.labels)
        if judgement.decision == NO_REFERRAL:
            _require_cause_to_clear(home, day, state, patient, judgement.note)
            if not _marks_disease(day, labels):
                labels = _with_implied_labels(day, patient, labels)
            elif not judgement.note.strip():
                cause = "You marked a disease. Take the mark back, or say in the note why you do not refer."
                raise OcufedError(Question(cause, "note"))
        for photograph in said.photographs:
            if photograph.mark in labels:
                keep_copy(home, day, photograph)
        verdict = Verdict(
            decision=judgement.decision,
            grader=grader.name.strip(),
            time=now(),
            note=judgement.note.strip(),
            labels=labels,
            model_decision=said.decision,
            model_scores=said.scores,
            evidence=patient.evidence,
        )
        patient.verdicts.append(verdict)
        store.put_patient(patient)
    return verdict


def draw_box(home: Home, grader: Grader, source: str, box: DrawnBox | None) -> None:
    """Crop one of the patient's photographs by this box, or automatically again. `screen_day` rescores it."""
    with _acting(home, grader) as (store, day, patient):
        photograph = _photograph(patient, source)
        if (path := original(day, photograph)) is None:
            raise OcufedError(f"{source} has been moved or changed since it was scored.")
        if box:
            if min(box.box.w, box.box.h) < _SMALLEST_BOX:
                raise OcufedError(f"A box is at least {_SMALLEST_BOX} pixels wide and high.")
            # This refuses a box that lies outside the photograph.
            preprocessing = day.model.preprocessing
            crop_photograph(path, read_photograph(path, preprocessing), preprocessing, box.crop())
        store.put_box(day.number, photograph.mark, box)
        _reopen(store, day, patient, grader, "Drew a box" if box else "Went back to the automatic crop")


def record_only_eye(home: Home, grader: Grader, eye: str) -> None:
    """Record that the patient has only this eye, L or R, or with "" take that back. `screen_day` decides."""
    if eye not in ("", *EYE_NAMES):
        raise OcufedError("The one eye is L or R.")
    state = _state(home, grader)
    with _acting(home, grader) as (store, day, patient):
        if not day.model.is_of_eyes:
            raise OcufedError("This model reads faces, for which one photograph is enough.")
        if state is State.MOVED or patient.has_left:
            raise OcufedError("The photographs have been moved. Say where they are, in the day's settings.")
        patient.recorded_eye = eye
        what = (
            f"Recorded that there is only a {EYE_NAMES[eye]} eye"
            if eye
            else "Took back the record of one eye"
        )
        _reopen(store, day, patient, grader, what)


def discard_day(home: Home, number: int) -> None:
    """Delete a screening that was begun by mistake. One with verdicts is refused."""
    with changing(home) as store:
        if store.has_verdicts(store.day(number).number):
            raise OcufedError("This screening has verdicts, so it is kept.")
        store.delete_day(number)


def _state(home: Home, grader: Grader) -> State:
    with reading(home) as store:
        day = store.day(store.patient(grader.patient).day)
    return state_of(home, day)


@contextmanager
def _acting(home: Home, grader: Grader) -> Iterator[tuple[Store, Day, ScreenedPatient]]:
    with changing(home) as store:
        patient = store.patient(grader.patient)
        if patient.version != grader.version:
            raise ChangedMeanwhile(
                "Nothing was saved, because this patient has changed since the page was opened, perhaps in "
                "another window. Look again at how things stand now."
            )
        if not grader.name.strip():
            raise OcufedError(Question("Give your name. It is kept with what you decide.", "grader"))
        yield store, store.day(patient.day), patient


def _reopen(store: Store, day: Day, patient: ScreenedPatient, grader: Grader, what: str) -> None:
    patient.changes.append(Change(what=what, grader=grader.name.strip(), time=now()))
    store.put_patient(patient)
    store.put_day(day.reopened())


def _photograph(patient: ScreenedPatient, source: str) -> ScreenedPhotograph:
    for photograph in patient.said.photographs:
        if photograph.source == source:
            return photograph
    theirs = ", ".join(each.source for each in patient.said.photographs) or "none"
    raise OcufedError(f"{source} is not among this patient's photographs: {theirs}.")


def _require_cause_to_clear(home: Home, day: Day, state: State, patient: ScreenedPatient, note: str) -> None:
    if not (state.can_clear and day.accounted_for):
        why = "The folder has changed" if state is State.CHANGED else "Not every file has been scored"
        raise OcufedError(f"{why}, so nobody can be cleared yet: another file may be this patient's.")
    if not patient.said.has_a_picture:
        raise OcufedError("There is no photograph to judge, so this patient cannot be cleared.")
    for photograph in patient.said.photographs:
        if photograph.scores and not file_of(home, day, photograph):
            raise OcufedError(f"{photograph.source} has been moved or changed, so it cannot be judged.")
    if patient.said.still_open and not note.strip():
        cause = (
            "Something is missing or doubtful. Say in the note why this patient can be cleared all the same."
        )
        raise OcufedError(Question(cause, "note"))


def _checked_labels(
    day: Day, patient: ScreenedPatient, given: Mapping[str, Mapping[str, str]]
) -> dict[str, dict[str, str]]:
    """Return the labels by their photographs' marks."""
    labels: dict[str, dict[str, str]] = {}
    for source, seen in given.items():
        photograph = _photograph(patient, source)
        for name, label in seen.items():
            if not photograph.can_be_labelled:
                raise OcufedError(f"{source} takes no label: it has no score, or it is unsure whose it is.")
            if name not in day.model.findings:
                raise OcufedError(
                    f"The model has no finding '{name}'. It has: {', '.join(day.model.findings)}."
                )
            known = [each.label for each in day.model.findings[name].choices]
            if label not in known:
                raise OcufedError(
                    f"'{label}' is no label of {day.model.findings[name].title}: {', '.join(known)}."
                )
            labels.setdefault(photograph.mark, {})[name] = label
    return labels


def _marks_disease(day: Day, labels: dict[str, dict[str, str]]) -> bool:
    """Return whether any photograph is labelled with a finding that refers."""
    findings = day.model.findings
    return any(
        findings[name].is_disease(seen.get(name)) for seen in labels.values() for name in day.referring
    )


def _with_implied_labels(
    day: Day, patient: ScreenedPatient, labels: dict[str, dict[str, str]]
) -> dict[str, dict[str, str]]:
    """Add what "no referral" says: that no sound photograph shows a finding that refers.

    It says nothing of a finding that is only reported, or which of several harmless grades an eye has.
    """
    findings = {name: day.model.findings[name] for name in day.referring}
    healthy = {name: [c.label for c in each.choices if not c.is_disease] for name, each in findings.items()}
    implied = {name: only[0] for name, only in healthy.items() if len(only) == 1}
    sound = [each.mark for each in patient.said.photographs if each.is_sound and implied]
    return labels | {mark: implied | labels.get(mark, {}) for mark in sound}
