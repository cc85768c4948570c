"""Joining the sheets' rows to the photographs that they name."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.labels.entries import Entry, Labelling
from site_data_prep.labels.meaning import whole
from site_data_prep.sheets.columns import Layout, plain
from site_data_prep.sheets.file_names import FileNames, Found

_NO_ID = {"unknown", "n/a", "#n/a", "-", "?"}


@dataclass(frozen=True, slots=True)
class _Row:
    place: str
    typed: str
    loosely: bool
    entry: Entry


def join_rows(layouts: list[Layout], sources: list[str], names: FileNames, result: Labelling) -> None:
    claims: dict[str, list[_Row]] = defaultdict(list)
    ambiguous: dict[str, str] = {}
    for layout in layouts:
        others = _other_columns(layout)
        for number, cells in layout.rows():
            place, typed = f"row {number} of {layout.sheet.path.name}", cells[layout.image]
            found = _in_the_sheets_part(names.find(typed), layout.sheet.path)
            if len(found.sources) == 1:
                label = "" if layout.label is None else whole(cells[layout.label])
                patient = "" if layout.patient is None else _patient_id(cells[layout.patient])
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
            plain(name) == "adjudicatedgradable" and whole(cell) == "0" for name, cell in entry.others.items()
        ):
            ungradable = f"The graders marked it as ungradable, in {first.place}."
            result.exclusions.append(Exclusion(entry.source, Category.UNGRADABLE, ungradable))
        else:
            result.entries.append(entry)
    result.exclusions += [Exclusion(f"{row.typed} ({row.place})", category, reason) for row in rows[1:]]


def _patient_id(cell: str) -> str:
    """Everybody whose id is "unknown" is not one patient, and 1,000 is not patient 1."""
    if cell.casefold() in _NO_ID:
        return ""
    return cell if cell.endswith((",000", ".000")) else whole(cell)
