"""Telling photographs, sheets and other files apart, and labelling the photographs."""

from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.formats.recognition import FORMAT_NAMES
from site_data_prep.labels import messidor
from site_data_prep.labels.entries import Labelling
from site_data_prep.labels.folders import Folders
from site_data_prep.labels.labelling import label_photographs
from site_data_prep.labels.patient_ids import identify
from site_data_prep.labels.photograph_visits import PhotographVisits
from site_data_prep.listing import is_hidden, list_files, sort_files
from site_data_prep.questions import Question
from site_data_prep.sheets.columns import Columns
from site_data_prep.sheets.reading import SHEET_SUFFIXES


def read_inputs(
    images: Path,
    out: Path,
    labels: Path | None,
    columns: Columns,
    folders: Folders | None,
    name_pattern: str | None = None,
) -> Labelling:
    if out.resolve().is_relative_to(images.resolve()) or images.resolve().is_relative_to(out.resolve()):
        cause = (
            f"The site {out} and the photographs {images} must lie apart, neither inside the other, so that "
            "the originals are never touched."
        )
        raise PrepError(Question(cause, "images", "Choose another --out.", "Choose another folder."))
    contents = sort_files(images)
    photographs, hidden = (
        [path.relative_to(images).as_posix() for path in paths]
        for paths in (contents.photographs, contents.hidden)
    )
    others = sorted([*contents.unrecognised, *contents.no_photographs])
    if not photographs:
        raise PrepError(
            Question(f"{images} holds no photograph ({FORMAT_NAMES}). Unpack any zip files first.", "images")
        )

    sheets = sheets_in(labels) if labels else [path for path in others if messidor.is_workbook(path)]
    if not sheets and columns != Columns():
        cause = "A column or a worksheet was named, but no sheet."
        raise PrepError(Question(cause, "labels", "Give it with --labels.", "Choose the sheet."))
    notes: list[str] = []
    identities = identify(images, photographs, name_pattern, folders, notes)
    root, visits = images.resolve().name, PhotographVisits(images, name_pattern)
    labelling = label_photographs(photographs, root, sheets, columns, folders, identities, visits)
    labelling.notes += notes
    reason = "It is a hidden file, or lies in a hidden folder. If it belongs to the site, move it out."
    labelling.exclusions += [Exclusion(source, Category.HIDDEN, reason) for source in hidden]
    used = {sheet.resolve() for sheet in sheets}
    for path in others:
        if path.resolve() not in used:
            reason = f"This is not a photograph in a format that can be read ({FORMAT_NAMES})."
            labelling.exclusions.append(
                Exclusion(path.relative_to(images).as_posix(), Category.NOT_A_PHOTOGRAPH, reason)
            )
    if not sheets and (unused := next(filter(_is_sheet, others), None)):
        cause = f"{unused} was not read. If it holds the labels,"
        labelling.notes.append(Question(cause, "labels", "give it with --labels.", "choose it as the sheet."))
    return labelling


def _is_sheet(path: Path) -> bool:
    # Excel keeps a "~$name" lock file beside a workbook that is open.
    return path.suffix.lower() in SHEET_SUFFIXES and not path.name.startswith("~$")


def sheets_in(labels: Path) -> list[Path]:
    """Return the sheet that was given, or the sheets in the folder that was."""
    if not labels.is_dir():
        return [labels]
    sheets = [path for path in list_files(labels) if _is_sheet(path) and not is_hidden(path, labels)]
    if not sheets:
        raise PrepError(f"The folder {labels} holds no sheet (CSV, xlsx or xls).")
    return list(filter(messidor.is_workbook, sheets)) or sheets
