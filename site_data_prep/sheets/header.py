"""Finding the table in a file: its worksheet and its header, which a plain list may lack."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import eye_in_title, eye_of_group
from site_data_prep.sheets.file_names import EXTENSIONS, FileNames, stem
from site_data_prep.sheets.reading import Sheet

_HEADER_WITHIN = 100
_NAME_AND_REST = re.compile(rf"(.*?{EXTENSIONS}|\S*)(?:\s+|$)(.*)", re.IGNORECASE | re.DOTALL)

Fits = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    path: Path
    headings: list[str]
    # Each row that is not empty, with its number as a spreadsheet shows it, and a cell for each heading.
    rows: list[tuple[int, list[str]]]
    has_header: bool
    # The worksheet's name; empty for a CSV file.
    tab: str

    @property
    def eye(self) -> str:
        """The eye that the worksheet's or the file's name says that all rows are about, or ""."""
        return eye_of_group(self.tab) or eye_in_title(self.path.stem)

    def place(self, row: int) -> str:
        tab = f", worksheet {self.tab}" if eye_of_group(self.tab) else ""
        return f"row {row} of {self.path.name}{tab}"


def by_eye(sheets: list[Sheet], worksheet: str | None) -> list[list[Sheet]]:
    """Return a file's worksheets in groups that each hold one table: a worksheet for each eye, or all."""
    eyes = [sheet for sheet in sheets if eye_of_group(sheet.tab)]
    if worksheet is None and sorted(eye_of_group(sheet.tab) for sheet in eyes) == ["L", "R"]:
        return [[sheet] for sheet in eyes]
    return [sheets]


def find_table(
    sheets: list[Sheet], names: FileNames, worksheet: str | None, heads_images: Fits, heads_patients: Fits
) -> Table | None:
    """Return the one worksheet of a file that lists the photographs or, if none does, their patients."""
    path = sheets[0].path
    if worksheet is not None:
        tabs = [sheet.tab for sheet in sheets]
        sheets = [sheet for sheet in sheets if sheet.tab.strip().casefold() == worksheet.casefold()]
        if not sheets:
            cause = f"{path} has no worksheet '{worksheet}'. It has: {listed(tabs)}."
            raise PrepError(Question(cause, "worksheet"))
    sheets = [_split_at_spaces(sheet, names) for sheet in sheets]
    found = [
        (sheet, header)
        for sheet in sheets
        if (header := _headed_row(sheet, heads_images)) is not None
        or (header := _row_above_names(sheet, names)) is not None
    ] or [(sheet, header) for sheet in sheets if (header := _headed_row(sheet, heads_patients)) is not None]
    if len(found) > 1:
        cause = f"Several worksheets of {path} list photographs: {listed([sheet.tab for sheet, _ in found])}."
        raise PrepError(Question(cause, "worksheet", "Name one with --worksheet.", "Choose one."))
    return _table(*found[0]) if found else None


def widest_row(sheet: Sheet) -> list[str]:
    return max(sheet.rows[:_HEADER_WITHIN], key=_width)


def _width(row: list[str]) -> int:
    return sum(map(bool, row))


def _headed_row(sheet: Sheet, fits: Fits) -> int | None:
    top = sheet.rows[:_HEADER_WITHIN]
    # A title such as "Photograph" has fewer cells than the header below it.
    fitting = (number for number, row in enumerate(top) if any(map(fits, row)))
    return max(fitting, key=lambda number: _width(top[number]), default=None)


def _row_above_names(sheet: Sheet, names: FileNames) -> int | None:
    """Return the number of the widest row above the first file name, or -1 if that is in the first row."""
    top = sheet.rows[:_HEADER_WITHIN]
    if not any(names.find(cell).sources for row in top for cell in row):
        return None
    first = next(n for n, row in enumerate(top) if any(names.find(c).sources or stem(c) != c for c in row))
    # Of two rows that are equally wide, the upper is rather a title.
    return max(reversed(range(first)), key=lambda number: _width(top[number]), default=-1)


def _table(sheet: Sheet, header: int) -> Table:
    body = [(number, row) for number, row in enumerate(sheet.rows[header + 1 :], header + 2) if any(row)]
    if not body:
        raise PrepError(f"The sheet {sheet.path} has a header and no rows.")
    headings = _headings(sheet, header)
    has_header = _width(headings) >= min(2, _width(body[0][1]))
    width = max(len(headings), *(len(row) for _, row in body))
    rows = [(number, row if len(row) == width else row + [""] * (width - len(row))) for number, row in body]
    if not has_header:
        headings = [f"column {at + 1}" if any(row[at] for _, row in rows) else "" for at in range(width)]
    return Table(sheet.path, headings + [""] * (width - len(headings)), rows, has_header, sheet.tab)


def _headings(sheet: Sheet, header: int) -> list[str]:
    """Return the header's cells. pandas writes the first column's heading alone, below the others."""
    row = sheet.rows[header] if header >= 0 else []
    above = [each for each in sheet.rows[:header] if _width(each) > 1 and not each[0]]
    if header > 0 and _width(row) == 1 and row[0] and above:
        return [row[0], *max(reversed(above), key=_width)[1:]]
    return row


def _split_at_spaces(sheet: Sheet, names: FileNames) -> Sheet:
    """A list with lines such as `007.jpg 2`. A file name may hold spaces too, so the photographs decide."""
    if any(any(row[1:]) for row in sheet.rows):
        return sheet
    lines = ["".join(row) for row in sheet.rows]
    if any(names.find(line).sources for line in lines[:_HEADER_WITHIN]):
        return sheet
    pairs = [match.groups() for match in map(_NAME_AND_REST.match, lines) if match]
    if not any(rest and names.find(name).sources for name, rest in pairs):
        return sheet
    even = len({len(rest.split()) for name, rest in pairs if rest and names.find(name).sources}) == 1
    return replace(sheet, rows=[[name, *(rest.split() if even else [rest])] for name, rest in pairs])


def listed(headings: list[str]) -> str:
    return ", ".join([f"'{heading[:60]}'" for heading in headings if heading][:40])
