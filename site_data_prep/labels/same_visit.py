"""Keeping each row that names a patient, and no file, to the photographs of its own visit."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path

from site_data_prep.errors import PrepError
from site_data_prep.labels.name_pattern import file_stem
from site_data_prep.labels.photograph_visits import PhotographVisits
from site_data_prep.labels.unfolding import Row
from site_data_prep.labels.visits import Visit, two_visits
from site_data_prep.questions import Question

_REMEDY = (
    "Give the sheet a column of file names, or give both sides the visit: a column of dates or visits "
    '(--visit-column), and dates in DICOM tags or in the names (--name-pattern "{patient}_{eye}_{visit}").'
)
_IGNORE = "If a row holds for every photograph of its patient, add --visit-column ''."
_REMEDY_IN_A_FORM = (
    "Give the sheet a column of file names. Or choose its column of dates or visits, and, unless DICOM tags "
    "have the dates, say where the file names do: {patient}_{eye}_{visit}."
)
_IGNORE_IN_A_FORM = "If a row holds for every photograph of its patient, choose no column here."


def keep_same_visit(claims: dict[str, list[Row]], visits: PhotographVisits) -> dict[str, Row]:
    """Take from each photograph's rows those of other visits, and refuse visits that cannot be told apart.

    Returns the photographs that are left without a row, each with a row of its patient.
    """
    joined = {source: rows for source, rows in claims.items() if any(row.visit is not None for row in rows)}
    taken = {source: visits.of(source, rows[0].found_as) for source, rows in joined.items()}
    ungraded = {}
    for source, rows in joined.items():
        kept = [row for row in rows if (row.visit or Visit()).is_same(taken[source]) is not False]
        # A form's row of personal details stands beside those of the visits, and has no label.
        kept = [row for row in kept if row.entry.label or row.visit] or kept
        if kept:
            claims[source] = kept
        else:
            ungraded[source] = claims.pop(source)[0]
    if ungraded and len(ungraded) == len(joined):
        source, row = next(iter(ungraded.items()))
        cause = (
            f"No row of the sheet is of the same visit as a photograph: {row.place} is of {row.visit}, and "
            f"{source} of {taken[source]}."
        )
        typed = f"Name the column that has the photographs' dates or visits with --visit-column. {_IGNORE}"
        chosen = f"Choose the column that has the photographs' dates or visits. {_IGNORE_IN_A_FORM}"
        raise PrepError(Question(cause, "visit_column", typed, chosen))
    _refuse_mixed_visits({source: claims[source] for source in joined.keys() - ungraded.keys()}, taken)
    return ungraded


def _refuse_mixed_visits(claims: dict[str, list[Row]], taken: dict[str, Visit]) -> None:
    of_row: dict[str, list[str]] = defaultdict(list)
    of_row_and_eye: dict[tuple[str, str], list[str]] = defaultdict(list)
    for source in sorted(claims):
        for row in claims[source]:
            of_row[row.place].append(source)
            of_row_and_eye[row.place, row.entry.eye].append(source)
    for place, sources in of_row.items():
        if pair := two_visits(taken[source] for source in sources):
            first, second = (next(s for s in sources if taken[s] == visit) for visit in pair)
            raise _mixed(f"{place} fits both {first}, of {pair[0]}, and {second}, of {pair[1]}")
    for (place, _), sources in of_row_and_eye.items():
        for one, other in combinations(sources, 2):
            name, found_as = file_stem(one), claims[one][0].found_as
            if name == file_stem(other) and found_as in name and Path(one).parent != Path(other).parent:
                raise _mixed(f"{place} fits both {one} and {other}, which may also be two people")
    for source in sorted(claims):
        first_row, *others = claims[source]
        for row in others:
            several = len(of_row_and_eye[row.place, row.entry.eye]) > 1
            visits_differ = two_visits(each.visit or Visit() for each in (first_row, row))
            if row.entry.label.casefold() != first_row.entry.label.casefold() and (several or visits_differ):
                cause = f"{first_row.place} and {row.place} give different labels, and both fit {source}"
                raise _mixed(cause, may_ignore=False)


def _mixed(cause: str, may_ignore: bool = True) -> PrepError:
    typed, chosen = _REMEDY, _REMEDY_IN_A_FORM
    if may_ignore:
        typed, chosen = f"{typed} {_IGNORE}", f"{chosen} {_IGNORE_IN_A_FORM}"
    return PrepError(Question(f"The visits cannot be told apart: {cause}.", "visit_column", typed, chosen))
