from pathlib import Path

import click

from ocufed.cli import options


@click.command()
@click.argument("study")
@options.sites
@options.public
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="A new folder.")
@options.changes
@options.init
@click.option("--resume", is_flag=True, help="Continue the run in RUN from its last finished round.")
@click.option("--min-cell", type=click.IntRange(min=1), help="The sites' minimum cell size, in patients.")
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
    out: Path,
    changes: tuple[str, ...],
    init: Path | None,
    resume: bool,
    min_cell: int | None,
    features: Path | None,
) -> None:
    """Run a study on this machine, in FLARE's simulator. STUDY is a YAML file or a preset's name."""
    from ocufed import simulation
    from ocufed.report.results import headline

    try:
        page = simulation.simulate(
            study,
            sites,
            out,
            changes=changes,
            public=public,
            init=init,
            resume=resume,
            min_cell=min_cell,
            features=features,
            say=click.echo,
        )
    except KeyboardInterrupt:
        raise click.ClickException("Interrupted. The same command with --resume continues.") from None
    click.echo(f"\n{headline(out)}\n\nReport: {page}")
