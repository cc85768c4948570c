"""Joining the sheets' rows to the photographs that they name."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.labels.entries import Identity, Labelling
from site_data_prep.labels.patient_ids import unusable_ids, usable_id
from site_data_prep.labels.unfolding import Row, unfold
from site_data_prep.sheets.columns import Layout
from site_data_prep.sheets.file_names import FileNames, Found


def join_rows(
    layouts: list[Layout], names: FileNames, identities: Mapping[str, Identity], result: Labelling
) -> None:
    claims: dict[str, list[Row]] = defaultdict(list)
    ambiguous: dict[str, str] = {}
    no_ids: Counter[str] = Counter()
    for layout in layouts:
        for row in unfold(layout, names, identities):
            found, cell = _in_the_sheets_part(row.found, layout.table.path), row.entry.patient
            row.entry.patient = usable_id(cell)
            if len(found.sources) == 1:
                claims[found.sources[0]].append(row)
                known = row.entry.patient or identities.get(found.sources[0], Identity()).patient
                no_ids.update([cell] if layout.patient and not known else [])
            elif found.sources:
                reason = (
                    f"The name in {row.place} fits {len(found.sources)} photographs. "
                    "Add the folder or the extension to it in the sheet."
                )
                result.exclusions.append(_row_left_out(row, Category.AMBIGUOUS_NAME, reason))
                ambiguous |= dict.fromkeys(found.sources, reason)
            else:
                result.exclusions.append(_no_photograph(row))
    if not claims:
        raise PrepError(
            f"No row of {layouts[0].table.path} could be matched to a photograph, such as "
            f"{names.sources[0]}. The first row, '{result.exclusions[0].source}': "
            f"{result.exclusions[0].reason} Check the folder, or name the column of file names with "
            "--image-column."
        )
    result.notes += unusable_ids(no_ids)
    for source in names.sources:
        if source in claims:
            _settle(source, claims[source], result)
        elif source in ambiguous:
            result.exclusions.append(Exclusion(source, Category.AMBIGUOUS_NAME, ambiguous[source]))
        else:
            reason = "No row of the sheet names this photograph. Add a row, or check the spelling."
            result.exclusions.append(Exclusion(source, Category.NOT_IN_SHEET, reason))


def _row_left_out(row: Row, category: Category, reason: str) -> Exclusion:
    return Exclusion(f"{row.entry.source} ({row.place})".strip(), category, reason, row.entry.patient)


def _no_photograph(row: Row) -> Exclusion:
    if not row.entry.source:
        return _row_left_out(row, Category.NO_PHOTOGRAPH, f"No file belongs to {row.place}.")
    reason = f"No photograph in the folder has the name in {row.place}."
    return Exclusion(row.entry.source, Category.NO_PHOTOGRAPH, reason, row.entry.patient)


def _in_the_sheets_part(found: Found, sheet: Path) -> Found:
    """IDRiD has the same names in its training and testing folders; a sheet's name tells which it means."""
    parts = [part for part in ("train", "test") if part in sheet.stem.casefold()]
    if len(found.sources) < 2 or len(parts) != 1:
        return found
    fitting = [source for source in found.sources if parts[0] in source.rpartition("/")[0].casefold()]
    return Found(fitting, found.loosely) if len(fitting) == 1 else found


def _settle(source: str, rows: list[Row], result: Labelling) -> None:
    """Decide on a photograph that one row or more name."""
    if not all(row.found.loosely for row in rows):
        result.exclusions += [_no_photograph(row) for row in rows if row.found.loosely]
        rows = [row for row in rows if not row.found.loosely]
    first = rows[0]
    if len({(row.entry.label.casefold(), row.entry.patient.casefold()) for row in rows}) > 1:
        category = Category.CONFLICTING_ROWS
        reason = (
            f"The sheet gives this photograph different labels or patients, in "
            f"{' and '.join(row.place for row in rows[:5])}. Keep the right row only."
        )
        result.exclusions.append(Exclusion(source, category, reason, first.entry.patient))
    else:
        category, reason = Category.REPEATED_ROW, f"This row repeats {first.place}."
        result.entries.append(replace(first.entry, source=source))
    result.exclusions += [_row_left_out(row, category, reason) for row in rows[1:]]
