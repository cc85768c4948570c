"""Photographs with their labels and patients, on their way into a site."""

from dataclasses import dataclass, field

from site_data_prep.exclusions import Exclusion


@dataclass(slots=True)
class Entry:
    """A photograph and what is known about it. An empty label or patient is unknown."""

    source: str
    label: str = ""
    patient: str = ""
    others: dict[str, str] = field(default_factory=dict)


@dataclass
class Labelling:
    entries: list[Entry] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    grading_scale: str | None = None
    # The headings of the sheets' label columns.
    label_headings: list[str] = field(default_factory=list)
    # Pairs of sources that a data set's errata name as one photograph.
    known_copies: list[tuple[str, str]] = field(default_factory=list)
    # What was assumed, for the person who ran the command.
    notes: list[str] = field(default_factory=list)
