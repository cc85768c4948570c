"""The rows of a sheet that says who was photographed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ocufed.errors import OcufedError
from ocufed.inference.screening.clues import stated_eyes
from ocufed.inference.screening.options import PatientOptions
from site_data_prep.labels.labelling import read_layouts
from site_data_prep.labels.meaning import says_nothing
from site_data_prep.labels.patient_ids import unusable_ids, usable_id
from site_data_prep.labels.unfolding import named_in, stated_eye, visit_reader
from site_data_prep.labels.visits import Visit
from site_data_prep.questions import Question
from site_data_prep.sheets.columns import Column, Layout, plain
from site_data_prep.sheets.eyes import as_eye, eye_in
from site_data_prep.sheets.file_names import FileNames, Found, stem

_ONLY_EYE = re.compile(r"(only|single|remaining)eye")
_OF_PHOTOGRAPHS = re.compile(r"image|photo|picture", re.IGNORECASE)
_OF_THE_PERSON = re.compile(
    r"(patients?|pt)?((first|last|full|given|family|sur|fore)?name|dob|dateofbirth|birthdate)"
    r"|(clinic|site|hospital|centre|center|practice)(name|id)?"
)


@dataclass(frozen=True)
class ListedFile:
    typed: str
    found: Found
    eyes: frozenset[str]


@dataclass(frozen=True)
class ListedRow:
    # Such as "row 2 of today.xlsx".
    place: str
    # Empty if the row has no usable id.
    patient: str
    visit: Visit
    files: list[ListedFile]
    # L or R for a patient with one eye.
    only_eye: str
    # The row has room for several photographs, so they are one patient's even without an id.
    is_one_patient: bool
    # By heading, the cells that are alike in all rows of one person. They are never written.
    person: dict[str, str]


def read_worklist(names: FileNames, options: PatientOptions, notes: list[str]) -> list[ListedRow]:
    """Return every row of the sheet in `options`, or none if there is no sheet."""
    if not options.labels:
        return []
    no_ids: Counter[str] = Counter()
    rows = []
    for worksheet in options.worksheet or [None]:
        for layout in read_layouts([options.labels], names, options.columns(worksheet), by_patient=True):
            if layout.images and not options.image_column:
                layout = replace(layout, images=[*layout.images, *_further_images(layout, names)])
            tab = f", worksheet {worksheet}" if len(options.worksheet) > 1 else ""
            rows += [replace(row, place=row.place + tab) for row in _rows(layout, names, no_ids)]
    notes += unusable_ids(no_ids, consequence="")
    listed = [file for row in rows for file in row.files]
    if listed and not any(file.found.sources for file in listed):
        cause = (
            f"No file that {options.labels} names, such as '{listed[0].typed}', is among the photographs, "
            f"such as {names.sources[0]}. Check the folder, or"
        )
        typed, chosen = "name the column of files with --image-column.", "choose the column of file names."
        raise OcufedError(Question(cause, "image_column", typed, chosen))
    return rows


def _further_images(layout: Layout, names: FileNames) -> list[Column]:
    """Return the other columns that name photographs, such as `Extra image`."""

    def names_photographs(column: Column) -> bool:
        cells = [cell for _, row in layout.table.rows if not says_nothing(cell := column.cell(row))]
        with_extension = [cell for cell in cells if stem(cell) != cell]
        headed = _OF_PHOTOGRAPHS.search(column.heading)
        return bool(with_extension and (headed or any(names.find(cell).sources for cell in with_extension)))

    return [column for column in layout.others if names_photographs(column)]


def _rows(layout: Layout, names: FileNames, no_ids: Counter[str]) -> Iterator[ListedRow]:
    only_eye = next((column for column in layout.others if _ONLY_EYE.fullmatch(plain(column.heading))), None)
    visit_in = visit_reader(layout)
    for number, cells in layout.table.rows:
        if cells == layout.table.headings:
            # Two lists were pasted together.
            continue
        place, cell = layout.table.place(number), layout.patient.cell(cells) if layout.patient else ""
        # One column of files may be headed with its eye, as `Right photo` is.
        headed = eye_in(layout.images[0].heading) if len(layout.images) == 1 else ""
        files = [
            ListedFile(typed, names.find(typed), stated_eyes(eye or headed))
            for typed, eye in named_in(layout, cells, stated_eye(layout, cells))
            if not says_nothing(typed)
        ]
        if layout.patient and not usable_id(cell):
            no_ids[cell] += max(len(files), 1)
        has_one = only_eye.cell(cells) if only_eye else ""
        if not (says_nothing(has_one) or as_eye(has_one) in ("L", "R")):
            raise OcufedError(
                f"In {place}, '{has_one}' should be the one eye that the patient has: left or right. "
                "For a patient with both, leave the cell empty."
            )
        several = len(layout.images) > 1 or any(column.paired for column in layout.images)
        one_eye = "" if says_nothing(has_one) else as_eye(has_one)
        filled = zip(layout.table.headings, cells, strict=True)
        person = {
            key: text
            for key, text in filled
            if _OF_THE_PERSON.fullmatch(plain(key)) and not says_nothing(text)
        }
        yield ListedRow(place, usable_id(cell), visit_in(cells), files, one_eye, several, person)
