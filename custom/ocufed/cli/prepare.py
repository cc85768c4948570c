"""`ocufed prepare`."""

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ocufed.cli.options import unquoted

if TYPE_CHECKING:
    from site_data_prep.prepare import LabelCount, Summary
    from site_data_prep.preview import Preview

_PATH = click.Path(path_type=Path)
_METHODS = {"fundus": ("field_of_view", "otsu", "none"), "face": ("periocular", "none")}
_SCALES = {"icdr": "the international scale, 0 to 4", "messidor": "MESSIDOR's scale, 0 to 3"}
_MOST_LABELS = 24


def _label_map(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    from site_data_prep.labels.meaning import spelling

    label_map: dict[str, str] = {}
    for pair in pairs:
        word, sign, label = (part.strip() for part in pair.rpartition("="))
        if not sign or label == "LABEL":
            raise click.BadParameter(f"'{pair}' needs a word, an equals sign and its label, such as mild=1.")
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
@click.option("--clahe/--no-clahe", help="Raise the local contrast of the green channel.")
@click.option(
    "--image-column", type=unquoted, multiple=True, metavar="HEADING", help="A column of file names."
)
@click.option("--label-column", type=unquoted, metavar="HEADING", help="The column of labels; '' for none.")
@click.option("--patient-column", type=unquoted, metavar="HEADING", help="The column of ids; '' for none.")
@click.option("--eye-column", type=unquoted, metavar="HEADING", help="The column of eyes; '' for none.")
@click.option(
    "--visit-column",
    type=unquoted,
    metavar="HEADING",
    help="The column of dates or visits, for rows that name no file; '' if a row holds for every visit.",
)
@click.option(
    "--worksheet", type=unquoted, metavar="NAME", help="The worksheet to read, where several would do."
)
@click.option(
    "--folders",
    type=click.Choice(["labels", "patients", "outer-patients", "inner-patients", "ignore"]),
    help="What the names of the subfolders mean.  [default: labels, unless a sheet gives them]",
)
@click.option(
    "--grading-scale",
    type=click.Choice([*_SCALES, "none"]),
    help="The scale of retinopathy grades, or none for other labels.  [default: icdr, under a usual heading]",
)
@click.option(
    "--map",
    "label_map",
    type=unquoted,
    multiple=True,
    metavar="WORD=LABEL",
    callback=_label_map,
    help="What a label means: a grade, referable, non_referable, ungradable, or a word of the study's own.",
)
@click.option(
    "--name-pattern",
    type=unquoted,
    metavar="PATTERN",
    help='Where file names have {patient}, {eye} and {visit}, with * for anything: "{patient}_{eye}_*".',
)
@click.option(
    "--corrections", type=_PATH, metavar="FILE", help="A file saved from review.html. The site keeps it."
)
@click.option(
    "--exclude-poor-quality/--keep-poor-quality", help="Leave out blurred, badly exposed and partial images."
)
@click.option("--forget-options", is_flag=True, help="Keep no option from the site's last run.")
@click.option(
    "--dry-run", is_flag=True, help="Only show how the sheet is read. Nothing is cropped or written."
)
@click.pass_context
def prepare(
    ctx: click.Context,
    /,
    kind: Any,
    images: Path,
    out: Path,
    corrections: Path | None,
    forget_options: bool,
    dry_run: bool,
    **typed: Any,
) -> None:
    """Turn a folder of photographs and a sheet into a site.

    The folder IMAGES is only read. Run the command again to continue after an interruption, to take in new
    photographs, or to apply corrections. The site remembers the options.
    """
    from ocufed.cli.progress_bar import progress_bar
    from site_data_prep.options import Options, remembered
    from site_data_prep.prepare import prepare_site
    from site_data_prep.preview import preview_site

    if typed["method"] not in (None, *_METHODS[kind]):
        raise click.UsageError(f"For {kind} photographs, --method is one of: {', '.join(_METHODS[kind])}.")
    given = {name: typed[name] for name in typed if ctx.get_parameter_source(name) != ParameterSource.DEFAULT}
    usual = Options().preprocessing(kind).model_dump()
    kept = {} if forget_options else remembered(out, given)
    kept = {name: value for name, value in kept.items() if value != usual.get(name)}
    if kept:
        click.echo(f"Kept from the last run: {_as_typed(ctx, kept)} (--forget-options drops them)", err=True)
    options = Options(**kept, **given)
    if dry_run:
        click.echo("\n".join(_preview(preview_site(kind, images, out, options))))
        return
    with progress_bar() as progress:
        summary = prepare_site(kind, images, out, options, corrections=corrections, progress=progress)
    for note in summary.notes:
        click.echo(note, err=True)
    click.echo("\n".join(_summary(summary, out)))


def _as_typed(ctx: click.Context, options: dict[str, Any]) -> str:
    flags, words = {parameter.name: parameter.opts[0] for parameter in ctx.command.params}, []
    for name, value in options.items():
        if isinstance(value, dict):
            value = tuple(f"{word}={label}" for word, label in value.items())
        for each in value if isinstance(value, tuple) else [value]:
            words += [flags[name]] if each is True else [flags[name], str(each)]
    return subprocess.list2cmdline(words)


def _preview(preview: "Preview") -> list[str]:
    lines = [*preview.notes, f"Photographs: {preview.photographs:,}", f"Patients: {preview.patients:,}"]
    lines += [f"Left out, {category}: {len(each):,}" for category, each in preview.left_out.items()]
    lines += [f"--{option.replace('_', '-')}: {heading}" for option, heading in preview.columns.items()]
    return [*lines, "", *_table(preview.labels), *preview.advice]


def _summary(summary: "Summary", out: Path) -> list[str]:
    info = summary.info
    lines = [f"Site {out}", f"  Photographs kept: {info.kept:,}", f"  Patients: {info.patients:,}"]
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
            "This site has no patient ids, so each photograph counts as one patient, and the report will say "
            "so. If the sheet or the file names have them, add --patient-column or --name-pattern."
        )
    lines += [f"Open {out / 'review.html'} to check the crops.", ""]
    title = f"Labels from the column '{info.label_column}'" if info.label_column else "Labels"
    if info.grading_scale:
        title += f": retinopathy grades on {_SCALES[info.grading_scale]} (--grading-scale changes that)"
    return [*lines, title, *_table(summary.labels), *summary.advice]


def _table(counts: "list[LabelCount]") -> list[str]:
    rows = [("As written", "Became", "Photographs", "Patients")]
    for written, became, kept, photographs, patients in counts[:_MOST_LABELS]:
        if not kept:
            became = f"left out: {became if became == 'ungradable' else 'not a grade'}"
        cells = (" ".join(text.split())[:40] for text in (written or "(empty)", became or "(no label)"))
        rows.append((next(cells), next(cells), f"{photographs:,}", f"{patients:,}"))
    first, second = (max(len(row[at]) for row in rows) for at in (0, 1))
    lines = [f"  {a:{first}}  {b:{second}}  {c:>11}  {d:>8}" for a, b, c, d in rows]
    return lines + [f"  and {len(counts) - _MOST_LABELS:,} more"] * (len(counts) > _MOST_LABELS)
