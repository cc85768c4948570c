"""Finding a sheet's header, and which of its columns hold the file name, the label and the patient."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from site_data_prep.errors import PrepError
from site_data_prep.sheets.file_names import FileNames
from site_data_prep.sheets.sheet import Sheet

# Matched against a heading in lower case, with all but letters and digits taken out.
_USUAL = {
    "image": re.compile(r"(image|img|photo|photograph|picture|file|imagefile)(name|id|path)?|idcode|path"),
    "label": re.compile(
        r"(adjudicated)?(dr|retinopathy|icdr)?(label|grade|level|diagnosis|class)|dr|icdr|target|category"
    ),
    "patient": re.compile(
        r"(patient|subject|participant)(id|no|nr|num|number|code|ref)?|pid|patid|mrn|hospital(no|number)"
    ),
}
_EYE = re.compile(r"eye|side|laterality")
_HEADER_WITHIN = 100


@dataclass(frozen=True)
class Columns:
    """Headings that the user named. None means the usual names; "" means that there is no such column."""

    image: str | None = None
    label: str | None = None
    patient: str | None = None
    worksheet: str | None = None


@dataclass(frozen=True)
class Layout:
    """Where things are in a sheet, counted from 0."""

    sheet: Sheet
    header: int
    headings: list[str]
    image: int
    label: int | None
    patient: int | None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its number as a spreadsheet shows it and a cell a heading."""
        for number, row in enumerate(self.sheet.rows[self.header + 1 :], self.header + 2):
            if any(row):
                yield number, row + [""] * (len(self.headings) - len(row))


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_layout(sheets: list[Sheet], names: FileNames, named: Columns) -> Layout:
    """The layout of the one worksheet, among those of a file, that lists the photographs."""
    path = sheets[0].path
    if named.worksheet is not None:
        tabs = [sheet.tab for sheet in sheets]
        sheets = [sheet for sheet in sheets if sheet.tab.strip().casefold() == named.worksheet.casefold()]
        if not sheets:
            raise PrepError(f"{path} has no worksheet '{named.worksheet}'. It has: {_listed(tabs)}.")
    headers = [
        (sheet, header) for sheet in sheets if (header := _find_header(sheet, names, named)) is not None
    ]
    if len(headers) > 1:
        raise PrepError(
            f"Several worksheets of {path} list photographs: {_listed([s.tab for s, _ in headers])}. "
            "Name one with --worksheet."
        )
    if not headers:
        first = max(sheets[0].rows[:_HEADER_WITHIN], key=lambda row: sum(map(bool, row)))
        wanted = f"is headed '{named.image}'" if named.image else "names the photographs in the folder"
        raise PrepError(
            f"No column of {path} {wanted}. Its columns seem to be: {_listed(first)}. "
            "Check the folder, or name the column of file names with --image-column."
        )
    return _layout(*headers[0], names, named)


def _find_header(sheet: Sheet, names: FileNames, named: Columns) -> int | None:
    top = sheet.rows[:_HEADER_WITHIN]
    fits = [number for number, row in enumerate(top) if _headed(row, "image", named.image)]
    if fits:
        # A title such as "Photograph" has fewer cells than the header below it.
        return max(fits, key=lambda number: sum(map(bool, top[number])))
    if named.image:
        return None
    listing = [number for number, row in enumerate(top) if any(names.find(cell).sources for cell in row)]
    if not listing:
        return None
    above = [number for number in range(listing[0]) if any(top[number])]
    if not above:
        raise PrepError(f"{sheet.path} has no header. Add a first row that names the columns: image, label.")
    return max(above, key=lambda number: sum(map(bool, top[number])))


def _headed(headings: list[str], role: str, named: str | None) -> list[int]:
    if named is None:
        return [index for index, heading in enumerate(headings) if _USUAL[role].fullmatch(plain(heading))]
    exact = [index for index, heading in enumerate(headings) if heading and heading == named.strip()]
    return exact or [index for index, heading in enumerate(headings) if "" != plain(heading) == plain(named)]


def _layout(sheet: Sheet, header: int, names: FileNames, named: Columns) -> Layout:
    body = sheet.rows[header + 1 :]
    if not any(any(row) for row in body):
        raise PrepError(f"The sheet {sheet.path} has a header and no rows.")
    headings = sheet.rows[header] + [""] * (max(map(len, body)) - len(sheet.rows[header]))

    def only(role: str, candidates: list[int]) -> int | None:
        if len(candidates) > 1:
            raise PrepError(
                f"Several columns of {sheet.path} could be the {role}: "
                f"{_listed([headings[index] for index in candidates])}. "
                f"Name one with --{role}-column, or rename the others."
            )
        return candidates[0] if candidates else None

    def missing(role: str, wanted: str | None, candidates: list[str]) -> PrepError:
        problem = f"has no column '{wanted}'" if wanted else f"has no column with a usual name for the {role}"
        return PrepError(
            f"{sheet.path} {problem}. The candidates are: {_listed(candidates)}. "
            f"Name one with --{role}-column."
            + ("" if role == "image" else f" If there is none, use --{role}-column ''.")
        )

    image = only("image", _image_columns(headings, body, names, named))
    if image is None:
        raise missing("image", named.image, headings)
    patient = only("patient", _headed(headings, "patient", named.patient))
    if patient is None and named.patient:
        raise missing("patient", named.patient, headings)
    label = only("label", [index for index in _headed(headings, "label", named.label) if index != image])
    others = [
        heading
        for index, heading in enumerate(headings)
        if heading and index not in (image, patient) and not _EYE.fullmatch(plain(heading))
    ]
    if label is None and (named.label or (others and named.label is None)):
        raise missing("label", named.label, others or headings)
    return Layout(sheet, header, headings, image, label, patient)


def _image_columns(headings: list[str], body: list[list[str]], names: FileNames, named: Columns) -> list[int]:
    """Of the columns with a fitting heading, or else of all, those that name the most photographs."""
    candidates = _headed(headings, "image", named.image)
    if len(candidates) == 1 or named.image:
        return candidates
    taken = _headed(headings, "label", named.label)
    sample = body[:: len(body) // 2000 + 1]
    found = {
        index: [names.find(row[index]).sources if index < len(row) else [] for row in sample]
        for index in candidates or range(len(headings))
        if index not in taken
    }
    counts = {index: len({sources[0] for sources in column if sources}) for index, column in found.items()}
    best = [index for index, count in counts.items() if count > max(counts.values()) / 2]
    # A column of names beside a column of paths to the same files is no ambiguity.
    return best[:1] if all(found[index] == found[best[0]] for index in best) else best


def _listed(headings: list[str]) -> str:
    return ", ".join([f"'{heading[:60]}'" for heading in headings if heading][:40])
