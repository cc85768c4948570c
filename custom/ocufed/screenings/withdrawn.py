"""Taking a patient out of a day, and keeping them out when its folder is screened again."""

import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress

from ocufed.inference.screening.records import Patient, Roster
from ocufed.screenings.folder import delete_copies, staging_folder
from ocufed.screenings.records import Assessment, ScreenedPatient
from ocufed.screenings.store import NotScreened, Store, changing
from ocufed.stored.home import Home
from site_data_prep.digests import digest

_IN_PLACE_OF_A_REASON = "The reason is not shown, since it may name a patient who has withdrawn."


class Withdrawn:
    """The ids and files of one day that belong to patients who have withdrawn."""

    def __init__(self, ids: Collection[str] = (), sources: Collection[str] = ()) -> None:
        self.ids, self.sources = set(ids), set(sources)
        # Not within a longer id, or the digits of a score or a count.
        names = "|".join(map(re.escape, self.ids | self.sources))
        self._names = re.compile(rf"(?<![^\W_])({names})(?![^\W_])" if names else "(?!)")

    @classmethod
    def among(cls, roster: Roster, marks: Mapping[str, str], store: Store, day: int) -> "Withdrawn":
        """Return those of the roster who have withdrawn, on this day or with a photograph that it has."""
        listed = store.withdrawn()
        of_the_day = {id_ for number, id_, _ in listed if number == day}
        pairs = {(id_, mark) for _, id_, mark in listed if mark}
        pictures = {mark for _, mark in pairs}

        def has_withdrawn(patient: Patient) -> bool:
            id_, theirs = (
                digest(patient.id),
                {marks[each.source] for each in patient.photographs if each.present},
            )
            # One misfiled photograph must not take another patient off the list.
            is_renamed = bool(theirs) and theirs <= pictures
            return id_ in of_the_day or is_renamed or any((id_, mark) in pairs for mark in theirs)

        gone = [each for each in roster.patients.values() if has_withdrawn(each)]
        sources = {each.source for patient in gone for each in patient.photographs}
        return cls([each.id for each in gone], sources | {s for s, mark in marks.items() if mark in pictures})

    def remove_from(self, roster: Roster) -> None:
        """Take them out of the roster. A file that may also be another patient's stays, and has no score."""
        roster.patients = {id_: each for id_, each in roster.patients.items() if id_ not in self.ids}
        roster.photographs = [
            each
            for each in roster.photographs
            if each.source not in self.sources or set(each.owners) - self.ids
        ]

    def unnamed_in(self, notes: list[str]) -> list[str]:
        """Return the notes that name none of them."""
        return [note for note in notes if not self._names.search(note)]

    def hidden_in(self, said: Assessment) -> Assessment:
        """Return another patient's assessment without their names or files. Its decision stays."""
        texts = {"reason": said.reason, "still_open": said.still_open}
        hidden = {field: _IN_PLACE_OF_A_REASON for field, text in texts.items() if self._names.search(text)}
        photographs = [each for each in said.photographs if each.source not in self.sources]
        return said.model_copy(update=hidden | {"photographs": photographs})


def remove_patient(home: Home, number: int) -> None:
    """Delete all that a day holds of a patient, and record their digests. It is safe to repeat."""
    with suppress(NotScreened), changing(home) as store:
        patient = store.patient(number)
        day, marks = store.day(patient.day), store.pictures_of(number)
        gone = Withdrawn([patient.said.patient], [each.source for each in patient.said.photographs])
        # Files go first: if one cannot, the patient is still found by a second attempt.
        with suppress(FileNotFoundError):
            shutil.rmtree(staging_folder(home))
        for mark in marks:
            delete_copies(home, mark)
        store.put_withdrawn(day.number, patient.said.patient, marks)
        store.forget_photographs(day.number, marks | {each.mark for each in patient.said.photographs})
        store.delete_patient(number)
        for other in store.worklist(day.number):
            _hide_in(other, gone, store)
        # The new revision makes any scoring that is under way read the list of withdrawals again.
        changes = {"notes": gone.unnamed_in(day.notes), "withdrawn": day.withdrawn + 1}
        store.put_day(day.model_copy(update=changes | {"revision": day.revision + 1}))


def _hide_in(other: ScreenedPatient, gone: Withdrawn, store: Store) -> None:
    if (said := gone.hidden_in(other.said)) != other.said:
        store.put_patient(other.model_copy(update={"said": said}))
