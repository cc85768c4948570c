"""Giving each photograph its label and its patient, from a sheet or from its folder and name."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from site_data_prep import messidor
from site_data_prep.columns import Columns, Layout, find_layout, plain
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.file_names import FileNames, Found
from site_data_prep.sheets import read_sheets

Folders = Literal["labels", "patients", "ignore"]
GRADES = {"icdr": ("0", "1", "2", "3", "4"), "messidor": ("0", "1", "2", "3")}

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_NAME_AND_EYE = re.compile(r"(.*\d)[_ -](left|right|l|r|od|os)\.\w+", re.IGNORECASE)
_SPLIT_FOLDER = re.compile(
    r"([a-z]\. )?(train|test|val|valid|validation)(ing)?([ _](set|images))?", re.IGNORECASE
)
_FFHQ_FOLDER = re.compile(r"\d\d000")
_MOST_CLASS_FOLDERS = 20


@dataclass(slots=True)
class Entry:
    """A photograph and what is known about it. An empty label or patient is unknown."""

    source: str
    label: str = ""
    patient: str = ""
    others: dict[str, str] = field(default_factory=dict)


@dataclass
class Labelling:
    entries: list[Entry] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    grading_scale: str | None = None
    # What was assumed, for the person who ran the command.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Row:
    place: str
    typed: str
    loosely: bool
    entry: Entry


def label_photographs(
    sources: list[str], root: str, sheets: list[Path], columns: Columns, folders: Folders | None
) -> Labelling:
    """Every source, and every row of the sheets, becomes an entry or an exclusion."""
    result = Labelling()
    has_labels = False
    if sheets:
        names = FileNames(sources, root)
        layouts = [find_layout(read_sheets(path), names, columns) for path in sheets]
        _join(layouts, sources, names, result)
        has_labels = any(layout.label is not None for layout in layouts)
        if all(messidor.has_its_columns(layout.headings) for layout in layouts):
            _correct_messidor(layouts, result)
    else:
        result.entries = [Entry(source) for source in sources]
    if folders == "labels" and has_labels:
        raise PrepError(
            "Both the sheet and the folders give labels. Leave out --folders, or add --label-column ''."
        )
    if folders == "patients" or (not has_labels and folders != "ignore"):
        _read_folders(result, folders)
    _unify_spelling(result.entries)
    return result


def _join(layouts: list[Layout], sources: list[str], names: FileNames, result: Labelling) -> None:
    claims: dict[str, list[_Row]] = defaultdict(list)
    ambiguous: dict[str, str] = {}
    for layout in layouts:
        others = _other_columns(layout)
        for number, cells in layout.rows():
            place, typed = f"row {number} of {layout.sheet.path.name}", cells[layout.image]
            found = _in_the_sheets_part(names.find(typed), layout.sheet.path)
            if len(found.sources) == 1:
                label, patient = (
                    "" if at is None else _whole(cells[at]) for at in (layout.label, layout.patient)
                )
                entry = Entry(
                    found.sources[0], label, patient, {name: cells[at] for at, name in others.items()}
                )
                claims[entry.source].append(_Row(place, typed, found.loosely, entry))
            elif found.sources:
                reason = (
                    f"The name in {place} fits {len(found.sources)} photographs, such as "
                    f"{' and '.join(found.sources[:2])}. Add the folder or the extension to it in the sheet."
                )
                result.exclusions.append(Exclusion(f"{typed} ({place})", Category.AMBIGUOUS_NAME, reason))
                ambiguous |= dict.fromkeys(found.sources, reason)
            else:
                result.exclusions.append(_no_photograph(typed, place))
    if not claims:
        raise PrepError(
            f"No row of {layouts[0].sheet.path} could be matched to a photograph, such as {sources[0]}. "
            f"The first row, '{result.exclusions[0].source}': {result.exclusions[0].reason} "
            "Check the folder, or name the column of file names with --image-column."
        )
    for source in sources:
        if source in claims:
            _settle(claims[source], result)
        elif source in ambiguous:
            result.exclusions.append(Exclusion(source, Category.AMBIGUOUS_NAME, ambiguous[source]))
        else:
            reason = "No row of the sheet names this photograph. Add a row, or check the spelling."
            result.exclusions.append(Exclusion(source, Category.NOT_IN_SHEET, reason))


def _no_photograph(typed: str, place: str) -> Exclusion:
    reason = (
        f"No photograph in the folder has the name in {place}."
        if typed
        else f"There is no file name in {place}."
    )
    return Exclusion(typed or f"({place})", Category.NO_PHOTOGRAPH, reason)


def _in_the_sheets_part(found: Found, sheet: Path) -> Found:
    """IDRiD has the same names in its training and testing folders; a sheet's name tells which it means."""
    parts = [part for part in ("train", "test") if part in sheet.stem.casefold()]
    if len(found.sources) < 2 or len(parts) != 1:
        return found
    fitting = [source for source in found.sources if parts[0] in source.rpartition("/")[0].casefold()]
    return Found(fitting, found.loosely) if len(fitting) == 1 else found


def _other_columns(layout: Layout) -> dict[int, str]:
    """A distinct name for each remaining column that has a heading or holds anything."""
    names: dict[int, str] = {}
    body = layout.sheet.rows[layout.header + 1 :]
    for index, heading in enumerate(layout.headings):
        if index in (layout.image, layout.label, layout.patient):
            continue
        if heading and heading not in names.values():
            names[index] = heading
        elif heading or any(row[index] for row in body if index < len(row)):
            names[index] = f"{heading} (column {index + 1})".strip()
    return names


def _settle(rows: list[_Row], result: Labelling) -> None:
    """Decide on a photograph that one row or more name."""
    if not all(row.loosely for row in rows):
        result.exclusions += [_no_photograph(row.typed, row.place) for row in rows if row.loosely]
        rows = [row for row in rows if not row.loosely]
    first, entry = rows[0], rows[0].entry
    if len({(row.entry.label.casefold(), row.entry.patient.casefold()) for row in rows}) > 1:
        category = Category.CONFLICTING_ROWS
        reason = (
            f"The sheet gives this photograph different labels or patients, in "
            f"{' and '.join(row.place for row in rows[:5])}. Keep the right row only."
        )
        result.exclusions.append(Exclusion(entry.source, category, reason))
    else:
        category, reason = Category.REPEATED_ROW, f"This row repeats {first.place}."
        if any(
            plain(name) == "adjudicatedgradable" and _whole(cell) == "0"
            for name, cell in entry.others.items()
        ):
            ungradable = f"The graders marked it as ungradable, in {first.place}."
            result.exclusions.append(Exclusion(entry.source, Category.UNGRADABLE, ungradable))
        else:
            result.entries.append(entry)
    result.exclusions += [Exclusion(f"{row.typed} ({row.place})", category, reason) for row in rows[1:]]


def _whole(cell: str) -> str:
    """2.0 is 2. Leading zeros stay."""
    number = _WHOLE_NUMBER.fullmatch(cell)
    return number[1] if number else cell


def _correct_messidor(layouts: list[Layout], result: Labelling) -> None:
    if any(
        layout.label is None or plain(layout.headings[layout.label]) != "retinopathygrade"
        for layout in layouts
    ):
        return
    result.grading_scale = "messidor"
    for entry in result.entries:
        right = messidor.corrected_grade(entry.source, entry.label)
        if right != entry.label:
            result.notes.append(
                f"MESSIDOR's errata change {entry.source} from grade {entry.label} to {right}."
            )
            entry.label = right


def _read_folders(result: Labelling, meaning: Folders | None) -> None:
    """The first level of folders in which the photographs differ gives their labels or patients."""
    paths = [
        [folder for folder in entry.source.split("/")[:-1] if not _SPLIT_FOLDER.fullmatch(folder)]
        for entry in result.entries
    ]
    depth = max(map(len, paths), default=0)
    levels = ([path[level].strip() if level < len(path) else "" for path in paths] for level in range(depth))
    names = next((level for level in levels if len(set(level)) > 1), None)
    if names is None and meaning:
        names = [path[-1] if path else "" for path in paths]
    distinct = set(names or ()) - {""}
    if names is None or (not meaning and (len(distinct) < 2 or all(map(_FFHQ_FOLDER.fullmatch, distinct)))):
        return
    if not meaning and len(distinct) > _MOST_CLASS_FOLDERS:
        raise PrepError(
            f"The photographs lie in {len(distinct)} folders, such as '{min(distinct)}': too many to take for "
            "classes. Say what the folders are with --folders labels, --folders patients or --folders ignore."
        )
    for entry, name in zip(result.entries, names, strict=True):
        if meaning == "patients":
            entry.patient = entry.patient or name
        else:
            entry.label = name
    if not meaning:
        result.notes.append("The folders' names were taken as labels. If they are not, use --folders.")


def _unify_spelling(entries: list[Entry]) -> None:
    """TED and ted are one label, and P01 and p01 one patient. The commonest spelling stays."""
    for attribute in ("label", "patient"):
        spellings: dict[str, str] = {}
        for text, _ in Counter(getattr(entry, attribute) for entry in entries).most_common():
            spellings.setdefault(" ".join(text.casefold().split()), text)
        for entry in entries:
            setattr(entry, attribute, spellings[" ".join(getattr(entry, attribute).casefold().split())])


def patient_in_name(source: str) -> str:
    """Kaggle's 10_left.jpeg and 10_right.jpeg are the eyes of patient 10."""
    match = _NAME_AND_EYE.fullmatch(source.rpartition("/")[2])
    return match[1] if match else ""


def apply_grading_scale(result: Labelling, stated: str | None, fundus: bool) -> None:
    """Record the scale, and exclude labels that are not on it. `stated` may be "none"."""
    if stated is not None and stated not in (*GRADES, "none"):
        raise PrepError(f"There is no grading scale '{stated}'. The scales are: {', '.join(GRADES)}, none.")
    labels = [entry.label for entry in result.entries if entry.label]
    if stated:
        result.grading_scale = None if stated == "none" else stated
    elif fundus and result.grading_scale is None:
        numbers = [label for label in labels if label.isdecimal()]
        grades = [number for number in numbers if _grade(number) in GRADES["icdr"]]
        # A few slips of the hand, or notes such as "ungradable", do not make the grades something else.
        if len(grades) > len(labels) / 2 and len(numbers) - len(grades) <= max(1, len(numbers) / 50):
            result.grading_scale = "icdr"
    if result.grading_scale is None:
        return
    scale, kept = GRADES[result.grading_scale], []
    for entry in result.entries:
        entry.label = _grade(entry.label)
        if entry.label in ("", *scale):
            kept.append(entry)
            continue
        reason = (
            f"The label '{entry.label}' is not a grade from {scale[0]} to {scale[-1]}. Correct it, or use "
            "--grading-scale none if the labels are not grades."
        )
        result.exclusions.append(Exclusion(entry.source, Category.INVALID_GRADE, reason))
    result.entries = kept


def _grade(label: str) -> str:
    return (label.lstrip("0") or "0") if label.isdecimal() else label
