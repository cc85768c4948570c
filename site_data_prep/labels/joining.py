"""Joining the sheets' rows to the photographs that they name."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.labels.entries import Entry, Identity, Labelling
from site_data_prep.labels.name_pattern import file_stem
from site_data_prep.labels.patient_ids import unusable_ids, usable_id
from site_data_prep.labels.photograph_visits import PhotographVisits
from site_data_prep.labels.same_visit import keep_same_visit
from site_data_prep.labels.unfolding import Row, unfold
from site_data_prep.questions import Question
from site_data_prep.sheets.columns import Layout
from site_data_prep.sheets.file_names import FileNames, Found


def join_rows(
    layouts: list[Layout],
    names: FileNames,
    identities: Mapping[str, Identity],
    visits: PhotographVisits,
    result: Labelling,
) -> None:
    """Make an entry or an exclusion of every photograph, and of every row that is not used."""
    claims: dict[str, list[Row]] = defaultdict(list)
    ambiguous: dict[str, str] = {}
    no_ids: Counter[str] = Counter()
    for layout in layouts:
        for row in unfold(layout, names, identities):
            found, cell = _in_the_sheets_part(row.found, layout.table.path), row.entry.patient
            row.entry.patient = usable_id(cell)
            result.sheet_labels.add(row.entry.label)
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
        raise PrepError(_how_to_match(layouts[0], result.exclusions[0], names))
    found_rows = {row.place: row for rows in claims.values() for row in rows}
    ungraded = keep_same_visit(claims, visits)
    used = {row.place for rows in claims.values() for row in rows}
    for place, row in found_rows.items():
        if place not in used:
            reason = f"No photograph of this patient is of the visit in {place}."
            result.exclusions.append(
                Exclusion(f"({place})", Category.NO_PHOTOGRAPH, reason, row.entry.patient)
            )
    if ungraded:
        result.notes.append(
            f"Photographs of a visit that the sheet has no row for: {len(ungraded):,}, such as "
            f"{min(ungraded)}. They were kept without a label."
        )
    result.notes += unusable_ids(no_ids)
    for source in names.sources:
        if source in claims:
            _settle(source, claims[source], result)
        elif source in ungraded:
            of_patient = ungraded[source].entry
            result.entries.append(Entry(source, patient=of_patient.patient, eye=of_patient.eye))
        elif source in ambiguous:
            result.exclusions.append(Exclusion(source, Category.AMBIGUOUS_NAME, ambiguous[source]))
        else:
            reason = "No row of the sheet names this photograph. Add a row, or check the spelling."
            result.exclusions.append(Exclusion(source, Category.NOT_IN_SHEET, reason))


def _how_to_match(layout: Layout, first: Exclusion, names: FileNames) -> Question:
    """Return the cause and the remedy for a sheet of which no row matches."""
    cause = (
        f"No row of {layout.table.path} could be matched to a photograph, such as {names.sources[0]}. "
        f"The first row, '{first.source}': {first.reason}"
    )
    if not layout.images:
        cause += " The ids in the sheet and those of the photographs must be written alike:"
        return Question(cause, "name_pattern", "see --name-pattern.", "say where the file names have the id.")
    typed = file_stem(first.source.replace("\\", "/")).casefold()
    for source in names.sources:
        shorter, longer = sorted((typed, file_stem(source).casefold()), key=len)
        if len(shorter) > 2 and shorter in longer:
            extra = " and ".join(f"'{part}'" for part in longer.split(shorter, 1) if part)
            cause += f" It differs from {source} by {extra}."
            return Question(f"{cause} Write the names in the sheet as the files have them.", "image_column")
    return Question(
        f"{cause} Check the folder, or",
        "image_column",
        "name the column of file names with --image-column.",
        "choose the column of file names.",
    )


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
