"""The sections of the page. Each is a function that makes a `Section` from a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ocufed.report.figure import Figure
from ocufed.report.table import Table
from ocufed.report.wording import continued, finding_title

EACH_FINDING = "each-finding"
"""The anchor under which the sections of several findings stand."""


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
Named = TypeVar("Named", bound=Table | Figure)


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[Block]
    """The section's content. The page leaves out a section that has none."""


def has_content(block: Block) -> bool:
    if isinstance(block, Table):
        return bool(block.rows and block.columns)
    return any(strip.panels for strip in block.strips) if isinstance(block, Figure) else True


def of_finding(section: Section, finding: str) -> Section:
    """Return the section with the finding in its anchor, and in its tables' and figures' names and titles."""
    blocks = [
        named_after(finding, block) if isinstance(block, Table | Figure) else block
        for block in section.blocks
    ]
    return Section(f"{finding}.{section.anchor}", section.title, blocks)


def named_after(finding: str, block: Named) -> Named:
    """Return a table or a figure under a name that is this finding's alone: no finding's name holds a dot."""
    title = f"{finding_title(finding)}: {continued(block.title)}"
    block = replace(block, name=f"{finding}.{block.name}", title=title)
    if not isinstance(block, Figure):
        return block
    strips = [
        replace(strip, panels=[replace(p, description=f"{finding}: {p.description}") for p in strip.panels])
        for strip in block.strips
    ]
    return replace(block, strips=strips)
