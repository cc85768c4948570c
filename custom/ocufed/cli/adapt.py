"""`ocufed adapt`."""

from pathlib import Path
from typing import Any

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.argument("site", type=_PATH)
@click.option(
    "--out", type=_PATH, metavar="NEW_MODEL", help="The new file to write. Without it, only report."
)
@click.option("--sensitivity", type=float, default=0.9, show_default=True, help="The threshold's target.")
@click.option("--name", help="The site's name in the new model.  [default: its folder's]")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
def adapt(model: Path, site: Path, out: Path | None, **options: Any) -> None:
    """Fit a model's head, calibration and threshold to one hospital.

    SITE is a folder from `ocufed prepare`. If it has no labels, the command says how far its photographs and
    scores lie from the training data's, and writes no model.
    """
    from ocufed.inference import adaptation

    adaptation.adapt(model, site, out, say=click.echo, **options)
