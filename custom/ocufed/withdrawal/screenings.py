"""Finding a patient in the screenings of the app's home."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from ocufed.screenings.store import has_screenings, reading
from ocufed.screenings.withdrawn import remove_patient
from ocufed.stored.home import Home
from site_data_prep.spelling import as_typed


@dataclass(frozen=True)
class Screened:
    """All that one day's screening holds of one patient."""

    key: str
    """What stands for it in a form. It names nobody."""
    patient: str
    day: str
    """Such as "Screening of 3 March 2026". It names nobody."""
    photographs: list[str]
    verdicts: int
    remove: Callable[[], None]


def ids_like(home: Home, typed: str) -> set[str]:
    """Return the ids of the screened patients whose id, or a file's name, holds what was typed."""
    if not has_screenings(home):
        return set()
    with reading(home) as store:
        everyone = [each.said for day in store.days() for each in store.worklist(day.number)]
    wanted = as_typed(typed)
    return {
        said.patient
        for said in everyone
        if any(
            wanted in as_typed(name) for name in (said.patient, *(each.source for each in said.photographs))
        )
    }


def find_screenings(home: Home, ids: Collection[str], marks: Collection[str]) -> list[Screened]:
    """Return the screenings under one of these ids, or of a photograph with one of these content marks."""
    if not has_screenings(home):
        return []
    with reading(home) as store:
        return [
            Screened(
                key=f"screened{each.number}",
                patient=each.said.patient,
                day=store.day(each.day).title,
                photographs=[photograph.source for photograph in each.said.photographs],
                verdicts=len(each.verdicts),
                remove=partial(remove_patient, home, each.number),
            )
            for each in store.patients_with(ids, marks)
        ]
