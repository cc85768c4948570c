"""The sections of the page. Each is a function that makes a `Section` from a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from ocufed.report.figure import Figure
from ocufed.report.table import Table


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""
    """Words in bold before the text."""
    kind: str = "paragraph"


@dataclass(frozen=True)
class Listing:
    """A file, quoted whole."""

    title: str
    text: str
    kind: str = "listing"


Block = Paragraph | Listing | Table | Figure


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[Block]
    """The section's content. The page leaves out a section that has none."""
