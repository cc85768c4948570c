"""When a photograph was taken, and which visit a row of a sheet describes."""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

from dateutil import parser

from site_data_prep.labels.meaning import says_nothing, spelling

# A year, or a year, month and day.
Day = tuple[int, ...]

# Anonymizers and cameras without a clock write earlier years.
_YEAR = r"(?:199\d|20[0-3]\d)"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = re.compile(
    rf"(?<!\d)({_YEAR})(?:([-_./: ])(\d\d?)\2(\d\d?)(?!\d)|(\d\d)(\d\d)(?=\d{{6}}\b|\D|$))"
)
_YEAR_LAST = re.compile(
    rf"(?<!\d)(?:\d\d?([-_./])\d\d?\1{_YEAR}|\d\d?([./])\d\d?\2\d\d"
    rf"|\d\d?[-_. ]?{_MONTH_NAME}[-_. ]?(?:{_YEAR}|\d\d)|{_MONTH_NAME}\.? \d\d?,? {_YEAR})(?!\d)",
    re.IGNORECASE,
)
# A camera's counter, as in IMG_2019, is no year.
_YEAR_ALONE = re.compile(
    rf"(?<![^\W_])(?<!img[_ -])(?<!dsc[_ -])(?<!image[_ -]){_YEAR}(?![^\W_])", re.IGNORECASE
)
_VISIT_NAME = re.compile(
    r"(?<![a-z])(?:(?:visit|vis|v|timepoint|tp|session)[_ -]?(?P<number>\d{1,2})"
    r"|baseline|(?:pre|post)(?:[_ -]?op)?"
    r"|follow[_ -]?up(?:[_ -]?\d{1,2})?|(?:week|month|year)[_ -]?\d{1,2})(?![a-z\d])",
    re.IGNORECASE,
)
_REDCAP_ARM = re.compile(r"_arm_\d+$")
# A cell that lost its date format in Excel holds the days since this one.
_EXCEL_DAY_ZERO = datetime.date(1899, 12, 30)
_EXCEL_DAY = re.compile(r"(3[3-9]|4\d|50)\d{3}(\.\d+)?")


@dataclass(frozen=True)
class Visit:
    """A visit's date and its name, as far as they are known."""

    # Every reading of the date: 05/01/2020 has two.
    days: frozenset[Day] = frozenset()
    # Such as "2" or "baseline".
    name: str = ""

    def __bool__(self) -> bool:
        return bool(self.days or self.name)

    def __or__(self, other: "Visit") -> "Visit":
        """Return this visit, with what it lacks taken from the other."""
        return Visit(self.days or other.days, self.name or other.name)

    def __str__(self) -> str:
        days = ("-".join(f"{part:02}" for part in day) for day in sorted(self.days))
        return " or ".join(days) or (f"visit {self.name}" if self.name.isdecimal() else self.name)

    def is_same(self, other: "Visit") -> bool | None:
        """Return whether the dates agree, or else the names. None if the two have nothing to compare."""
        if self.days and other.days:
            return any(a[: len(b)] == b[: len(a)] for a in self.days for b in other.days)
        return self.name == other.name if self.name and other.name else None

    def is_before(self, other: "Visit") -> bool:
        """Return whether this visit is the earlier one, however the two dates are read."""
        return (
            self.is_same(other) is False
            and bool(self.days and other.days)
            and max(self.days) < min(other.days)
        )


def two_visits(visits: Iterable[Visit]) -> tuple[Visit, Visit] | None:
    """Return two of these that are known to differ, or None. A visit with a name may span several days."""
    for one, other in combinations(dict.fromkeys(visits), 2):
        if one.name != other.name if one.name and other.name else one.is_same(other) is False:
            return one, other
    return None


def days_in(text: str, day_first: bool | None = None) -> frozenset[Day]:
    """Return every reading of the first whole date in a text."""
    found = set()
    if match := _YEAR_FIRST.search(text):
        with suppress(ValueError):
            found.add(datetime.date(int(match[1]), int(match[3] or match[5]), int(match[4] or match[6])))
    if not found and (match := _YEAR_LAST.search(text)):
        for order in (True, False) if day_first is None else (day_first,):
            with suppress(ValueError):
                found.add(parser.parse(match[0].replace("_", "-"), dayfirst=order).date())
    return frozenset((day.year, day.month, day.day) for day in found)


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Return whether a column's dates begin with the day, or None if they do not show it."""
    dates = (re.match(r"(\d\d?)[-./](\d\d?)[-./]", cell) for cell in cells)
    orders = {int(date[1]) > 12 for date in dates if date and max(int(date[1]), int(date[2])) > 12}
    return orders.pop() if len(orders) == 1 else None


def year_in(text: str) -> frozenset[Day]:
    return frozenset({(int(match[0]),)} if (match := _YEAR_ALONE.search(text)) else ())


def name_in(text: str) -> str:
    """Return the visit that a text names: "2" for `V02` and `Visit 2`, "month12" for `Month_12`."""
    if not (match := _VISIT_NAME.search(text)):
        return ""
    return spelling(match["number"]) if match["number"] else re.sub(r"[_ -]", "", match[0].casefold())


def read_visit(cell: str, day_first: bool | None = None) -> Visit:
    """Return the visit in a text that is known to hold one, such as a cell of a visit column."""
    if says_nothing(cell):
        return Visit()
    if _EXCEL_DAY.fullmatch(cell):
        cell = (_EXCEL_DAY_ZERO + datetime.timedelta(int(float(cell)))).isoformat()
    if days := days_in(cell, day_first) or year_in(cell):
        return Visit(days)
    return Visit(name=name_in(cell) or spelling(_REDCAP_ARM.sub("", cell)))


def is_only_a_visit(text: str) -> bool:
    """Return whether a text, such as a folder's name, is a whole date or a visit's name and nothing else."""
    whole_date = (_YEAR_FIRST.fullmatch(text) or _YEAR_LAST.fullmatch(text)) and days_in(text)
    return bool(whole_date or (_VISIT_NAME.fullmatch(text) and not re.fullmatch(r"[vV]\d+", text)))
