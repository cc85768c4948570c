"""Which of a sheet's columns hold the file name, the label, the patient and the eye."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from site_data_prep.errors import PrepError
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import as_eye, eye_in, names_an_eye, without_eye
from site_data_prep.sheets.file_names import FileNames
from site_data_prep.sheets.header import Table, find_table, listed, widest_row
from site_data_prep.sheets.reading import Sheet

# Matched against a heading in lower case, with all but letters and digits taken out.
_USUAL = {
    "image": re.compile(r"(image|img|photo|photograph|picture|file|imagefile)(name|id|path)?|idcode|path"),
    "label": re.compile(
        r"(adjudicated)?(dr|retinopathy|icdr)?(label|grade|level|diagnosis|class)|dr|icdr|target|category"
    ),
    "patient": re.compile(
        r"(id)?(patient(en)?|pa[cz]iente|subject|participant|person|pat|pt|u?subj)"
        r"(id|identifier|no|nr|num|number|nummer|code|ref)?|pid|mrn|uhid|(hosp(ital)?|medicalrecord|chart)(no|number)"
    ),
    # These number the patients in some sheets, and the rows or visits in others.
    "record": re.compile(r"(record|study|case|trial)(id|no|nr|number|code)|id"),
    "date": re.compile(
        r"(dateof)?(visit|exam(ination)?|photo(graph)?|image|imaging|acquisition|capture|study|screening"
        r"|appointment|clinic)date(time)?|dateof(visit|exam(ination)?|photo(graph)?|screening|appointment)"
        r"|date(time|taken)?|(visit|exam)?year|(untersuchungs|aufnahme)?datum|fecha"
    ),
    "visit": re.compile(
        r"(visit|timepoint|followup|session|encounter)(name|id|no|nr|number)?|(redcap)?event(name)?"
    ),
    "eye": re.compile(r"eye|(eye)?side|(image|eye)?laterality|lr|rl|odos|leftright"),
}
# Dates and sides that are not those of the photograph.
_ANOTHER_DATE = re.compile(
    r"birth|dob|d\.o\.b|born|geb|naci|naiss|grad|diagnos|onset|since|creat|updat|modif|export|report|review|next"
    r"|last|previous|due|consent|enrol|regist|surg|laser|inject|treat|refer|death",
    re.IGNORECASE,
)
_ANOTHER_SIDE = re.compile(r"hand|domin|only|single|remaining|fellow|other|wors|better|best", re.IGNORECASE)
_IS_DATE = re.compile(r"\d{1,4}[-./ ](\d\d?|[^\W\d_]{3,9})[-./ ]\d{2,4}([T ][\d:.+Z]+)?")
_BINARY = {"0": 0, "0.0": 0, "false": 0, "": 0, "1": 1, "1.0": 1, "true": 1, "x": 1}
_IDENTIFYING = re.compile(
    r"(patients?|pt)?((first|last|full|given|family|middle|sur|fore)?names?|initials|dob|dateofbirth"
    r"|birth(date|day)|(home|street|email)?address|post(al)?code|zip(code)?|email"
    r"|((tele)?phone|mobile)(no|number)?|ssn|(nhs|socialsecurity|insurance|passport)(no|number)|nationalid)"
)


@dataclass(frozen=True)
class Columns:
    """Headings that the user named. None means the usual names; "" means that there is no such column."""

    image: str | tuple[str, ...] | None = None
    label: str | None = None
    patient: str | None = None
    worksheet: str | None = None
    visit: str | None = None
    eye: str | None = None

    @property
    def images(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.image] if isinstance(self.image, str) else self.image or ()))


@dataclass(frozen=True)
class Column:
    """A column of the sheet, or a pair with one for each eye, such as `OD grade` and `OS grade`."""

    heading: str
    left: int
    right: int

    @property
    def paired(self) -> bool:
        return self.left != self.right

    def cell(self, row: list[str], eye: str = "") -> str:
        """Return the row's cell for this eye. With no eye, a pair gives only what holds for both."""
        left, right = row[self.left], row[self.right]
        return right if eye == "R" else left if eye == "L" or left == right else ""


@dataclass(frozen=True)
class OneHot(Column):
    """Adjacent columns of 0 and 1, one for each class. A row's label is the heading above its 1."""

    classes: tuple[str, ...]

    def cell(self, row: list[str], eye: str = "") -> str:
        marked = (name for at, name in enumerate(self.classes, self.left) if _BINARY.get(row[at].casefold()))
        return next(marked, "")

    def holds(self, column: Column) -> bool:
        return self.left <= column.left < self.left + len(self.classes)


@dataclass(frozen=True)
class Layout:
    table: Table
    # Empty if the rows name patients, and no photographs.
    images: list[Column]
    label: Column | None
    patient: Column | None
    eye: Column | None
    # Under distinct headings.
    others: list[Column]
    # The headings of names, dates of birth and the like, which are not among `others`.
    identifying: list[str]
    # The columns that say when a row's photographs were taken. None if the user said that it does not matter.
    visit: list[Column] | None
    # The one-hot columns that the label is, or is one of.
    one_hot: OneHot | None

    @property
    def label_heading(self) -> str:
        """The heading as the sheet has it. Columns headed `OS` and `OD` do not say what they grade."""
        if self.label is None:
            return ""
        left, right = (self.table.headings[at] for at in (self.label.left, self.label.right))
        return f"{left} / {right}" if self.label.paired and not without_eye(left) else self.label.heading


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_layout(sheets: list[Sheet], names: FileNames, named: Columns, by_patient: bool = False) -> Layout:
    """`by_patient` says that the photographs' patients are known, so that a row need not name a file."""
    table = find_table(
        sheets,
        names,
        named.worksheet,
        lambda cell: any(_fits(cell, "image", wanted) for wanted in named.images or [None]),
        lambda cell: _fits(cell, "patient", named.patient) or _fits(cell, "record", None),
    )
    if table is None:
        raise _no_images(sheets[0].path, widest_row(sheets[0]), named)
    singles = [Column(heading, at, at) for at, heading in enumerate(table.headings)]
    columns = _pair_eyes(singles, table, names)
    search = _Search(table, columns)

    patient = search.only("patient", search.headed("patient", named.patient), named.patient)
    images = [search.only("image", search.headed("image", wanted), wanted) for wanted in named.images]
    images = images or [search.only("image", search.naming_photographs(names, named))]
    found = list(dict.fromkeys(filter(None, images)))
    row_is_patient = len(found) != 1 or found[0].paired
    visit = search.visit_columns(named.visit)
    if patient is None and named.patient is None:
        patient = search.record_of_patients(found, dated=bool(visit))
    if not found and not (patient and by_patient):
        raise _no_images(table.path, table.headings, named)

    labels = [column for column in search.headed("label", named.label) if column not in found]
    # Beside a column for each eye may stand one for the patient.
    labels = [column for column in labels if column.paired == row_is_patient] or labels
    eye = search.eye_column(named.eye, taken=[*found, *labels, patient])
    rest = [column for column in columns if column.heading and column not in (*found, patient, eye)]
    if not table.has_header and named.label is None and len(rest) == 1:
        labels = rest
    one_hot = _one_hot([column for column in rest if not column.paired], table)
    if (
        one_hot
        and named.label is None
        and all(map(one_hot.holds, labels))
        and (not labels or len(one_hot.classes) > 2)
    ):
        labels = [one_hot]
    label = search.only("label", labels, named.label)
    one_hot = one_hot if one_hot and label and one_hot.holds(label) else None
    identifying = [
        column for column in rest if column != label and _IDENTIFYING.fullmatch(plain(column.heading))
    ]
    if label is None and named.label is None and (candidates := [c for c in rest if c not in identifying]):
        raise search.missing("label", None, candidates)

    unfolded = any(column and column.paired for column in (*found, label))
    taken = (*found, label, patient, *identifying)
    others = _distinct(
        [column for column in (columns if unfolded else singles) if column not in taken], table
    )
    left_out = [column.heading for column in identifying]
    return Layout(table, found, label, patient, eye, others, left_out, visit, one_hot)


def _one_hot(columns: list[Column], table: Table) -> OneHot | None:
    """Return the longest run of adjacent columns in which no row has two 1s, and most rows have one."""
    ones: dict[int, set[int]] = {}
    for column in columns:
        if all(row[column.left].casefold() in _BINARY for _, row in table.rows):
            ones[column.left] = {n for n, row in table.rows if _BINARY[row[column.left].casefold()]}
    best = range(0)
    for start in ones:
        end, marked = start, set[int]()
        while end in ones and marked.isdisjoint(ones[end]):
            marked |= ones[end]
            end += 1
        used = sum(bool(ones[at]) for at in range(start, end))
        if used >= 2 and len(marked) >= 0.9 * len(table.rows) and end - start > len(best):
            best = range(start, end)
    classes = tuple(table.headings[at] for at in best)
    return OneHot(" / ".join(classes), best.start, best.start, classes) if classes else None


def _fits(heading: str, role: str, named: str | None) -> bool:
    if named is None:
        return bool(_USUAL[role].fullmatch(plain(heading)))
    return "" != plain(heading) == plain(named)


def _pair_eyes(singles: list[Column], table: Table, names: FileNames) -> list[Column]:
    """Two headings that differ in the eye alone become one column, under what they have in common."""
    alike = defaultdict(list)
    for column in singles:
        if eye := eye_in(column.heading):
            alike[plain(without_eye(column.heading))].append((eye, column.left))
    columns = dict(enumerate(singles))
    for (_, left), (_, right) in (sorted(c) for c in alike.values() if sorted(e for e, _ in c) == ["L", "R"]):
        cells = [row[at] for _, row in table.rows[:200] for at in (left, right) if row[at]]
        files = {source for cell in cells if not cell.isdecimal() for source in names.find(cell).sources}
        heading = without_eye(table.headings[left]) or ("image" if files else "grade")
        columns[min(left, right)] = Column(heading, left, right)
        del columns[max(left, right)]
    return list(columns.values())


@dataclass(frozen=True)
class _Search:
    table: Table
    columns: list[Column]

    def headed(self, role: str, named: str | None) -> list[Column]:
        """Return the columns headed `named`, or else as is usual for `role`. One eye's names the pair."""
        if named is None:
            return [column for column in self.columns if _fits(column.heading, role, None)]
        spellings = {
            c: (c.heading, *(self.table.headings[at] for at in (c.left, c.right))) for c in self.columns
        }
        exact = [column for column, each in spellings.items() if named.strip() and named.strip() in each]
        return exact or [c for c, each in spellings.items() if any(_fits(one, role, named) for one in each)]

    def visit_columns(self, named: str | None) -> list[Column] | None:
        """Return the columns of a visit's date and name. None if the user said that there are none."""
        if named is None:
            dates = self.headed("date", None) or [
                column
                for column in self.columns
                if not _ANOTHER_DATE.search(column.heading)
                and self._holds(column, lambda cell: bool(_IS_DATE.fullmatch(cell)))
            ]
            return [*dates[:1], *self.headed("visit", None)[:1]]
        column = self.only("visit", self.headed("visit", named), named)
        return [column] if column else None

    def eye_column(self, named: str | None, taken: list[Column | None]) -> Column | None:
        """Return the column with a usual heading for the eye, or else the one that holds only eyes."""
        if named is not None or self.headed("eye", None):
            return self.only("eye", self.headed("eye", named)[:1], named)
        candidates = [
            column
            for column in self.columns
            if column not in taken
            and not _ANOTHER_SIDE.search(column.heading)
            and self._holds(column, lambda cell: as_eye(cell) in ("L", "R", ""))
            and (names_an_eye(column.heading) or {"L", "R"} <= set(map(as_eye, self._cells(column))))
        ]
        return self.only("eye", candidates)

    def _cells(self, column: Column) -> list[str]:
        return (
            [] if column.paired else [cell for _, row in self.table.rows[:500] if (cell := row[column.left])]
        )

    def _holds(self, column: Column, fits: Callable[[str], bool]) -> bool:
        """Return whether nine in ten of the column's filled cells are of one kind."""
        cells = self._cells(column)
        return bool(cells) and sum(map(fits, cells)) >= 0.9 * len(cells)

    def record_of_patients(self, images: list[Column], dated: bool) -> Column | None:
        """Return a column such as `record_id`, if it numbers patients and not just rows or visits."""
        records = [column for column in self.headed("record", None) if column not in images]
        if not images:
            # The photographs' own ids must match it.
            return next(iter(records), None)
        row_is_patient = len(images) > 1 or images[0].paired
        for column in records:
            # A row that was pasted twice repeats its file too.
            rows = {
                (row[column.left], row[images[0].left], row[images[0].right]) for _, row in self.table.rows
            }
            ids = [id_ for id_, *_ in rows if id_]
            # A study or trial may also have one number for all of its rows.
            if 1 < len(set(ids)) < len(ids) or (row_is_patient and not dated and len(set(ids)) == len(ids)):
                return column
        return None

    def naming_photographs(self, names: FileNames, named: Columns) -> list[Column]:
        """Return the columns that name the most photographs. Those with a usual heading are preferred."""
        candidates = self.headed("image", None)
        if len(candidates) == 1:
            return candidates
        taken = self.headed("label", named.label)
        sample = self.table.rows[:: len(self.table.rows) // 2000 + 1]
        found = {
            column: [names.find(column.cell(row, eye)).sources for _, row in sample for eye in "LR"]
            for column in candidates or self.columns
            if column not in taken
        }
        counts = {column: len({sources[0] for sources in each if sources}) for column, each in found.items()}
        best = [column for column, count in counts.items() if count > max(counts.values()) / 2]
        # A column of names beside a column of paths to the same files is no ambiguity.
        return best[:1] if all(found[column] == found[best[0]] for column in best) else best

    def only(self, role: str, candidates: list[Column], named: str | None = None) -> Column | None:
        if len(candidates) > 1:
            each = (
                " If a row has several photographs, give --image-column for each." if role == "image" else ""
            )
            cause = f"Several columns of {self.table.path} could be the {role}: {self._listed(candidates)}."
            typed = f"Name one with --{role}-column, or rename the others.{each}"
            chosen = "Choose one, or each that a row has." if role == "image" else "Choose one."
            raise PrepError(Question(cause, f"{role}_column", typed, chosen, self.table.headings))
        if named and not candidates:
            raise self.missing(role, named, self.columns)
        return candidates[0] if candidates else None

    def missing(self, role: str, wanted: str | None, candidates: list[Column]) -> PrepError:
        problem = f"has no column '{wanted}'" if wanted else f"has no column with a usual name for the {role}"
        typed = f"The candidates are: {self._listed(candidates)}. Name one with --{role}-column."
        chosen = "Choose the column."
        if role != "image":
            typed += f" If there is none, use --{role}-column ''."
            chosen = "Choose the column, or that there is none."
        cause = f"{self.table.path} {problem}."
        return PrepError(Question(cause, f"{role}_column", typed, chosen, self.table.headings))

    def _listed(self, columns: list[Column]) -> str:
        return listed([self.table.headings[column.left] for column in columns])


def _no_images(path: object, headings: list[str], named: Columns) -> PrepError:
    wanted = f"is headed '{named.images[0]}'" if named.images else "names the photographs in the folder"
    typed = (
        f"Its columns seem to be: {listed(headings)}. "
        "Check the folder, or name the column of file names with --image-column. If the rows name patients, "
        "head their column 'patient' or name it with --patient-column, and say whose each photograph is with "
        "--name-pattern or --folders patients."
    )
    chosen = (
        "Check the folder, or choose the column of file names. If the rows name patients, choose their "
        "column, and say how the file names or the subfolders tell whose each photograph is."
    )
    return PrepError(Question(f"No column of {path} {wanted}.", "image_column", typed, chosen, headings))


def _distinct(columns: list[Column], table: Table) -> list[Column]:
    """A distinct heading for each column that has one or holds anything."""
    named: dict[str, Column] = {}
    for column in columns:
        heading = column.heading
        if heading in named or (not heading and any(row[column.left] for _, row in table.rows)):
            heading = f"{heading} (column {column.left + 1})".strip()
        if heading:
            named[heading] = replace(column, heading=heading)
    return list(named.values())
