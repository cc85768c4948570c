"""Giving each photograph its label and its patient, from a sheet or from its folder and name."""

from collections import Counter
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.labels import messidor
from site_data_prep.labels.entries import Entry, Labelling
from site_data_prep.labels.folders import Folders, read_folders
from site_data_prep.labels.joining import join_rows
from site_data_prep.sheets.columns import Columns, find_layout
from site_data_prep.sheets.file_names import FileNames
from site_data_prep.sheets.reading import read_sheets


def label_photographs(
    sources: list[str], root: str, sheets: list[Path], columns: Columns, folders: Folders | None
) -> Labelling:
    """Every source, and every row of the sheets, becomes an entry or an exclusion."""
    result = Labelling()
    if sheets:
        names = FileNames(sources, root)
        layouts = [find_layout(read_sheets(path), names, columns) for path in sheets]
        join_rows(layouts, sources, names, result)
        result.label_headings = [each.headings[each.label] for each in layouts if each.label is not None]
        if all(messidor.has_its_columns(layout.headings) for layout in layouts):
            messidor.apply_errata(result)
    else:
        result.entries = [Entry(source) for source in sources]
    if folders == "labels" and result.label_headings:
        raise PrepError(
            "Both the sheet and the folders give labels. Leave out --folders, or add --label-column ''."
        )
    if folders == "patients" or (not result.label_headings and folders != "ignore"):
        read_folders(result, folders)
    _unify_spelling(result.entries)
    return result


def _unify_spelling(entries: list[Entry]) -> None:
    """TED and ted are one label, and P01 and p01 one patient. The commonest spelling stays."""
    for attribute in ("label", "patient"):
        spellings: dict[str, str] = {}
        for text, _ in Counter(getattr(entry, attribute) for entry in entries).most_common():
            spellings.setdefault(" ".join(text.casefold().split()), text)
        for entry in entries:
            setattr(entry, attribute, spellings[" ".join(getattr(entry, attribute).casefold().split())])
