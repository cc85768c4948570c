"""The task `report`."""

from dataclasses import dataclass
from pathlib import Path

from ocufed.report.build import build_report
from ocufed.report.results import headline


@dataclass(frozen=True)
class Report:
    page: Path
    headline: str
    """The run's AUCs and cautions, as plain text."""


def make_report(run: Path) -> Report:
    """Write a finished run's report, with its tables, its figures and `metrics.csv`."""
    page = build_report(run)
    return Report(page, headline(page.parent))
