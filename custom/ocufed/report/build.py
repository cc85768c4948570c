"""Writing a run's report."""

from pathlib import Path

from ocufed.report.results import results_frame
from ocufed.report.run import open_run
from site_data_prep.files import write_atomically
from site_data_prep.tables import write_csv


def build_report(run: Path) -> Path:
    """Write `metrics.csv` and `report.html` from the run's summaries, and return the page's path."""
    finished = open_run(run)
    frame = results_frame(finished)
    write_csv(finished.folder / "metrics.csv", frame)
    page = finished.folder / "report.html"
    write_atomically(page, frame[frame["fold"] == "all"].to_html(index=False, na_rep="").encode())
    return page
