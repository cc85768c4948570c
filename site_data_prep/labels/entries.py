"""Photographs with their labels and patients, on their way into a site."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.sheets.columns import Layout


class Identity(NamedTuple):
    """Whose eye a file's name, folder or tags say that it shows."""

    patient: str = ""
    eye: str = ""


@dataclass(slots=True)
class Entry:
    """A photograph and what is known about it. An empty label or patient is unknown."""

    source: str
    label: str = ""
    patient: str = ""
    others: dict[str, str] = field(default_factory=dict)
    # The label in the sheet, before any map.
    written: str = ""
    # L or R, or another word as it was written.
    eye: str = ""
    # `patient` is no id that was read. It only keeps photographs together, such as those of one row.
    stand_in: bool = False

    @property
    def patient_id(self) -> str:
        return "" if self.stand_in else self.patient


@dataclass
class Labelling:
    entries: list[Entry] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    grading_scale: str | None = None
    # Which columns of each sheet were read as what.
    layouts: list[Layout] = field(default_factory=list)
    # The headings of the sheets' label columns.
    label_headings: list[str] = field(default_factory=list)
    # Every label in those columns, also of rows that have no photograph.
    sheet_labels: set[str] = field(default_factory=set)
    # The headings of the sheets' other columns.
    other_headings: list[str] = field(default_factory=list)
    # Pairs of sources that a data set's errata name as one photograph.
    known_copies: list[tuple[str, str]] = field(default_factory=list)
    # What was assumed, for the person who ran the command.
    notes: list[str] = field(default_factory=list)
    # What to type if the labels were meant otherwise.
    advice: list[str] = field(default_factory=list)
    # The photographs that were left out for their label.
    unused: list[Entry] = field(default_factory=list)

    @property
    def has_headings(self) -> bool:
        """Whether a person headed the labels. Folders and plain lists have no heading."""
        return any(not re.fullmatch(r"column \d+", heading) for heading in self.label_headings)

    def leave_out(self, entry: Entry, category: Category, reason: str) -> None:
        self.unused.append(entry)
        self.exclusions.append(Exclusion(entry.source, category, reason, entry.patient))


def mostly_identified(entries: list[Entry]) -> bool:
    """Return whether the site can be said to have patient ids."""
    return sum(bool(entry.patient_id) for entry in entries) > len(entries) / 2
