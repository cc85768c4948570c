"""Finding a patient in the screenings of the app's home."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ocufed.stored.home import Home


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


def find_screenings(home: Home, ids: Collection[str], marks: Collection[str]) -> list[Screened]:
    """Return the screenings under one of these ids, or of a photograph with one of these content marks."""
    # The app keeps no screenings yet.
    return []
