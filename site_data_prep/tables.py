"""CSV files in which a user's text stays text when a spreadsheet opens them."""

import re
from pathlib import Path

import pandas as pd

from site_data_prep.files import write_atomically

# Apostrophes that the user typed are matched too, so that adding one can be undone exactly.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _escape(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def unescape(cell: str) -> str:
    """Return the text that `write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run gets an apostrophe before it."""
    safe = frame.copy()
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(
                position, pd.array([_escape(cell) for cell in safe.iloc[:, position]], dtype=object)
            )
    text = safe.rename(columns=_escape).to_csv(index=False, lineterminator="\r\n")
    # Excel needs the byte-order mark to show accents; plain ASCII is spared it, for other readers' sake.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def read_csv(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    """Read what `write_csv` wrote, or only these columns: every cell as text, an empty one as ""."""
    frame = pd.read_csv(
        path, usecols=columns, dtype=str, keep_default_na=False, encoding="utf-8-sig", index_col=False
    )
    return frame.fillna("").map(unescape).rename(columns=unescape)
