"""Each image's retinopathy grade, for a stage that learns the grades as an aid."""

import numpy as np
import pandas as pd

from ocufed.data.site import SiteData
from ocufed.data.targets import NO_CLASS
from ocufed.study.plan import Stage

_GRADE = "grade"


def with_grades(rows: pd.DataFrame, data: SiteData, stage: Stage) -> pd.DataFrame:
    """Return some of a site's rows, with their grades if the stage learns those."""
    if not stage.tuning or stage.tuning.graded is None:
        return rows
    finding = list(data.by_finding.values())[stage.tuning.graded]
    # A site may have words such as "referable" in place of grades.
    grades = finding.labels.map({label: int(label) for label in finding.classes.of_label})
    return rows.assign(**{_GRADE: grades.fillna(NO_CLASS).astype(int)[rows.index]})


def grades_of(rows: pd.DataFrame) -> np.ndarray:
    """Return each image's grade, or `NO_CLASS` where the rows have none."""
    return rows[_GRADE].to_numpy(int) if _GRADE in rows else np.full(len(rows), NO_CLASS)
