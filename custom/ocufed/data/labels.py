"""The label column that a study asks of a site, and what the site says that it means."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from ocufed.stored.upgrades.sites import upgrade_scale
from site_data_prep.labels import messidor
from site_data_prep.labels.meaning import (
    is_ungradable,
    is_usual_heading,
    says_nothing,
    spelling,
    whole,
    why_not_grades,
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
    """Return the sheet's column of this name, or else the only one that is spelt much like it."""
    others = sheet_columns(manifest)
    fitting = [name for name in others if name == wanted] or [
        name for name in others if "" != plain(name) == plain(wanted)
    ]
    return fitting[0] if len(fitting) == 1 else None


def find_labels(info: SiteInfo, manifest: pd.DataFrame, wanted: str) -> LabelColumn | None:
    """Return the column of this name. The one that `prepare` read is `label`, and has its heading too."""
    others, name = sheet_columns(manifest), find_column(manifest, wanted)
    heading = info.label_column or ""
    if plain(wanted) == "label" or (wanted not in others and "" != plain(heading) == plain(wanted)):
        return LabelColumn("label", heading, manifest["label"], upgrade_scale(info, set(manifest["label"])))
    if name is None:
        return None
    cells = manifest[name].str.strip().map(whole)
    usual = is_usual_heading(name, [heading, *others])
    scale = "messidor" if messidor.has_its_columns(others) else info.grading_scale or "icdr"
    return LabelColumn(name, name, cells, None if why_not_grades(count_labels(cells), usual) else scale)


def count_labels(cells: pd.Series) -> Counter[str]:
    """Return how often each label stands in the cells that hold one."""
    return Counter(spelling(cell) for cell in cells if not (says_nothing(cell) or is_ungradable(cell)))
