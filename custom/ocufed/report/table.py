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


@dataclass(frozen=True)
class Entry:
    text: str = ""
    detail: str = ""
    """A smaller second line, such as an interval."""
    note: str = ""
    data: Mapping[str, object] | None = None
    """What the CSV file holds in place of the text, by the ending of each column's name."""
    link: str = ""
    """The section of the page that the text names."""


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
    """The stem of its files."""
    title: str
    headings: tuple[str, str]
    """Of the rows' groups, and of their labels."""
    columns: Sequence[str]
    rows: Sequence[Row]
    legend: str = ""
    prominence: Literal["open", "by_length", "folded", "file"] = "by_length"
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
        """The letter of each footnote."""
        notes = dict.fromkeys(entry.note for row in self.rows for entry in row.entries if entry.note)
        return {note: ascii_lowercase[i % 26] * (i // 26 + 1) for i, note in enumerate(notes)}

    def pieces(self, most: int = MOST_COLUMNS) -> list[Piece]:
        pieces = []
        for part in even_parts(range(len(self.columns)), most):
            rows = [Row(r.label, [r.entries[i] for i in part], r.group, r.strong) for r in self.rows]
            rows = [row for row in rows if any(entry.text for entry in row.entries)]
            groups = [(name, list(inside)) for name, inside in groupby(rows, lambda row: row.group)]
            pieces.append(Piece([self.columns[i] for i in part], groups))
        return pieces

    def frame(self) -> pd.DataFrame:
        """With numbers unrounded, each in a column of its own."""
        group, label = self.headings
        columns = [(group, [row.group for row in self.rows])] if group else []
        columns.append((label, [row.label for row in self.rows]))
        for i, name in enumerate(self.columns):
            cells = [_cells(row.entries[i]) for row in self.rows]
            endings = sorted(dict.fromkeys(key for cell in cells for key in cell), key="note".__eq__)
            columns += [(f"{name} {key}".strip(), [cell.get(key) for cell in cells]) for key in endings]  # type: ignore[misc]
        return pd.concat([pd.Series(cells, name=name, dtype=object) for name, cells in columns], axis=1)


def _cells(entry: Entry) -> dict[str, object]:
    data = entry.data if entry.data is not None else {"": entry.text} if entry.text else {}
    return {**data, "note": entry.note} if entry.note else {**data}


def even_parts(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """The fewest runs of at most `most` items, of about equal length."""
    size = ceil(len(items) / ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def estimated(estimate: Estimate, write: Callable[[float], str] = number) -> Entry:
    value, low, high = estimate.value, estimate.low, estimate.high
    return Entry(
        EMPTY if value is None else write(value),
        "" if low is None or high is None else interval(low, high, write),
        NOTES[estimate.note] if estimate.note else "",
        {"": value, "low": low, "high": high},
    )


def difference(value: float | None, test: PairedTest | None, note: Note | None) -> Entry:
    """With its corrected interval and p."""
    if not test:
        return estimated(Estimate(value=value, note=note), signed)
    (low, high), p = test.corrected_interval, test.corrected_p
    entry = estimated(Estimate(value=value, low=low, high=high, note=note), signed)
    data = {**(entry.data or {}), "p": p, "uncorrected p": test.p}
    return replace(entry, text=f"{entry.text} (p {p_value(p, '= ')})", data=data)


def plain(value: float | None, write: Callable[[float], str] = number) -> Entry:
    return Entry(EMPTY if value is None else write(value), data={"": value})


def whole(count: int) -> Entry:
    return Entry(f"{count:,}", data={"": count})


def missing(reason: str) -> Entry:
    return Entry(EMPTY, note=reason, data={})
