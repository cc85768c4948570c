"""Writing a run's report."""

from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.report.figure import Figure
from ocufed.report.figure_file import to_svg
from ocufed.report.latex import to_latex
from ocufed.report.page import page, sections_of
from ocufed.report.results import results_frame
from ocufed.report.run import FinishedRun, open_run
from ocufed.report.section import Block
from ocufed.report.table import Table
from site_data_prep.files import write_atomically
from site_data_prep.tables import write_csv


def build_report(run: str | Path) -> Path:
    """Write `metrics.csv`, `tables/`, `figures/` and `report.html` from the run's summaries.

    Returns the page's path.
    """
    finished = open_run(run)
    folder, sections = finished.folder, sections_of(finished)
    try:
        write_csv(folder / "metrics.csv", results_frame(finished))
        for name in ("tables", "figures"):
            (folder / name).mkdir(exist_ok=True)
        for section in sections:
            for block in section.blocks:
                _export(finished, block)
        write_atomically(folder / "report.html", page(finished, sections).encode())
    except OSError as error:
        raise OcufedError(
            f"The report cannot be written in {folder} ({error.strerror}). The run's results are safe: "
            "mend that, and run `ocufed report` on it."
        ) from None
    return folder / "report.html"


def _export(run: FinishedRun, block: Block) -> None:
    note = run.study.data_note
    if isinstance(block, Table):
        frame, path = block.frame(), run.folder / "tables" / block.name
        write_csv(path.with_suffix(".csv"), frame.assign(data_note=note) if note else frame)
        write_atomically(path.with_suffix(".tex"), to_latex(block, note).encode())
    elif isinstance(block, Figure):
        write_atomically(run.folder / "figures" / f"{block.name}.svg", to_svg(block, note).encode())
