from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ocufed.cli import options
from site_data_prep.progress import Progress

if TYPE_CHECKING:
    from ocufed.actions.simulation import Simulated


@click.command()
@click.argument("study")
@options.sites
@options.public
@options.run
@options.changes
@options.init
@options.given
@options.resume
@options.min_cell
@click.option(
    "--features",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Keep a frozen backbone's features here, for later runs.",
)
def simulate(
    study: str,
    sites: dict[str, Path],
    public: dict[str, Path],
    changes: tuple[str, ...],
    init: Path | None,
    given: dict[str, Path],
    **run: Any,
) -> None:
    """Run a study on this machine, in FLARE's simulator. STUDY is a YAML file or a preset's name."""
    from ocufed.actions.options import SiteFolders, StudyOptions
    from ocufed.actions.simulation import RunOptions, run_simulation

    asked = StudyOptions(study, changes, init, given), SiteFolders(sites, public), RunOptions(**run)
    show_run(lambda progress: run_simulation(*asked, progress))


def show_run(run: Callable[[Progress], "Simulated"]) -> None:
    """Print a simulation's progress line by line, and then its results."""
    try:
        report = run(lambda step: click.echo(step.doing)).report
    except KeyboardInterrupt:
        raise click.ClickException("Interrupted. The same command with --resume continues.") from None
    click.echo(f"\n{report.headline}\n\nReport: {report.page}")
