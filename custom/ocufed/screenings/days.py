"""Screening a day's folder. Scores are stored as they come, and the decisions are those of `predict`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ocufed.errors import OcufedError
from ocufed.inference.decision import UsedThreshold, used_thresholds
from ocufed.inference.prediction import account_for, decide_for_all, given_thresholds
from ocufed.inference.screening.decisions import REFER, Decision, Outcome, decide, why_nobody_is_cleared
from ocufed.inference.screening.records import Patient, Photograph, Roster
from ocufed.models.model_file import ModelInfo
from ocufed.screenings.folder import holds_the_day
from ocufed.screenings.listing import check_folder, read_folder
from ocufed.screenings.model import describe, load, load_again, read_files
from ocufed.screenings.records import (
    WAITING,
    Assessment,
    Change,
    Day,
    Reading,
    ScreenedPatient,
    ScreenedPhotograph,
    Settings,
    now,
)
from ocufed.screenings.store import ReadingKey, Store, changing, reading, reading_key
from ocufed.screenings.withdrawn import Withdrawn
from ocufed.stored.home import Home
from site_data_prep.digests import content_mark
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.questions import Question, as_question

# Batches double from the one to the other, so that the first patients are shown soon.
_FIRST_BATCH, _LARGEST_BATCH = 4, 32
_FINGERPRINT_SHAPE = (64, 64)
_LEFT_OUT = Outcome(None, "it is of a patient who has withdrawn")
_NOT_YET = Outcome(None, "it is waiting")


def begin_day(home: Home, model: Path, settings: Settings) -> Day:
    """Return a new day, for `screen_day` to score. Raises OcufedError or PrepError with what must be settled.

    The same choices give the day that they gave before, unless its folder has changed since that date.
    """
    as_found = check_folder(settings)
    loaded = load(model)
    described, thresholds = describe(model.resolve(), loaded), _thresholds(loaded.info, settings)
    with reading(home) as store:
        alike = [day for day in store.days() if (day.model, day.settings) == (described, settings)]
    for day in alike[:1]:
        is_today = day.begun.date() == now().date()
        if day.accounted_for == as_found or (is_today and holds_the_day(home, day, settings.folder)):
            return day
    with changing(home) as store:
        return store.put_day(Day(begun=now(), model=described, settings=settings, thresholds=thresholds))


def amend_day(home: Home, shown: Day, settings: Settings) -> None:
    """Give a day other settings, for `screen_day` to apply. `shown` is the day as the user saw it."""
    check_folder(settings)
    _require_the_days_photographs(home, shown, settings.folder)
    thresholds = shown.thresholds
    if settings.thresholds != shown.settings.thresholds:
        thresholds = _thresholds(load_again(shown.model).info, settings)
    with changing(home) as store:
        day = store.day(shown.number)
        if day.revision != shown.revision:
            raise OcufedError("This screening was changed in another window. Check these settings again.")
        store.put_day(day.reopened().model_copy(update={"settings": settings, "thresholds": thresholds}))


def screen_day(home: Home, number: int, progress: Progress = ignore) -> None:
    """Read the day's folder, score what has no score yet, and decide for everyone. It can be run again."""
    while True:
        with suppress(_Superseded):
            return _Screening(home, number, progress).run()


def _thresholds(info: ModelInfo, settings: Settings) -> dict[str, UsedThreshold]:
    return used_thresholds(info, given_thresholds(settings.thresholds, info))


def _require_the_days_photographs(home: Home, day: Day, folder: Path) -> None:
    if not holds_the_day(home, day, folder):
        cause = f"{folder} holds none of the photographs of {day.date}. For these, start a new screening."
        raise OcufedError(Question(cause, "folder"))


class _Superseded(Exception):
    """The day was changed while it was being screened. What was scored is kept."""


class _Screening:
    """One pass over a day, at one revision."""

    def __init__(self, home: Home, number: int, progress: Progress) -> None:
        self.home, self.progress = home, progress
        progress(Step("Reading the folder"))
        with reading(home) as store:
            self.day = day = store.day(number)
        settings = day.settings
        _, self.signature, self.roster, sources, self.notes = read_folder(settings)
        _require_the_days_photographs(home, day, settings.folder)
        self.marks = {source: content_mark(settings.folder / source) for source in sources}
        with reading(home) as store:
            self.readings, self.boxes = store.readings(number), store.boxes(number)
            self.withdrawn = Withdrawn.among(self.roster, self.marks, store, number)
            recorded = {each.said.patient: each.recorded_eye for each in store.worklist(number)}
        self.notes += [*self.roster.notes, *account_for(self.roster)]
        self.withdrawn.remove_from(self.roster)
        for patient in self.roster.patients.values():
            patient.only_eye = recorded.get(patient.id) or patient.only_eye
        self.positions = {id_: position for position, id_ in enumerate(self.roster.patients)}

    def run(self) -> None:
        waiting = [each for each in self.roster.patients.values() if not self._is_scored(each)]
        with self._changing() as store:
            store.put_day(self.day.model_copy(update={"accounted_for": ""}))
            self._publish(store, self._decide_alone(waiting))
        batches = list(self._batches())
        done, total = 0, sum(len(batch) for batch, _ in batches)
        for batch, is_drawn in batches:
            self._score(batch, is_drawn, done, total)
            done += len(batch)
        self.progress(Step("Deciding"))
        self._conclude()

    @contextmanager
    def _changing(self) -> Iterator[Store]:
        with changing(self.home) as store:
            if store.day(self.day.number).revision != self.day.revision:
                raise _Superseded
            yield store

    # Scoring.

    def _key(self, source: str) -> ReadingKey:
        return reading_key(self.marks[source], self.boxes.get(self.marks[source]))

    def _is_to_be_scored(self, photograph: Photograph) -> bool:
        return photograph.present and photograph.source not in self.withdrawn.sources

    def _is_scored(self, patient: Patient) -> bool:
        theirs = filter(self._is_to_be_scored, patient.photographs)
        return all(self._key(each.source) in self.readings for each in theirs)

    def _batches(self) -> Iterator[tuple[list[Photograph], bool]]:
        """Yield the photographs that lack a score, patient by patient, with whether a drawn box is meant."""
        owned = (each for patient in self.roster.patients.values() for each in patient.photographs)
        everything = list(filter(self._is_to_be_scored, dict.fromkeys([*owned, *self.roster.strays])))
        # The automatic crop is always scored: copies are known by it, and drift is measured on it.
        automatic = [each for each in everything if (self.marks[each.source], "") not in self.readings]
        drawn = [each for each in everything if self.marks[each.source] in self.boxes]
        if drawn := [each for each in drawn if self._key(each.source) not in self.readings]:
            yield drawn, True
        start, size = 0, _FIRST_BATCH
        while batch := automatic[start : start + size]:
            yield batch, False
            start, size = start + size, min(2 * size, _LARGEST_BATCH)

    def _score(self, batch: list[Photograph], is_drawn: bool, done: int, total: int) -> None:
        """Score a batch, and show the patients whom it completes."""
        sources = [each.source for each in batch]
        boxes = {source: self.boxes[self.marks[source]] for source in sources if is_drawn}
        found = read_files(
            self.day, sources, boxes, lambda n: self.progress(Step("Scoring", done + n, total))
        )
        with self._changing() as store:
            for source, (result, fingerprint) in zip(sources, found, strict=True):
                key = reading_key(self.marks[source], boxes.get(source))
                self.readings[key] = result
                store.put_reading(self.day.number, key, result, fingerprint)
            owners = {id_ for each in batch for id_ in each.owners} & self.roster.patients.keys()
            self._publish(store, self._decide_alone([self.roster.patients[id_] for id_ in owners]))

    # Deciding.

    def _reading(self, photograph: Photograph) -> Reading | None:
        return self.readings.get(self._key(photograph.source)) if self._is_to_be_scored(photograph) else None

    def _outcomes(self, photographs: Sequence[Photograph]) -> dict[str, Outcome]:
        return {
            each.source: Outcome(found.scores, found.caution, found.blank)
            if (found := self._reading(each))
            else (_LEFT_OUT if each.source in self.withdrawn.sources else _NOT_YET)
            for each in photographs
        }

    def _decide_alone(self, patients: list[Patient]) -> list[Decision]:
        """Return what the patients' own files say. Only a referral is certain before all are scored."""
        if not patients:
            return []
        photographs = [each for patient in patients for each in patient.photographs]
        roster = Roster({each.id: each for each in patients}, photographs)
        decisions = decide(
            roster, self._outcomes(photographs), [], self.day.thresholds, self.day.model.is_of_eyes
        )
        return [
            decision
            if decision.decision == REFER or self._is_scored(patient)
            else decision._replace(decision=WAITING, reason="", still_open="")
            for patient, decision in zip(patients, decisions, strict=True)
        ]

    def _conclude(self) -> None:
        day, photographs = self.day, self.roster.photographs
        with reading(self.home) as store:
            stored = store.fingerprints(day.number)
        fingerprints = {
            each.source: np.frombuffer(found, np.uint8).reshape(_FINGERPRINT_SHAPE)
            for each in filter(self._is_to_be_scored, photographs)
            if (found := stored.get((self.marks[each.source], "")) or stored.get(self._key(each.source)))
        }
        decisions = []
        if self.roster.patients:
            outcomes = self._outcomes(photographs)
            decisions = decide_for_all(
                self.roster, fingerprints, outcomes, day.thresholds, day.model.preprocessing
            )
        with self._changing() as store:
            listed = {each.said.patient: each for each in store.worklist(day.number)}
            self._publish(store, decisions, listed)
            self._settle_those_who_left(
                store, [each for id_, each in listed.items() if id_ not in self.positions]
            )
            # A score that no record leads to could not be withdrawn.
            store.forget_photographs(
                day.number, {mark for mark, _ in self.readings} - set(self.marks.values())
            )
            notes = self.withdrawn.unnamed_in([as_question(note).in_a_form for note in self.notes])
            changes = {"accounted_for": self.signature, "notes": notes, "withdrawn": len(self.withdrawn.ids)}
            store.put_day(day.model_copy(update=changes))

    def _settle_those_who_left(self, store: Store, patients: list[ScreenedPatient]) -> None:
        """Keep each who has a verdict, or whose referral would vanish with their files. Delete the others."""
        present = set(self.marks.values())
        for patient in patients:
            has_gone = not present.issuperset(each.mark for each in patient.said.photographs if each.scores)
            if patient.verdicts or (patient.said.decision == REFER and has_gone):
                # Photographs that now go by another id are no longer evidence for this one.
                evidence = patient.evidence if has_gone or patient.has_left else ""
                store.put_patient(patient.model_copy(update={"has_left": True, "evidence": evidence}))
            else:
                store.delete_patient(patient.number)

    def _publish(
        self, store: Store, decisions: list[Decision], listed: Mapping[str, ScreenedPatient] | None = None
    ) -> None:
        for decision in decisions:
            id_, said = decision.patient, self._assessment(decision)
            earlier = store.patient_called(self.day.number, id_) if listed is None else listed.get(id_)
            today = {
                "said": said,
                "evidence": said.evidence(),
                "position": self.positions[id_],
                "has_left": False,
            }
            patient = ScreenedPatient.model_validate({"day": self.day.number, **dict(earlier or {}), **today})
            if earlier and earlier.said.decision == REFER != said.decision:
                patient.changes.append(Change(what="The model had referred, and no longer does", time=now()))
            if patient != earlier:
                store.put_patient(patient)

    def _assessment(self, decision: Decision) -> Assessment:
        patient = self.roster.patients[decision.patient]
        photographs = [
            ScreenedPhotograph(
                source=each.source,
                mark=(mark := self.marks[each.source] if each.present else ""),
                eye=each.eye,
                is_settled=not each.unsettled,
                box=self.boxes.get(mark),
                reading=self._reading(each),
            )
            # The right eye comes first, as it does for one who faces the patient.
            for each in sorted(patient.photographs, key=lambda each: (each.eye != "R", each.eye != "L"))
        ]
        lacking = why_nobody_is_cleared(self.day.thresholds)
        said = Assessment(
            patient=patient.id,
            decision=decision.decision,
            reason=decision.reason.replace(lacking, as_question(lacking).in_a_form),
            still_open=decision.still_open,
            scores=decision.scores,
            only_eye=patient.only_eye,
            photographs=photographs,
        )
        return self.withdrawn.hidden_in(said)
