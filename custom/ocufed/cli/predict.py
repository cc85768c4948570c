"""`ocufed predict`."""

from pathlib import Path
from typing import Any

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.argument("images", type=_PATH)
@click.option("--out", type=_PATH, metavar="CSV", required=True, help="The table to write. It must be new.")
@click.option("--attention", type=_PATH, metavar="FOLDER", help="A new folder for attention maps.")
@click.option("--patients", type=_PATH, metavar="CSV", help="A new table with a decision for each patient.")
@click.option("--threshold", type=float, metavar="T", help="In place of the model's own, from 0 to 1.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
@click.option("--labels", type=_PATH, metavar="SHEET", help="A sheet that says whose each photograph is.")
@click.option("--patient-column", metavar="HEADING", help="That sheet's column of ids.")
@click.option("--name-pattern", metavar="PATTERN", help='Ids in the file names: "{patient}_{eye}_*".')
@click.option(
    "--folders", type=click.Choice(["patients", "ignore"]), default="ignore", help="What subfolders mean."
)
def predict(model: Path, images: Path, out: Path, **options: Any) -> None:
    """Score raw photographs with a trained model.

    IMAGES is a photograph or a folder of them. Each is cropped as the model's training images were. One that
    cannot be read or cropped gets a status and no score. A doubtful score gets a caution.
    """
    from ocufed.inference import prediction

    table = prediction.predict(model, images, out, **options)
    statuses = table["status"]
    failed = statuses[statuses != prediction.OK]
    click.echo(f"Scored {len(statuses) - len(failed)} of {len(statuses)} photographs: {out}")
    for status, count in failed.value_counts().items():
        click.echo(f"  {count} without a score: {status}")
    if len(failed) == len(statuses):
        raise click.ClickException(f"No photograph could be scored. The column `reason` in {out} says why.")
    cautions = table["caution"][(statuses == prediction.OK) & (table["caution"] != "")]
    if len(cautions):
        click.echo(f"{len(cautions)} of the scores should not be trusted:")
    for caution, count in cautions.str.split("; ").explode().value_counts().items():
        click.echo(f"  {count}: {caution}")
    for line in filter(None, (table.attrs["threshold"], *table.attrs["notes"])):
        click.echo(line)
    if options["patients"]:
        counts = ", ".join(f"{count} {decision}" for decision, count in table.attrs["decisions"].items())
        click.echo(f"Patients ({counts}): {options['patients']}")
    if options["attention"]:
        click.echo(f"Attention maps: {options['attention']}")
