"""Any sheet as one row for each photograph, whether its own rows stand for photographs, eyes or patients."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Entry, Identity
from site_data_prep.labels.meaning import says_nothing, spelling, whole
from site_data_prep.sheets.columns import Layout
from site_data_prep.sheets.eyes import as_eye, eye_in
from site_data_prep.sheets.file_names import FileNames, Found, stem


class Row(NamedTuple):
    place: str
    found: Found
    # Its source is the name as typed, and its patient the cell as typed.
    entry: Entry


def unfold(layout: Layout, names: FileNames, identities: Mapping[str, Identity]) -> Iterator[Row]:
    of_patient = defaultdict(list)
    for source, identity in identities.items() if not layout.images else ():
        of_patient[identity.patient.casefold()].append(source)
    # Excel drops the zeros that a file name keeps.
    padded = defaultdict(list)
    for patient in of_patient:
        padded[spelling(patient)].append(patient)
    by_eye = bool(layout.label and layout.label.paired)
    in_name = _eyes_in_names(names, identities) if by_eye or not layout.images else {}

    for number, cells in layout.table.rows:
        place = f"row {number} of {layout.table.path.name}"
        patient = layout.patient.cell(cells) if layout.patient else ""
        stated = as_eye(layout.eye.cell(cells)) if layout.eye else ""
        if layout.images:
            photographs = _named_in(layout, cells, stated)
            if photographs and not layout.patient and (len(layout.images) > 1 or layout.images[0].paired):
                # A row with room for several photographs is one patient's, whether or not it has an id.
                known = (identities.get(s) for name, _ in photographs for s in names.find(name).sources)
                patient = next((each.patient for each in known if each and each.patient), photographs[0][0])
        else:
            spellings = padded.get(spelling(patient), []) if patient else []
            sources = of_patient.get(spellings[0] if len(spellings) == 1 else patient.casefold() or "?", [])
            if stated and not all(source in in_name for source in sources):
                raise _which_eye(place, next(source for source in sources if source not in in_name))
            photographs = [(s, in_name.get(s, "")) for s in sources if stated in ("", in_name.get(s))]
        for typed, eye in photographs or [("", stated)]:
            found = names.find(typed)
            if by_eye and eye not in ("L", "R") and found.sources:
                eye = in_name.get(found.sources[0]) or _graded_eye(layout, cells, place, typed)
            label = whole(layout.label.cell(cells, eye)) if layout.label else ""
            others = {column.heading: column.cell(cells, eye) for column in layout.others}
            yield Row(place, found, Entry(typed, label, patient, others, eye=eye))


def _named_in(layout: Layout, cells: list[str], stated: str) -> list[tuple[str, str]]:
    """The file names in a row, each with its eye. One of several may be missing."""
    named = [
        (column.cell(cells, eye), eye)
        for column in layout.images
        for eye in ("LR" if column.paired else [stated or eye_in(column.heading) * (len(layout.images) > 1)])
    ]
    return [(name, eye) for name, eye in named if len(named) == 1 or not says_nothing(name)]


def _eyes_in_names(names: FileNames, identities: Mapping[str, Identity]) -> dict[str, str]:
    found = {source: eye_in(stem(source.rpartition("/")[2])) for source in names.sources}
    # An R in every name is part of something else.
    found = found if {"L", "R"} <= set(found.values()) else {}
    found |= {source: identity.eye for source, identity in identities.items() if identity.eye in ("L", "R")}
    return {source: eye for source, eye in found.items() if eye}


def _graded_eye(layout: Layout, cells: list[str], place: str, typed: str) -> str:
    """The eye that alone has a grade in this photograph's own row. Where the two agree, it matters not."""
    assert layout.label
    grades = {eye: whole(layout.label.cell(cells, eye)) for eye in "LR"}
    graded = [eye for eye, grade in grades.items() if not says_nothing(grade)]
    if len(graded) == 1 and len(layout.images) == 1:
        return graded[0]
    if graded and grades["L"] != grades["R"]:
        raise _which_eye(place, typed)
    return ""


def _which_eye(place: str, name: str) -> PrepError:
    return PrepError(
        f"The labels in {place} depend on the eye, and nothing says which eye {name} shows. Give the sheet a "
        "row for each photograph, with L or R in a column 'eye', or say where the file names have it: "
        '--name-pattern "{patient}_{eye}".'
    )
