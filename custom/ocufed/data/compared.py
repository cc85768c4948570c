"""A manifest column that is tested beside the models: another grader's labels, or a vendor's scores."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ocufed.data.labels import count_labels, find_column
from ocufed.data.site import SiteData
from ocufed.study.schema import ComparedColumn
from site_data_prep.labels.meaning import (
    GRADES,
    NotGrades,
    is_missing_code,
    is_outdated,
    is_ungradable,
    is_usual_heading,
    names_another_finding,
    names_only_a_source,
    only_0_and_1,
    says_nothing,
    spelling,
    why_not_grades,
)

_YES_AND_NO = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_OF_PROBABILITIES = 0.5
# Grades may count from 0 or from 1.
_HIGHEST_GRADE = 5


@dataclass(frozen=True)
class Reading:
    kind: Literal["grades", "scores"]
    threshold: float | None
    table: pd.DataFrame
    """The manifest's rows that have a value: `score`, and where they follow, `called` and `predicted`."""
    odd: list[str]
    """The cells that say something, and could not be read."""
    unclear: NotGrades | None = None
    """Why numbers that stand for grades cannot be read as the study's. The table is then empty."""


def read_compared(data: SiteData, wanted: ComparedColumn) -> Reading | None:
    """Return what the column says of each image, or None where the site lacks it."""
    if not (name := find_column(data.manifest, wanted.column)):
        return None
    classes, cells = data.classes, data.manifest[name].map(spelling)
    known = {spelling(label): target for label, target in classes.known.items()}
    if data.study.task.finding.positive:
        known |= {label: target for label, target in classes.read(set(cells)).items() if target is not None}
    written, cells = cells, _mapped(data, cells) if wanted.threshold is None else cells
    by_the_map = bool(((cells != written) & cells.str.isdecimal()).any())
    cells = cells[[c in known or not (says_nothing(c) or is_ungradable(c)) for c in cells]]

    numbers = pd.to_numeric(cells.replace(_YES_AND_NO).astype(str).str.replace(",", "."), errors="coerce")
    numbers = numbers[np.isfinite(numbers.astype(float))].astype(float)
    numbers = numbers[~cells[numbers.index].isin(_missing_codes(numbers, wanted.threshold) - set(known))]
    numerals = set(cells[numbers.index])
    graded = data.study.task.finding.scheme is not None
    are_labels = numerals <= set(known)
    if graded and numerals and wanted.threshold is None:
        of_grades = is_usual_heading(name) or names_only_a_source(name)
        reason = why_not_grades(count_labels(cells[cells.isin({*numerals, *known})]), of_grades)
        reason = None if reason is NotGrades.NO_ZERO and by_the_map else reason
        if names_another_finding(name):
            return _unclear(NotGrades.HEADING)
        if of_grades and reason and _look_like_grades(numbers):
            return _unclear(reason)
        are_labels = reason is None

    if classes.positive and (wanted.threshold is not None or not are_labels):
        threshold = wanted.threshold
        if threshold is None and numbers.between(0, 1).all():
            threshold = _OF_PROBABILITIES
        table = numbers.to_frame("score")
        if threshold is not None:
            table["called"] = numbers >= threshold
            if len(classes.names) == 2:
                table["predicted"] = table["called"].astype(int)
        return Reading("scores", threshold, table, sorted(set(cells) - numerals))

    predicted = cells.map(known).dropna().astype(int)
    # Grades rank the images more finely than their classes do.
    score = numbers[predicted.index] if graded and predicted.index.isin(numbers.index).all() else predicted
    table = pd.DataFrame({"score": score.astype(float), "predicted": predicted})
    if classes.positive:
        table["called"] = predicted.isin(classes.positive)
    return Reading("grades", None, table, sorted(set(cells) - set(known)))


def _unclear(reason: NotGrades) -> Reading:
    return Reading("grades", None, pd.DataFrame({"score": []}), [], reason)


def _look_like_grades(numbers: pd.Series) -> bool:
    """Return whether these are small whole numbers, and more than the 0 and 1 of no and yes."""
    return bool((numbers % 1 == 0).all() and numbers.between(0, _HIGHEST_GRADE).all() and numbers.max() > 1)


def _missing_codes(numbers: pd.Series, threshold: float | None) -> set[str]:
    """Return the numbers, such as 9 or -1, that stand apart from a column of grades or of probabilities."""
    apart = ~numbers.between(0, _HIGHEST_GRADE)
    codes, rest = {f"{number:g}" for number in numbers[apart]}, numbers[~apart]
    on_a_short_scale = len(rest) and ((rest % 1 == 0).all() or rest.between(0, 1).all())
    # A threshold above the rest says that the high numbers are scores.
    meant = threshold is not None and not 0 <= threshold <= _HIGHEST_GRADE
    return codes if on_a_short_scale and not meant and all(map(is_missing_code, codes)) else set()


def _mapped(data: SiteData, cells: pd.Series) -> pd.Series:
    """Return the cells after the site's `--map`. Its numbers apply only to a column that counts alike."""
    if not data.column or data.column.name != "label":
        return cells
    mapped = {spelling(word): spelling(label) for word, label in data.info.label_map.items()}
    numerals = {cell for cell in cells if cell.isdecimal() and not is_missing_code(cell)}
    grades = GRADES.get(data.info.grading_scale or "", ()) if not only_0_and_1(numerals) else ()
    alike = numerals <= {*mapped, *grades} and not is_outdated(mapped, numerals)
    return cells.map(lambda cell: mapped.get(cell, cell) if alike or not cell.isdecimal() else cell)
