"""A table of the report. One description gives the page's table, its CSV file and its LaTeX file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from math import ceil
from string import ascii_lowercase
from typing import Literal, TypeVar

import pandas as pd

from ocufed.evaluation.comparisons import PairedTest
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.report.wording import EMPTY, NOTES, interval, number, p_value, signed

# What fits across a printed page.
MOST_COLUMNS = 8
_MOST_OPEN_ROWS = 36
_MOST_ROWS_ON_PAGE = 130
Item = TypeVar("Item")
Prominence = Literal["open", "by_length", "folded", "file"]


@dataclass(frozen=True)
class Entry:
    """One cell of a table."""

    text: str = ""
    detail: str = ""
    """A smaller second line, such as an interval."""
    note: str = ""
    data: Mapping[str, object] | None = None
    """What the CSV file holds in place of the text. Each key is added to the column's name."""
    link: str = ""
    """The anchor of the section that the text links to."""


@dataclass(frozen=True)
class Row:
    label: str
    entries: Sequence[Entry]
    group: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Piece:
    """As many of a table's columns as fit side by side."""

    columns: Sequence[str]
    groups: list[tuple[str, list[Row]]]


@dataclass(frozen=True)
class Table:
    name: str
    """The name of the table's files, without their endings."""
    title: str
    headings: tuple[str, str]
    """The headings of the rows' groups and of the rows' labels."""
    columns: Sequence[str]
    rows: Sequence[Row]
    legend: str = ""
    prominence: Prominence = "by_length"
    prose: bool = False
    kind: str = field(default="table", init=False)

    @property
    def on_page(self) -> bool:
        return self.prominence == "open" or (
            self.prominence != "file" and len(self.rows) <= _MOST_ROWS_ON_PAGE
        )

    @property
    def folded(self) -> bool:
        long = len(self.rows) * len(self.pieces()) > _MOST_OPEN_ROWS
        return self.prominence == "folded" or (self.prominence == "by_length" and long)

    @cached_property
    def marks(self) -> dict[str, str]:
        """The letter of each footnote, by its text."""
        notes = dict.fromkeys(entry.note for row in self.rows for entry in row.entries if entry.note)
        return {note: ascii_lowercase[i % 26] * (i // 26 + 1) for i, note in enumerate(notes)}

    def pieces(self, most: int = MOST_COLUMNS) -> list[Piece]:
        """Return the table cut into pieces of at most `most` columns, each without its empty rows."""
        pieces = []
        for part in even_parts(range(len(self.columns)), most):
            rows = [Row(r.label, [r.entries[i] for i in part], r.group, r.strong) for r in self.rows]
            rows = [row for row in rows if any(entry.text for entry in row.entries)]
            groups = [(name, list(inside)) for name, inside in groupby(rows, lambda row: row.group)]
            pieces.append(Piece([self.columns[i] for i in part], groups))
        return pieces

    def frame(self, data_note: str = "") -> pd.DataFrame:
        """Return the table for its CSV file, with each number unrounded and in a column of its own."""
        group, label = self.headings
        columns = [(group, [row.group for row in self.rows])] if group else []
        columns.append((label, [row.label for row in self.rows]))
        for i, name in enumerate(self.columns):
            cells = [_cells(row.entries[i]) for row in self.rows]
            endings = list(dict.fromkeys(key for cell in cells for key in cell))
            endings.sort(key=lambda ending: ending == "note")  # The note comes last.
            columns += [(f"{name} {key}".strip(), [cell.get(key) for cell in cells]) for key in endings]  # type: ignore[misc]
        if data_note:
            columns.append(("data_note", [data_note] * len(self.rows)))
        return pd.concat([pd.Series(cells, name=name, dtype=object) for name, cells in columns], axis=1)


def _cells(entry: Entry) -> dict[str, object]:
    """Return an entry's values for the CSV file, by the ending of each column's name."""
    cells = dict(entry.data or {})
    if entry.data is None and entry.text:
        cells[""] = entry.text
    if entry.note:
        cells["note"] = entry.note
    return cells


def even_parts(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Return the items cut into as few parts of at most `most` as possible, of about equal length."""
    size = ceil(len(items) / ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def estimated(estimate: Estimate, write: Callable[[float], str] = number) -> Entry:
    """Return the cell of a figure, with its interval below it and its note as a footnote."""
    value, low, high = estimate.value, estimate.low, estimate.high
    return Entry(
        EMPTY if value is None else write(value),
        "" if low is None or high is None else interval(low, high, write),
        NOTES[estimate.note] if estimate.note else "",
        {"": value, "low": low, "high": high},
    )


def difference(value: float | None, test: PairedTest | None, note: Note | None) -> Entry:
    """Return the cell of a difference, with its corrected interval and p."""
    if not test:
        return estimated(Estimate(value=value, note=note), signed)
    (low, high), p = test.corrected_interval, test.corrected_p
    entry = estimated(Estimate(value=value, low=low, high=high, note=note), signed)
    data = {**(entry.data or {}), "p": p, "uncorrected p": test.p}
    return replace(entry, text=f"{entry.text} (p {p_value(p, '= ')})", data=data)


def plain(value: float | None, write: Callable[[float], str] = number) -> Entry:
    """Return the cell of a number that has no interval."""
    return Entry(EMPTY if value is None else write(value), data={"": value})


def whole(count: int) -> Entry:
    """Return the cell of a count."""
    return Entry(f"{count:,}", data={"": count})


def missing(reason: str) -> Entry:
    """Return an empty cell, with the reason as its footnote."""
    return Entry(EMPTY, note=reason, data={})
