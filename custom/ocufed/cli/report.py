"""`ocufed report`."""

from pathlib import Path

import click


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
def report(run: Path) -> None:
    """Write the report, its tables and figures, and metrics.csv for a finished RUN.

    RUN is the --out folder of `ocufed simulate`, or a folder from `download_job`.
    """
    from ocufed.report.build import build_report
    from ocufed.report.results import headline

    page = build_report(run)
    click.echo(headline(run))
    click.echo(f"Report: {page}")
