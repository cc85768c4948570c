from pathlib import Path
from typing import Any

import click

from ocufed.cli import options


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
def simulate(study: str, sites: dict[str, Path], out: Path, **settings: Any) -> None:
    """Run a study on this machine, in FLARE's simulator. STUDY is a YAML file or a preset's name."""
    run_to_report(study, sites, out, **settings)


def run_to_report(study: str | dict[str, Any], sites: dict[str, Path], out: Path, **settings: Any) -> None:
    from ocufed import simulation
    from ocufed.report.results import headline

    try:
        page = simulation.simulate(study, sites, out, say=click.echo, **settings)
    except KeyboardInterrupt:
        raise click.ClickException("Interrupted. The same command with --resume continues.") from None
    click.echo(f"\n{headline(out)}\n\nReport: {page}")
