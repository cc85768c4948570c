"""Upgrades of a site folder's manifest and scale."""

import pandas as pd

from site_data_prep.exclusions import Category
from site_data_prep.labels.meaning import only_0_and_1
from site_data_prep.sheets.eyes import as_eye
from site_data_prep.site import SiteInfo


def upgrade_manifest(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the manifest with today's columns. Release 0.1.0 had DICOM's eye under `laterality`."""
    if "laterality" in manifest and "eye" not in map(str.casefold, manifest):
        return manifest.assign(eye=manifest["laterality"].map(as_eye))
    return manifest


def upgrade_scale(info: SiteInfo, labels: set[str]) -> str | None:
    """Return the site's grading scale, or None if its labels are not grades.

    Release 0.1.0 recorded no label column, and gave `icdr` also to no and yes, and to grades from 1 to 5.
    """
    if info.label_column is None and info.grading_scale == "icdr":
        from_1 = "0" not in labels and Category.INVALID_GRADE in info.excluded
        return None if from_1 or only_0_and_1(labels) else "icdr"
    return info.grading_scale
