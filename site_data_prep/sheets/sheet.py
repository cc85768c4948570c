"""A sheet as rows of text, and how large one may be."""

from dataclasses import dataclass
from pathlib import Path

from site_data_prep.errors import PrepError

MAX_ROWS = 2_000_000
MAX_CELLS = 20_000_000
# For a workbook, this is its size once unpacked.
MAX_BYTES = 256 * 2**20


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
