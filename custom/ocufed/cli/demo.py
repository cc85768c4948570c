from pathlib import Path

import click


@click.command()
@click.option(
    "--task",
    type=click.Choice(["dr", "ted"]),
    default="dr",
    show_default=True,
    help="Diabetic retinopathy from the fundus, or thyroid eye disease from the face.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new folder. By default ocufed-demo, with a number if that is taken.",
)
def demo(task: str, out: Path | None) -> None:
    """Run a study on synthetic hospitals, the whole way to a report. Downloads nothing."""
    from ocufed.demo.run import free_folder, run_demo
    from ocufed.report.results import headline

    page = run_demo(task, out or free_folder(), lambda step: click.echo(step.doing))
    click.echo(f"\n{headline(page.parent)}\n\nReport: {page}")
