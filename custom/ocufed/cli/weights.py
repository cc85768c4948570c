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
    from ocufed.models.hub import FOLDER_VARIABLE
    from ocufed.models.weights import store_weights, weights_names

    names = dict.fromkeys(name for source in sources for name in weights_names(source))
    for name in names:
        click.echo(f"{name}: {store_weights(name, out)}")
    if names:
        click.echo(f"Where these weights are needed, set {FOLDER_VARIABLE} to the folder: {out.absolute()}")
    else:
        click.echo("Nothing to fetch: every arm starts from random weights.")
