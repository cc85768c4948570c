"""`ocufed predict`."""

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.argument("images", type=_PATH)
@click.option("--out", type=_PATH, metavar="CSV", required=True, help="The table to write. It must be new.")
@click.option("--attention", type=_PATH, metavar="FOLDER", help="A new folder for attention maps.")
def predict(model: Path, images: Path, out: Path, attention: Path | None) -> None:
    """Score raw photographs with a trained model.

    IMAGES is a photograph or a folder of them. Each is cropped as the model's training images were. One that
    cannot be read or cropped gets a status and no score.
    """
    from ocufed.inference import prediction

    table = prediction.predict(model, images, out, attention=attention)
    statuses = table["status"]
    failed = statuses[statuses != prediction.OK]
    click.echo(f"Scored {len(statuses) - len(failed)} of {len(statuses)} photographs: {out}")
    for status, count in failed.value_counts().items():
        click.echo(f"  {count} without a score: {status}")
    if len(failed) == len(statuses):
        raise click.ClickException(f"No photograph could be scored. The column `reason` in {out} says why.")
    if table.attrs["threshold"]:
        click.echo(table.attrs["threshold"])
    if attention:
        click.echo(f"Attention maps: {attention}")
