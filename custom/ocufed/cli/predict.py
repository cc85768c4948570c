"""`ocufed predict`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ocufed.cli.options import unquoted
from ocufed.cli.progress_bar import progress_bar

if TYPE_CHECKING:
    import pandas as pd

_PATH = click.Path(path_type=Path)


def _one_sheet(ctx: click.Context, option: click.Parameter, sheets: tuple[Path, ...]) -> Path | None:
    if len(sheets) > 1:
        raise click.BadParameter(
            "give one sheet. Put all the rows in it, or name its worksheets with --worksheet."
        )
    return next(iter(sheets), None)


def _single_eyes(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    eyes: dict[str, str] = {}
    for pair in pairs:
        patient, sign, eye = (part.strip() for part in pair.rpartition("="))
        if not sign or eyes.setdefault(patient, eye) != eye:
            raise click.BadParameter(f"'{pair}' needs an id and the one eye that it has, such as 12=left.")
    return eyes


def _thresholds(
    ctx: click.Context, option: click.Parameter, typed: tuple[str, ...]
) -> float | dict[str, float] | None:
    """Return the thresholds by finding, or the number that was given alone."""
    given: dict[str, float] = {}
    for each in typed:
        finding, _, number = (part.strip() for part in each.rpartition("="))
        if finding and finding in given:
            raise click.BadParameter(f"'{finding}' is given twice.")
        given[finding] = click.FLOAT(number, option, ctx)
    if "" in given and len(given) > 1:
        raise click.BadParameter("give one number alone, or each with its finding, such as glaucoma=0.3.")
    return given.get("", given or None)


_DECIDING = (
    click.option(
        "--threshold",
        type=unquoted,
        multiple=True,
        callback=_thresholds,
        metavar="[FINDING=]T",
        help="In place of the model's own, from 0 to 1.",
    ),
    click.option(
        "--labels",
        type=_PATH,
        multiple=True,
        callback=_one_sheet,
        metavar="SHEET",
        help="A sheet of the patients, or of their photographs.",
    ),
    click.option(
        "--image-column", type=unquoted, multiple=True, metavar="HEADING", help="Its column of file names."
    ),
    click.option("--patient-column", type=unquoted, metavar="HEADING", help="Its column of ids."),
    click.option(
        "--visit-column",
        type=unquoted,
        metavar="HEADING",
        help="Its column of dates or visits; '' to ignore visits.",
    ),
    click.option("--eye-column", type=unquoted, metavar="HEADING", help="Its column of eyes; '' for none."),
    click.option("--worksheet", type=unquoted, multiple=True, metavar="NAME", help="A worksheet to read."),
    click.option(
        "--name-pattern", type=unquoted, metavar="PATTERN", help='Ids in the file names: "{patient}_{eye}_*".'
    ),
    click.option(
        "--folders",
        type=click.Choice(["patients", "outer-patients", "inner-patients", "separate", "ignore"]),
        help="Subfolders are patients, or each numbers its own patients, or they mean nothing.",
    ),
    click.option(
        "--only-eye",
        type=unquoted,
        multiple=True,
        metavar="PATIENT=EYE",
        callback=_single_eyes,
        help="Record that a patient has this eye alone: 12=left.",
    ),
    click.option(
        "--most-photographs",
        type=click.IntRange(min=1),
        metavar="N",
        help="The most that one patient has at a visit.  [default: 6]",
    ),
)


def deciding_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--threshold`, and the options that find patients."""
    for option in reversed(_DECIDING):
        command = option(command)
    return command


@click.command()
@click.argument("model", type=_PATH)
@click.argument("images", type=_PATH)
@click.option("--out", type=_PATH, metavar="CSV", required=True, help="The table to write. It must be new.")
@click.option("--attention", type=_PATH, metavar="FOLDER", help="A new folder for attention maps.")
@click.option("--patients", type=_PATH, metavar="CSV", help="A new table with a decision for each patient.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
@deciding_options
def predict(
    model: Path,
    images: Path,
    out: Path,
    attention: Path | None,
    patients: Path | None,
    threshold: float | dict[str, float] | None,
    device: str,
    **finding_patients: Any,
) -> None:
    """Score raw photographs with a trained model.

    IMAGES is a photograph or a folder of them. Each is cropped as the model's training images were. One that
    cannot be read or cropped gets a status and no score. A doubtful score gets a caution.
    """
    from ocufed.inference.prediction import PredictOptions, run_prediction
    from ocufed.inference.screening.options import PatientOptions

    options = PredictOptions(out, attention, patients, threshold, device, PatientOptions(**finding_patients))
    with progress_bar() as progress:
        result = run_prediction(model, images, options, progress)
    for line in filter(None, (*_about_scores(result.photographs, out), result.threshold, *result.notes)):
        click.echo(line)
    if result.patients is not None:
        counts = result.patients["decision"].replace("", "without a decision").value_counts()
        click.echo(f"Patients ({', '.join(f'{count} {kind}' for kind, count in counts.items())}): {patients}")
    if attention:
        click.echo(f"Attention maps: {attention}")
    if result.problems:
        raise click.ClickException(" ".join(result.problems))


def _about_scores(table: "pd.DataFrame", out: Path) -> list[str]:
    from ocufed.inference.scoring import OK

    failed = table["status"][table["status"] != OK]
    lines = [f"Scored {len(table) - len(failed)} of {len(table)} photographs: {out}"]
    lines += [f"  {count} without a score: {status}" for status, count in failed.value_counts().items()]
    cautions = table["caution"][(table["status"] == OK) & (table["caution"] != "")]
    if len(cautions):
        lines.append(f"{len(cautions)} of the scores should not be trusted:")
    each = cautions.str.split("; ").explode().value_counts()
    return lines + [f"  {count}: {caution}" for caution, count in each.items()]
