"""Which of a sheet's columns hold the file name, the label, the patient and the eye."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from site_data_prep.errors import PrepError
from site_data_prep.sheets.eyes import eye_in, without_eye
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
        r"(patient|subject|participant)(id|no|nr|num|number|code|ref)?|pid|patid|mrn|hospital(no|number)"
    ),
    "eye": re.compile(r"eye|(eye)?side|(image|eye)?laterality|lr|rl|odos|leftright"),
}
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
        """With no eye, a pair gives only what holds for both."""
        left, right = row[self.left], row[self.right]
        return right if eye == "R" else left if eye == "L" or left == right else ""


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


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_layout(sheets: list[Sheet], names: FileNames, named: Columns, by_patient: bool = False) -> Layout:
    """`by_patient` says that the photographs' patients are known, so that a row need not name a file."""
    table = find_table(
        sheets,
        names,
        named.worksheet,
        lambda cell: any(_fits(cell, "image", wanted) for wanted in named.images or [None]),
        lambda cell: _fits(cell, "patient", named.patient) or plain(cell) == "id",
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
    if patient is None and named.patient is None and row_is_patient:
        patient = next((column for column in columns if plain(column.heading) == "id"), None)
    if not found and not (patient and by_patient):
        raise _no_images(table.path, table.headings, named)

    labels = [column for column in search.headed("label", named.label) if column not in found]
    # Beside a column for each eye may stand one for the patient.
    labels = [column for column in labels if column.paired == row_is_patient] or labels
    eye = next(iter(search.headed("eye", None)), None)
    rest = [column for column in columns if column.heading and column not in (*found, patient, eye)]
    if not table.has_header and named.label is None and len(rest) == 1:
        labels = rest
    label = search.only("label", labels, named.label)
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
    return Layout(table, found, label, patient, eye, others, [column.heading for column in identifying])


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
        """To name one eye's column is to name the pair."""
        if named is None:
            return [column for column in self.columns if _fits(column.heading, role, None)]
        spellings = {
            c: (c.heading, *(self.table.headings[at] for at in (c.left, c.right))) for c in self.columns
        }
        exact = [column for column, each in spellings.items() if named.strip() and named.strip() in each]
        return exact or [c for c, each in spellings.items() if any(_fits(one, role, named) for one in each)]

    def naming_photographs(self, names: FileNames, named: Columns) -> list[Column]:
        """Of the columns with a usual heading, or else of all, those that name the most photographs."""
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
            each = " If a row has several photographs, give --image-column for each." * (role == "image")
            raise PrepError(
                f"Several columns of {self.table.path} could be the {role}: {self._listed(candidates)}. "
                f"Name one with --{role}-column, or rename the others.{each}"
            )
        if named and not candidates:
            raise self.missing(role, named, self.columns)
        return candidates[0] if candidates else None

    def missing(self, role: str, wanted: str | None, candidates: list[Column]) -> PrepError:
        problem = f"has no column '{wanted}'" if wanted else f"has no column with a usual name for the {role}"
        return PrepError(
            f"{self.table.path} {problem}. The candidates are: {self._listed(candidates)}. "
            f"Name one with --{role}-column."
            + ("" if role == "image" else f" If there is none, use --{role}-column ''.")
        )

    def _listed(self, columns: list[Column]) -> str:
        return listed([self.table.headings[column.left] for column in columns])


def _no_images(path: object, headings: list[str], named: Columns) -> PrepError:
    wanted = f"is headed '{named.images[0]}'" if named.images else "names the photographs in the folder"
    return PrepError(
        f"No column of {path} {wanted}. Its columns seem to be: {listed(headings)}. "
        "Check the folder, or name the column of file names with --image-column. If the rows name patients, "
        "say whose each photograph is with --name-pattern or --folders patients."
    )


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
