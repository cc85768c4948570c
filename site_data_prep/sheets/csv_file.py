"""Reading a CSV file, whatever separates its cells."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.sheets.sheet import MAX_CELLS, MAX_ROWS, Sheet, sheet_too_large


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
    rows: list[list[str]] = []
    try:
        delimiter = max(",;\t|", key=lambda candidate: _regularity(text[:50_000], candidate))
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


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts into the same number of cells, and that number.

    csv.Sniffer gives up on a title above the header.
    """
    rows = islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 200)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total(), max(widths, key=widths.__getitem__, default=0)
