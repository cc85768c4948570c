"""`ocufed prepare`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from site_data_prep.site import SiteInfo

_PATH = click.Path(path_type=Path)
_METHODS = {"fundus": ("field_of_view", "otsu", "none"), "face": ("periocular", "none")}
_SCALES = {"icdr": "the international scale, 0 to 4", "messidor": "MESSIDOR's scale, 0 to 3"}


def _label_map(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    from site_data_prep.labels.meaning import spelling

    label_map: dict[str, str] = {}
    for pair in pairs:
        word, sign, label = (part.strip() for part in pair.rpartition("="))
        if not sign:
            raise click.BadParameter(f"'{pair}' is not of the form WORD=LABEL, such as mild=1.")
        if any(spelling(word) == spelling(each) and label != label_map[each] for each in label_map):
            raise click.BadParameter(f"'{word}' is given two labels. Keep one.")
        label_map[word] = label
    return label_map


@click.command()
@click.argument("kind", type=click.Choice(list(_METHODS)))
@click.argument("images", type=_PATH)
@click.option("--labels", type=_PATH, metavar="SHEET", help="A CSV, xlsx or xls file, or a folder of them.")
@click.option("--out", type=_PATH, metavar="SITE", required=True, help="The site folder to write or update.")
@click.option("--size", type=click.IntRange(16, 4096), help="Side of the prepared images.  [default: 512]")
@click.option(
    "--method",
    type=click.Choice(["field_of_view", "otsu", "periocular", "none"]),
    help="How to crop.  [default: field_of_view for fundus, periocular for face]",
)
@click.option("--clahe", is_flag=True, help="Raise the local contrast of the green channel.")
@click.option("--image-column", metavar="HEADING", help="The column of file names.")
@click.option("--label-column", metavar="HEADING", help="The column of labels; '' if there is none.")
@click.option("--patient-column", metavar="HEADING", help="The column of patient ids; '' if there is none.")
@click.option("--worksheet", metavar="NAME", help="The worksheet to read, where several list photographs.")
@click.option(
    "--folders",
    type=click.Choice(["labels", "patients", "ignore"]),
    help="What the names of the subfolders mean.  [default: labels, unless a sheet gives them]",
)
@click.option(
    "--grading-scale",
    type=click.Choice([*_SCALES, "none"]),
    help="The scale of the labels.  [default: icdr for fundus labels from 0 to 4]",
)
@click.option(
    "--map",
    "label_map",
    multiple=True,
    metavar="WORD=LABEL",
    callback=_label_map,
    help="What a label means: a grade, referable, non_referable, ungradable, or a word of the study's own.",
)
@click.option(
    "--corrections", type=_PATH, metavar="FILE", help="A file saved from review.html. The site keeps it."
)
@click.option(
    "--exclude-poor-quality", is_flag=True, help="Leave out blurred, badly exposed and partial images."
)
def prepare(
    kind: Any,
    images: Path,
    labels: Path | None,
    out: Path,
    size: int | None,
    method: Any,
    clahe: bool,
    image_column: str | None,
    label_column: str | None,
    patient_column: str | None,
    worksheet: str | None,
    folders: Any,
    grading_scale: str | None,
    label_map: dict[str, str],
    corrections: Path | None,
    exclude_poor_quality: bool,
) -> None:
    """Turn a folder of photographs and a sheet into a site.

    The folder IMAGES is only read. Run the command again to continue after an interruption, to take in new
    photographs, or to apply corrections.
    """
    from site_data_prep.prepare import prepare_site
    from site_data_prep.sheets.columns import Columns
    from site_data_prep.site import DEFAULT_METHOD, Preprocessing

    if method and method not in _METHODS[kind]:
        raise click.UsageError(f"For {kind} photographs, --method is one of: {', '.join(_METHODS[kind])}.")
    preprocessing = Preprocessing(images=kind, method=method or DEFAULT_METHOD[kind], clahe=clahe)
    logger, notes = logging.getLogger("site_data_prep"), logging.StreamHandler()
    logger.addHandler(notes)
    logger.setLevel(logging.INFO)
    try:
        info = prepare_site(
            images,
            out,
            preprocessing.model_copy(update={"size": size or preprocessing.size}),
            labels=labels,
            columns=Columns(image_column, label_column, patient_column, worksheet),
            folders=folders,
            grading_scale=grading_scale,
            label_map=label_map,
            corrections=corrections,
            exclude_poor_quality=exclude_poor_quality,
        )
    finally:
        logger.removeHandler(notes)
    click.echo("\n".join(_summary(info, out)))


def _summary(info: "SiteInfo", out: Path) -> list[str]:
    lines = [f"Site {out}", f"  Photographs kept: {info.kept:,}", f"  Patients: {info.patients:,}"]
    if info.grading_scale:
        lines.append(f"  Labels: grades on {_SCALES[info.grading_scale]} (--grading-scale changes that)")
    if info.unlabelled:
        lines.append(f"  Without a label: {info.unlabelled:,}")
    if info.excluded:
        lines.append(f"  Left out: {sum(info.excluded.values()):,} (excluded.csv has each reason)")
        lines += [f"    {category}: {count:,}" for category, count in info.excluded.items()]
    if info.duplicate_groups:
        lines.append(
            f"  Sets of identical photographs: {info.duplicate_groups:,}, of which "
            f"{info.conflicting_duplicate_groups:,} with conflicting labels (see duplicates.csv)"
        )
    lines.append(f"  Doubtful photographs: {info.to_review:,}")
    if not info.has_patient_ids:
        lines.append(
            "This site has no patient ids, so each photograph counts as one patient, and the report "
            "will say so. If the sheet has them, name the column with --patient-column."
        )
    return [*lines, f"Open {out / 'review.html'} to check the crops."]
