"""The kinds of reason for which a file or a sheet row is left out of a site."""

from dataclasses import dataclass
from enum import StrEnum

from site_data_prep.errors import PrepError


class Category(StrEnum):
    """Counts by these phrases leave the site, so none may hold a file name or a cell's text."""

    NOT_A_PHOTOGRAPH = "not a photograph"
    HIDDEN = "hidden file"
    UNREADABLE = "file damaged or unreadable"
    TOO_LARGE = "image too large"
    BLANK = "blank image"
    NO_FACE = "no face found"
    SEVERAL_FACES = "more than one face"
    NOT_IN_SHEET = "photograph not in the sheet"
    NO_PHOTOGRAPH = "sheet row without a photograph"
    AMBIGUOUS_NAME = "name fits several photographs"
    REPEATED_ROW = "repeated sheet row"
    CONFLICTING_ROWS = "sheet rows disagree"
    INVALID_GRADE = "label is not a grade"
    UNGRADABLE = "marked ungradable"
    POOR_QUALITY = "poor image quality"
    BY_REVIEWER = "excluded at review"
    WITHDRAWN = "withdrawn"


@dataclass(slots=True)
class Exclusion:
    """A row of `excluded.csv`."""

    source: str
    category: Category
    reason: str
    # As far as it is known, so that a withdrawal finds this row too.
    patient: str = ""


class UnusablePhotograph(PrepError):
    """One photograph cannot be read or cropped. The others can go on."""

    def __init__(self, category: Category, reason: str) -> None:
        super().__init__(category, reason)
        self.category, self.reason = category, reason

    def __str__(self) -> str:
        return self.reason
