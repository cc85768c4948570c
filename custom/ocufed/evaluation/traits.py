"""What is known of a photograph without reading it for disease: how it was taken, and of whom."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from ocufed.evaluation.columns import AGE, column_name, column_values, years_of

Trait = Literal["camera", "image size", "colour", "brightness", "sharpness", "age", "sex"]
Traits = dict[Trait, pd.DataFrame]
"""Each trait's numbers or categories, with a row for each labelled photograph."""

OF_PHOTOGRAPHY: tuple[Trait, ...] = ("camera", "image size", "colour", "brightness", "sharpness")
OF_PATIENT: tuple[Trait, ...] = ("age", "sex")
FROM_SHEET: tuple[Trait, ...] = ("camera", "age", "sex")


def sheet_traits(cases: pd.DataFrame, allowed: Collection[str]) -> Traits:
    """Return camera, age and sex, as far as they are recorded and allowed."""
    traits: Traits = {}
    for column in FROM_SHEET:
        if column in map(column_name, allowed) and (values := column_values(cases, column)) is not None:
            traits[column] = values.to_frame("category")
    if AGE in traits:
        written = cases[next(name for name in cases.columns if column_name(name) == AGE)]
        years = years_of(written.fillna("").astype(str).str.strip())
        years = years.where(np.isfinite(years))
        if years.notna().any():
            # What is no number, such as "40-49" or an empty cell, stays a category.
            category = traits["age"]["category"].where(years.isna(), "in years")
            traits["age"] = pd.DataFrame({"years": years.fillna(years.median()), "category": category})
    return traits
