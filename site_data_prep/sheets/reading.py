"""Reading a CSV file or a workbook as rows of text."""

from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.sheets.csv_file import read_csv_file
from site_data_prep.sheets.sheet import MAX_BYTES, Sheet, sheet_too_large
from site_data_prep.sheets.workbook import read_workbook

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
SHEET_SUFFIXES = {".csv", ".tsv"} | _WORKBOOK_SUFFIXES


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
