"""The manifest columns that describe a cohort and divide it into subgroups."""

import numpy as np
import pandas as pd

from ocufed.study.schema import Study

SEVERITY = "label"
AGE = "age"
USUAL_COLUMNS = (SEVERITY, "sex", AGE, "eye", "camera", "ethnicity", "race")
LONGEST_TEXT = 60
AGE_BANDS = ("under 40", "40 to 49", "50 to 59", "60 to 69", "70 and over")
_AGE_EDGES = (0, 40, 50, 60, 70, np.inf)


def column_name(spelling: str) -> str:
    """Return the form in which a column's name is compared and sent: trimmed, and in lower case."""
    return spelling.strip().casefold()[:LONGEST_TEXT]


def subgroup_columns(study: Study) -> list[str]:
    """Return the columns that divide the test set: the study's own list, or else the usual ones."""
    return list(dict.fromkeys(map(column_name, study.evaluation.subgroups or USUAL_COLUMNS)))


def cohort_columns(study: Study) -> list[str]:
    """Return the columns of the cohort table: the usual ones, and the study's subgroups."""
    return list(dict.fromkeys([*USUAL_COLUMNS, *subgroup_columns(study)]))


def column_values(cases: pd.DataFrame, column: str) -> pd.Series | None:
    """Return a column's values with tidy spelling and ages in bands, or None if it has no values.

    A value that was not recorded is "".
    """
    spellings = [name for name in cases.columns if column_name(name) == column]
    if not spellings:
        return None
    values = cases[spellings[0]].fillna("").astype(str).str.split().str.join(" ").str[:LONGEST_TEXT]
    if column == AGE:
        # Text such as "40-49" is a band already, and stays.
        years = years_of(values)
        bands = pd.cut(years, _AGE_EDGES, right=False, labels=AGE_BANDS).astype(object).fillna("")
        values = values.where(years.isna(), bands)
    # Sheets are typed by hand: "male" joins "Male", under the commoner spelling.
    counts = values.value_counts().sort_index().sort_values(kind="stable")
    spelling = {value.casefold(): value for value in counts.index}
    return values.map(lambda value: spelling[value.casefold()]) if (values != "").any() else None


def years_of(ages: pd.Series) -> pd.Series:
    """Return written ages as numbers, with NaN for other text. DICOM writes 53 years as 053Y."""
    return pd.to_numeric(ages.str.removesuffix("Y").str.replace(",", "."), errors="coerce")


def value_order(value: str) -> tuple[bool, int, str]:
    """Return a key that sorts age bands by age, and puts what was not recorded last."""
    return value == "", AGE_BANDS.index(value) if value in AGE_BANDS else len(AGE_BANDS), value.casefold()
