"""How a folder and its sheet would be read, for a person to check before anything is cropped."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.inputs import sheets_in
from site_data_prep.labels.entries import Entry, mostly_identified
from site_data_prep.options import Options
from site_data_prep.prepare import LabelCount, count_labels, read_labels
from site_data_prep.sheets.columns import Column, Layout
from site_data_prep.sheets.header import widest_row
from site_data_prep.sheets.reading import read_sheets
from site_data_prep.site import Kind

_SAMPLES = 4


@dataclass(frozen=True)
class Preview:
    photographs: int
    patients: int
    has_patient_ids: bool
    # Every heading of the first sheet, and those that were read, by the option that could name another.
    headings: list[str]
    columns: dict[str, str]
    grading_scale: str | None
    labels: list[LabelCount]
    left_out: dict[Category, list[Exclusion]]
    # The photographs of a few patients, who differ in their labels where they can.
    samples: list[list[Entry]]
    # As in a `Summary`. Those that an option answers are a `Question`.
    advice: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Outline:
    """What a sheet offers to choose from, even if it cannot be matched to the photographs."""

    worksheets: list[str]
    headings: list[str]


def preview_site(kind: Kind, images: Path, out: Path, options: Options) -> Preview:
    """Return how `prepare_site` would read the folder and the sheet, and write nothing. Raises PrepError."""
    labelling = read_labels(kind, images, out, options)
    whose = [(entry, entry.patient or entry.source) for entry in labelling.entries]
    patients, left_out = defaultdict(list), defaultdict(list)
    for entry, patient in whose:
        patients[patient].append(entry)
    for exclusion in labelling.exclusions:
        left_out[exclusion.category].append(exclusion)
    layout = next(iter(labelling.layouts), None)
    return Preview(
        photographs=len(whose),
        patients=len(patients),
        has_patient_ids=mostly_identified(labelling.entries),
        headings=layout.table.headings if layout else [],
        columns=_columns(layout) if layout else {},
        grading_scale=labelling.grading_scale,
        labels=count_labels(whose, labelling.unused),
        left_out=dict(left_out),
        samples=_samples(list(patients.values())),
        advice=labelling.advice,
        notes=labelling.notes,
    )


def outline_of(labels: Path, worksheet: str | None) -> Outline:
    """Return a sheet's worksheets, and the likely headings of the one named or of all. Raises PrepError."""
    sheets = read_sheets(sheets_in(labels)[0])
    named = [sheet for sheet in sheets if sheet.tab == worksheet] or sheets
    return Outline([sheet.tab for sheet in sheets], [cell for sheet in named for cell in widest_row(sheet)])


def _columns(layout: Layout) -> dict[str, str]:
    read: dict[str, Sequence[Column | None]] = {
        "image_column": layout.images,
        "label_column": [layout.label],
        "patient_column": [layout.patient],
        "eye_column": [layout.eye],
        "visit_column": layout.visit or [],
    }
    headings = {option: [each.heading for each in columns if each] for option, columns in read.items()}
    return {option: ", ".join(each) for option, each in headings.items() if each}


def _samples(patients: list[list[Entry]]) -> list[list[Entry]]:
    """Return a few patients: one with each label first, and those with two photographs before the others."""
    patients = sorted(patients, key=lambda entries: len(entries) < 2)
    first_with_label: dict[str, list[Entry]] = {}
    for entries in patients:
        first_with_label.setdefault(entries[0].label, entries)
    chosen = list(first_with_label.values())[:_SAMPLES]
    others = [entries for entries in patients[: 2 * _SAMPLES] if entries not in chosen]
    return [*chosen, *others][:_SAMPLES]
