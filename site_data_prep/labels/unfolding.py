"""Any sheet as one row for each photograph, whether its own rows stand for photographs, eyes or patients."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Entry, Identity
from site_data_prep.labels.meaning import says_nothing, spelling, whole
from site_data_prep.labels.patient_ids import id_key
from site_data_prep.labels.visits import Visit, day_comes_first, read_visit
from site_data_prep.questions import Question
from site_data_prep.sheets.columns import Layout
from site_data_prep.sheets.eyes import as_eye, eye_in
from site_data_prep.sheets.file_names import FileNames, Found, stem

# Excel writes a number into a CSV file as it shows it: 1,007 or 1.007 or 1 007.
_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.' \N{RIGHT SINGLE QUOTATION MARK}]\d{3})+")


class Row(NamedTuple):
    place: str
    found: Found
    # Its source is the name as typed, and its patient the cell as typed.
    entry: Entry
    # The visit that decides which of the patient's photographs the row is about. None if the row names its
    # file, or holds for every visit.
    visit: Visit | None = None
    # The patient's id as the photograph's name, folder or tags spell it.
    found_as: str = ""


class PatientIndex:
    """The ids that the photographs have, to be found under a sheet's spelling of them."""

    def __init__(self, patients: Iterable[str]) -> None:
        self._keys = set(map(id_key, patients)) - {""}
        # Excel drops the zeros that a file name keeps.
        self._padded = defaultdict(list)
        for key in self._keys:
            self._padded[spelling(key)].append(key)

    def key_of(self, cell: str) -> str:
        """Return the `id_key` of the patient that a cell means, who may have no photograph."""
        key = id_key(cell)
        in_thousands = key not in self._keys and _IN_THOUSANDS.fullmatch(key)
        spellings = self._padded.get(spelling(re.sub(r"\D", "", key) if in_thousands else key), [])
        return spellings[0] if len(spellings) == 1 else key


def unfold(layout: Layout, names: FileNames, identities: Mapping[str, Identity]) -> Iterator[Row]:
    of_patient = defaultdict(list)
    for source, identity in identities.items() if not layout.images else ():
        of_patient[id_key(identity.patient)].append(source)
    of_patient.pop("", None)
    index, visit_in = PatientIndex(of_patient), visit_reader(layout)
    by_eye = bool(layout.label and layout.label.paired)
    in_name = _eyes_in_names(names, identities) if by_eye or not layout.images else {}

    for number, cells in layout.table.rows:
        place = layout.table.place(number)
        patient = layout.patient.cell(cells) if layout.patient else ""
        stated, stand_in, visit = stated_eye(layout, cells), False, None
        if layout.images:
            photographs = named_in(layout, cells, stated)
            if photographs and not layout.patient and (len(layout.images) > 1 or layout.images[0].paired):
                # A row with room for several photographs is one patient's, whether or not it has an id.
                known = (identities.get(s) for name, _ in photographs for s in names.find(name).sources)
                patient = next((each.patient for each in known if each and each.patient), "")
                patient, stand_in = patient or photographs[0][0], not patient
        else:
            sources = of_patient.get(index.key_of(patient), [])
            if sources and stated not in ("", "L", "R"):
                raise PrepError(f"The eye in {place} is '{stated}'. Write L or R there, or left or right.")
            if stated and not all(source in in_name for source in sources):
                raise _which_eye(place, next(source for source in sources if source not in in_name))
            photographs = [(s, in_name.get(s, "")) for s in sources if stated in ("", in_name.get(s))]
            visit = None if layout.visit is None else visit_in(cells)
        for typed, eye in photographs or [("", stated)]:
            found = names.find(typed)
            if by_eye and eye not in ("L", "R") and found.sources:
                eye = in_name.get(found.sources[0]) or _graded_eye(layout, cells, place, typed)
            label = whole(layout.label.cell(cells, eye)) if layout.label else ""
            others = {column.heading: column.cell(cells, eye) for column in layout.others}
            entry = Entry(typed, label, patient, others, eye=eye, stand_in=stand_in)
            yield Row(place, found, entry, visit, identities.get(typed, Identity()).patient)


def stated_eye(layout: Layout, cells: list[str]) -> str:
    """Return the eye in a row's column for it, or else the one that the whole sheet is about."""
    if layout.eye:
        cell = layout.eye.cell(cells)
        return "" if says_nothing(cell) else as_eye(cell)
    return "" if layout.images or (layout.label and layout.label.paired) else layout.table.eye


def visit_reader(layout: Layout) -> Callable[[list[str]], Visit]:
    """Return a function that gives a row's visit. One date such as 25/01/2020 settles its column's order."""
    rows = [row for _, row in layout.table.rows]
    orders = {column: day_comes_first(column.cell(row) for row in rows) for column in layout.visit or ()}
    return lambda row: reduce(or_, (read_visit(c.cell(row), order) for c, order in orders.items()), Visit())


def named_in(layout: Layout, cells: list[str], stated: str) -> list[tuple[str, str]]:
    """Return the file names in a row, each with its eye. One of several may be missing."""
    several = len(layout.images) > 1
    named = [
        (column.cell(cells, eye), eye)
        for column in layout.images
        for eye in ("LR" if column.paired else [stated or (eye_in(column.heading) if several else "")])
    ]
    return [(name, eye) for name, eye in named if len(named) == 1 or not says_nothing(name)]


def _eyes_in_names(names: FileNames, identities: Mapping[str, Identity]) -> dict[str, str]:
    found = {source: eye_in(stem(source.rpartition("/")[2])) for source in names.sources}
    # An R in every name is part of something else.
    found = found if {"L", "R"} <= set(found.values()) else {}
    found |= {source: identity.eye for source, identity in identities.items() if identity.eye in ("L", "R")}
    return {source: eye for source, eye in found.items() if eye}


def _graded_eye(layout: Layout, cells: list[str], place: str, typed: str) -> str:
    """Return the eye that alone has a grade in this photograph's row, or "" where the two grades agree."""
    assert layout.label
    grades = {eye: whole(layout.label.cell(cells, eye)) for eye in "LR"}
    graded = [eye for eye, grade in grades.items() if not says_nothing(grade)]
    if len(graded) == 1 and len(layout.images) == 1:
        return graded[0]
    if graded and grades["L"] != grades["R"]:
        raise _which_eye(place, typed)
    return ""


def _which_eye(place: str, name: str) -> PrepError:
    cause = (
        f"The labels in {place} depend on the eye, and nothing says which eye {name} shows. Give the sheet a "
        "row for each photograph, with L or R in a column 'eye', or say where the file names have it:"
    )
    return PrepError(Question(cause, "name_pattern", '--name-pattern "{patient}_{eye}".', "{patient}_{eye}"))
