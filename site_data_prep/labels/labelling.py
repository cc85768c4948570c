"""Giving each photograph its label, its patient and its eye, from a sheet or from what the file tells."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.labels import messidor
from site_data_prep.labels.entries import Entry, Identity, Labelling
from site_data_prep.labels.folders import Folders, label_by_folders
from site_data_prep.labels.joining import join_rows
from site_data_prep.labels.name_pattern import file_stem, original_stem, read_names
from site_data_prep.labels.patient_ids import doubtful_ids
from site_data_prep.labels.photograph_visits import PhotographVisits
from site_data_prep.labels.unfolding import stated_eye
from site_data_prep.questions import Question
from site_data_prep.sheets.columns import Columns, Layout, find_layout
from site_data_prep.sheets.eyes import eye_of_group
from site_data_prep.sheets.file_names import FileNames
from site_data_prep.sheets.header import by_eye, listed
from site_data_prep.sheets.reading import read_sheets


def label_photographs(
    sources: list[str],
    root: str,
    sheets: list[Path],
    columns: Columns,
    folders: Folders | None,
    identities: Mapping[str, Identity] | None = None,
    visits: PhotographVisits | None = None,
) -> Labelling:
    """Every source, and every row of the sheets, becomes an entry or an exclusion."""
    result, known = Labelling(), dict(identities or {})
    by_name = {} if any(each.patient for each in known.values()) else read_names(sources)
    if sheets:
        names, any_known = FileNames(sources, root), known | by_name
        by_patient = any(each.patient for each in any_known.values())
        layouts = read_layouts(sheets, names, columns, by_patient)
        join_rows(layouts, names, any_known, visits or PhotographVisits(Path(root)), result)
        result.layouts = layouts
        result.label_headings = [each.label_heading for each in layouts if each.label]
        result.other_headings = [column.heading for each in layouts for column in each.others]
        result.notes += dict.fromkeys(note for each in layouts for note in _assumed(each))
        if all(messidor.has_its_columns(layout.table.headings) for layout in layouts):
            messidor.apply_errata(result)
    else:
        result.entries = [Entry(source) for source in sources]
    if folders == "labels" and result.label_headings:
        typed = "Leave out --folders, or add --label-column ''."
        chosen = "Ignore the folders, or choose no column of labels."
        raise PrepError(Question("Both the sheet and the folders give labels.", "folders", typed, chosen))
    if not result.label_headings and folders in (None, "labels"):
        label_by_folders(result, asked=bool(folders))

    counts_files = False
    # The usual names are a guess, so they give ids only where nothing else gives any.
    if by_name and not any(entry.patient_id for entry in result.entries):
        known |= by_name
        # In IMG_001_L and IMG_002_R, the number may count the photographs.
        counts_files = len({each.patient for each in by_name.values()}) == len(by_name)
        source, (patient, _) = next(iter(by_name.items()))
        result.notes.append(f"Patients were read from the file names: {source} is patient {patient}.")
    for entry in result.entries:
        patient, eye = known.get(entry.source, Identity())
        entry.stand_in |= counts_files and not entry.patient and entry.source in by_name
        entry.patient, entry.eye = entry.patient or patient, entry.eye or eye
    for exclusion in result.exclusions:
        exclusion.patient = exclusion.patient or known.get(exclusion.source, Identity()).patient
    _keep_derived_together(result)
    if any(entry.stand_in for entry in result.entries) and sheets and not any(e.patient for e in layouts):
        cause = "No column was found that says who the patient is. If a patient can have several rows,"
        typed = "name that column with --patient-column."
        result.notes.append(Question(cause, "patient_column", typed, "choose that column."))
    _unify_spelling(result.entries)
    result.notes += doubtful_ids(result.entries)
    return result


def read_layouts(sheets: list[Path], names: FileNames, columns: Columns, by_patient: bool) -> list[Layout]:
    """Return the layout of each sheet. A workbook with a worksheet for each eye gives two."""
    tables = (tabs for path in sheets for tabs in by_eye(read_sheets(path), columns.worksheet))
    return [find_layout(tabs, names, columns, by_patient) for tabs in tables]


def _keep_derived_together(result: Labelling) -> None:
    """Give the augmented copies of a photograph one patient, where they have none."""
    families = defaultdict(list)
    for entry in result.entries:
        families[original_stem(entry.source)].append(entry)
    for name, family in families.items():
        if len(family) > 1 and any(file_stem(entry.source) != name for entry in family):
            known = next((entry for entry in family if entry.patient), Entry("", patient=name, stand_in=True))
            for entry in family:
                if not entry.patient:
                    entry.patient, entry.stand_in = known.patient, known.stand_in


def _assumed(layout: Layout) -> list[str]:
    """Return notes on how a sheet was read, where that was not plain."""
    name, label, notes = layout.table.path.name, layout.label, []
    if label and not layout.table.has_header:
        notes.append(f"{name} has no header. The labels were read from {label.heading}.")
    if label and label.paired:
        left, right = (layout.table.headings[at] for at in (label.left, label.right))
        notes.append(f"Left eyes got their labels from '{left}', and right eyes from '{right}'.")
    elif label and any(column.paired for column in layout.images):
        notes.append(f"Both eyes of a row got the label in '{label.heading}'.")
    if layout.one_hot and layout.one_hot == label:
        notes.append(f"The one-hot columns {listed(list(layout.one_hot.classes))} were read as one label.")
    elif layout.one_hot and label and len(layout.one_hot.classes) > 2:
        cause = (
            f"'{label.heading}' is one of the one-hot columns {listed(list(layout.one_hot.classes))}. To "
            "read them as one label,"
        )
        typed = "leave out --label-column, and add --forget-options."
        notes.append(Question(cause, "label_column", typed, "let the column be found automatically."))
    if not layout.eye and (eye := stated_eye(layout, [])):
        tab = f"worksheet {layout.table.tab} of " if eye_of_group(layout.table.tab) else ""
        notes.append(
            f"By its name, {tab}{name} was taken to be about {'left' if eye == 'L' else 'right'} eyes."
        )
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
