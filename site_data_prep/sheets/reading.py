"""A CSV file or a workbook as rows of text."""

import csv
import datetime
import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from clevercsv import Sniffer
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError

from site_data_prep.errors import PrepError

MAX_ROWS = 2_000_000
MAX_CELLS = 20_000_000
# For a workbook, this is its size once unpacked.
MAX_BYTES = 256 * 2**20
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
SHEET_SUFFIXES = {".csv", ".tsv"} | _WORKBOOK_SUFFIXES


@dataclass(frozen=True)
class Sheet:
    path: Path
    # The worksheet's name; empty for a CSV file.
    tab: str
    # Row i is the spreadsheet's row i + 1. Cells have no spaces at their ends; rows may differ in length.
    rows: list[list[str]]


def sheet_too_large(path: Path) -> PrepError:
    return PrepError(
        f"The sheet {path} is too large: the limits are {MAX_ROWS:,} rows, {MAX_CELLS:,} cells and "
        f"{MAX_BYTES // 2**20} MB unpacked. Copy the rows and columns that are needed into a new file."
    )


def read_csv_file(path: Path) -> Sheet:
    data = path.read_bytes()
    lines = max(data.count(b"\n"), data.count(b"\r"))
    if lines > MAX_ROWS + 1 or lines + max(map(data.count, (b",", b";", b"\t", b"|"))) > MAX_CELLS:
        raise sheet_too_large(path)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PrepError(
            f"{path} is not UTF-8 text (line {line}), so its accented letters could be misread. "
            "Open it in Excel and save it as 'CSV UTF-8' or as xlsx."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise PrepError(
            f"{path} holds a zero byte (line {line}), so it is damaged or is not UTF-8 text. "
            "Open it in Excel and save it as 'CSV UTF-8' or as xlsx."
        )
    rows: list[list[str]] = []
    # Python's own csv.Sniffer gives up on a title above the header. One column has no delimiter.
    dialect = Sniffer().sniff("\n".join(text[:50_000].splitlines()[:200]), delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    try:
        for row in csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        ):
            rows.append([cell.strip() for cell in row])
    except csv.Error:
        raise PrepError(
            f"{path}, row {len(rows) + 1}: a quotation mark is not closed, or a cell is far too long. "
            "Mend that row, or save the sheet as xlsx."
        ) from None
    return Sheet(path, "", rows)


def read_workbook(path: Path) -> list[Sheet]:
    try:
        if zipfile.is_zipfile(path):
            _check_extent(path)
        # Given a file and not a name, calamine goes by the contents: an xlsx named .xls is read too.
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        return [
            Sheet(path, name, _cells(workbook.get_sheet_by_name(name, load_merged_cells=True)))
            for name in workbook.sheet_names
        ]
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


def read_sheets(path: Path) -> list[Sheet]:
    """The file's worksheets that are not empty."""
    if not path.is_file():
        raise PrepError(f"The sheet {path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise sheet_too_large(path)
    sheets = read_workbook(path) if path.suffix.lower() in _WORKBOOK_SUFFIXES else [read_csv_file(path)]
    sheets = [sheet for sheet in sheets if any(any(row) for row in sheet.rows)]
    if not sheets:
        raise PrepError(f"The sheet {path} is empty.")
    return sheets
