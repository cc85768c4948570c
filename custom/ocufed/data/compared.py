"""A manifest column that is tested beside the models: another grader's labels, or a vendor's scores."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ocufed.data.labels import find_column
from ocufed.data.site import SiteData
from ocufed.study.schema import ComparedColumn
from site_data_prep.labels.meaning import GRADES, is_ungradable, only_0_and_1, says_nothing, spelling

_YES_AND_NO = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_OF_PROBABILITIES = 0.5


@dataclass(frozen=True)
class Reading:
    kind: Literal["grades", "scores"]
    threshold: float | None
    table: pd.DataFrame
    """The manifest's rows that have a value: `score`, and where they follow, `called` and `predicted`."""
    odd: list[str]
    """The cells that say something, and could not be read."""


def read_compared(data: SiteData, wanted: ComparedColumn) -> Reading | None:
    """None where the site lacks the column. Numbers are grades only if all are labels of the study."""
    if not (name := find_column(data.manifest, wanted.column)):
        return None
    classes, cells = data.classes, data.manifest[name].map(spelling)
    known = {spelling(label): target for label, target in classes.known.items()}
    cells = _mapped(data, cells) if wanted.threshold is None else cells
    cells = cells[[c in known or not (says_nothing(c) or is_ungradable(c)) for c in cells]]

    numbers = pd.to_numeric(cells.replace(_YES_AND_NO).astype(str).str.replace(",", "."), errors="coerce")
    numbers = numbers[np.isfinite(numbers.astype(float))].astype(float)
    numerals = set(cells[numbers.index])
    # Among grades, 1 is not referable. A column of nothing but 0 and 1 says no and yes.
    graded = isinstance(data.study.task.labels, str)
    labels = numerals <= set(known) and not (graded and only_0_and_1(numerals))
    if classes.positive and (wanted.threshold is not None or not labels):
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


def _mapped(data: SiteData, cells: pd.Series) -> pd.Series:
    """By the site's `--map`. Its numbers apply only to a column that counts as the site's labels do."""
    if not data.column or data.column.name != "label":
        return cells
    mapped = {spelling(word): spelling(label) for word, label in data.info.label_map.items()}
    numerals = {cell for cell in cells if cell.isdecimal()}
    grades = GRADES.get(data.info.grading_scale or "", ()) if not only_0_and_1(numerals) else ()
    alike = numerals <= {*mapped, *grades}
    return cells.map(lambda cell: mapped.get(cell, cell) if alike or not cell.isdecimal() else cell)
