"""Reading an xlsx or xls workbook."""

import datetime
import re
import zipfile
import zlib
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError

from site_data_prep.errors import PrepError
from site_data_prep.sheets.sheet import MAX_BYTES, MAX_CELLS, MAX_ROWS, Sheet, sheet_too_large

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')


def read_workbook(path: Path) -> list[Sheet]:
    try:
        if zipfile.is_zipfile(path):
            _check_extent(path)
        # Given a file and not a name, calamine goes by the contents: an xlsx named .xls is read too.
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        return [Sheet(path, name, _cells(workbook.get_sheet_by_name(name))) for name in workbook.sheet_names]
    except PasswordError:
        raise PrepError(f"The workbook {path} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, zlib.error):
        raise PrepError(
            f"{path} is damaged or is not an Excel workbook. Open it in Excel and save it again as xlsx."
        ) from None


def _check_extent(path: Path) -> None:
    """calamine lays out every cell up to the farthest: one entry in a far corner would fill the memory."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise sheet_too_large(path)
        cells = 0
        for name in archive.namelist():
            rows = columns = 0
            with archive.open(name) as member:
                tail = b""
                while chunk := member.read(2**22):
                    found = _FILLED_CELL.findall(tail + chunk)
                    tail = chunk[-200:]
                    rows = max([rows, *(int(row) for _, row in found)])
                    columns = max([columns, *map(_column_number, {letters for letters, _ in found})])
                    if rows > MAX_ROWS + 1 or cells + rows * columns > MAX_CELLS:
                        raise sheet_too_large(path)
            cells += rows * columns


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _cells(worksheet: CalamineSheet) -> list[list[str]]:
    rows = [[_text(value) for value in row] for row in worksheet.to_python(skip_empty_area=False)]
    # One patient id merged down over the rows of both eyes belongs to each of them.
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        # Excel keeps 15 digits, and a longer id must not pass for an exact one.
        return str(int(value)) if value < 1e15 else f"{value:.14E}"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value).strip()
