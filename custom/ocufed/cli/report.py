"""`ocufed report`."""

from pathlib import Path

import click


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
def report(run: Path) -> None:
    """Write the report, its tables and figures, and metrics.csv for a finished RUN.

    RUN is the --out folder of `ocufed simulate`, or a folder from `download_job`.
    """
    from ocufed.actions.report import make_report

    result = make_report(run)
    click.echo(f"{result.headline}\nReport: {result.page}")
