"""`ocufed weights`."""

from pathlib import Path

import click


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="STUDY_OR_BACKBONE...")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FOLDER", required=True, help="The folder to fill."
)
def weights(sources: tuple[str, ...], out: Path) -> None:
    """Fetch pretrained weights for an offline machine.

    Give study files, presets or backbones such as resnet18. Copy FOLDER to the machine that runs the
    simulation or the FLARE server, and set OCUFED_WEIGHTS to it there.
    """
    from ocufed.actions.weights import fetch_weights
    from ocufed.models.hub import FOLDER_VARIABLE

    files = fetch_weights(sources, out)
    for name, file in files.items():
        click.echo(f"{name}: {file}")
    if files:
        click.echo(f"Where these weights are needed, set {FOLDER_VARIABLE} to the folder: {out.absolute()}")
    else:
        click.echo("Nothing to fetch: every arm starts from random weights.")
