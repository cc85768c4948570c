"""The label column that a study asks of a site, and what the site says that it means."""

from dataclasses import dataclass

import pandas as pd

from site_data_prep.exclusions import Category
from site_data_prep.labels import messidor
from site_data_prep.labels.meaning import (
    GRADES,
    names_another_finding,
    names_referral,
    names_retinopathy,
    only_0_and_1,
    whole,
)
from site_data_prep.sheets.columns import plain
from site_data_prep.site import OWN_COLUMNS, SiteInfo


@dataclass(frozen=True)
class LabelColumn:
    name: str
    """In the manifest."""
    heading: str
    """In the sheet. Empty if the folders gave the labels, or the site did not record it."""
    cells: pd.Series
    scale: str | None
    """None unless the site says that the numbers are retinopathy grades."""


def sheet_columns(manifest: pd.DataFrame) -> list[str]:
    return [name for name in manifest if name not in OWN_COLUMNS]


def find_column(manifest: pd.DataFrame, wanted: str) -> str | None:
    """The sheet's column of this name, or else the only one that is spelt much like it."""
    others = sheet_columns(manifest)
    fitting = [name for name in others if name == wanted] or [
        name for name in others if "" != plain(name) == plain(wanted)
    ]
    return fitting[0] if len(fitting) == 1 else None


def find_labels(info: SiteInfo, manifest: pd.DataFrame, wanted: str) -> LabelColumn | None:
    """The column that `prepare` read answers to `label`, and to its heading in the sheet."""
    others, name = sheet_columns(manifest), find_column(manifest, wanted)
    heading = info.label_column or ""
    if plain(wanted) == "label" or (wanted not in others and "" != plain(heading) == plain(wanted)):
        return LabelColumn("label", heading, manifest["label"], _recorded_scale(info, set(manifest["label"])))
    if name is None:
        return None
    cells = manifest[name].str.strip().map(whole)
    graded = names_retinopathy(name) and not (names_another_finding(name) or names_referral(name))
    scale = "messidor" if messidor.has_its_columns(others) else info.grading_scale or "icdr"
    return LabelColumn(name, name, cells, scale if graded and _span_the_scale(set(cells)) else None)


def _recorded_scale(info: SiteInfo, labels: set[str]) -> str | None:
    """Before sites recorded their column, `icdr` was also given to no and yes, and to grades from 1 to 5."""
    if info.label_column is None and info.grading_scale == "icdr":
        from_1 = "0" not in labels and Category.INVALID_GRADE in info.excluded
        return None if from_1 or only_0_and_1(labels) else "icdr"
    return info.grading_scale


def _span_the_scale(labels: set[str]) -> bool:
    numbers = {label for label in labels if label.isdecimal()}
    return "0" in numbers and numbers <= set(GRADES["icdr"]) and not only_0_and_1(numbers)
