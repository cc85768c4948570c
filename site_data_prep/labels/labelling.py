"""Giving each photograph its label, its patient and its eye, from a sheet or from what the file tells."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.labels import messidor
from site_data_prep.labels.entries import Entry, Identity, Labelling
from site_data_prep.labels.folders import Folders, label_by_folders
from site_data_prep.labels.joining import join_rows
from site_data_prep.labels.name_pattern import read_names
from site_data_prep.labels.patient_ids import doubtful_ids
from site_data_prep.sheets.columns import Columns, Layout, find_layout
from site_data_prep.sheets.file_names import FileNames
from site_data_prep.sheets.header import listed
from site_data_prep.sheets.reading import read_sheets


def label_photographs(
    sources: list[str],
    root: str,
    sheets: list[Path],
    columns: Columns,
    folders: Folders | None,
    identities: Mapping[str, Identity] | None = None,
) -> Labelling:
    """Every source, and every row of the sheets, becomes an entry or an exclusion."""
    result, known = Labelling(), dict(identities or {})
    by_name = {} if any(each.patient for each in known.values()) else read_names(sources)
    if sheets:
        names, any_known = FileNames(sources, root), known | by_name
        by_patient = any(each.patient for each in any_known.values())
        layouts = [find_layout(read_sheets(path), names, columns, by_patient) for path in sheets]
        join_rows(layouts, names, any_known, result)
        result.label_headings = [each.label.heading for each in layouts if each.label]
        result.notes += dict.fromkeys(note for each in layouts for note in _assumed(each))
        if all(messidor.has_its_columns(layout.table.headings) for layout in layouts):
            messidor.apply_errata(result)
    else:
        result.entries = [Entry(source) for source in sources]
    if folders == "labels" and result.label_headings:
        raise PrepError(
            "Both the sheet and the folders give labels. Leave out --folders, or add --label-column ''."
        )
    if not result.label_headings and folders in (None, "labels"):
        label_by_folders(result, asked=bool(folders))

    # The usual names are a guess, so they give ids only where nothing else gives any.
    if by_name and not any(entry.patient for entry in result.entries):
        known |= by_name
        source, (patient, _) = next(iter(by_name.items()))
        result.notes.append(f"Patients were read from the file names: {source} is patient {patient}.")
    for entry in result.entries:
        patient, eye = known.get(entry.source, Identity())
        entry.patient, entry.eye = entry.patient or patient, entry.eye or eye
    for exclusion in result.exclusions:
        exclusion.patient = exclusion.patient or known.get(exclusion.source, Identity()).patient
    _unify_spelling(result.entries)
    result.notes += doubtful_ids(result.entries)
    return result


def _assumed(layout: Layout) -> list[str]:
    name, label, notes = layout.table.path.name, layout.label, []
    if label and not layout.table.has_header:
        notes.append(f"{name} has no header. The labels were read from {label.heading}.")
    if label and label.paired:
        left, right = (layout.table.headings[at] for at in (label.left, label.right))
        notes.append(f"Left eyes got their labels from '{left}', and right eyes from '{right}'.")
    elif label and any(column.paired for column in layout.images):
        notes.append(f"Both eyes of a row got the label in '{label.heading}'.")
    if layout.identifying:
        notes.append(
            f"These columns of {name} could identify a person, and were not copied into the site: "
            f"{listed(layout.identifying)}. To keep one, rename it."
        )
    return notes


def _unify_spelling(entries: list[Entry]) -> None:
    """TED and ted are one label, and P01 and p01 one patient. The commonest spelling stays."""
    for attribute in ("label", "patient"):
        spellings: dict[str, str] = {}
        for text, _ in Counter(getattr(entry, attribute) for entry in entries).most_common():
            spellings.setdefault(" ".join(text.casefold().split()), text)
        for entry in entries:
            setattr(entry, attribute, spellings[" ".join(getattr(entry, attribute).casefold().split())])
