"""Upgrades of a site folder's manifest."""

import pandas as pd

from site_data_prep.sheets.eyes import as_eye


def upgrade_manifest(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the manifest with today's columns. Release 0.1.0 had DICOM's eye under `laterality`."""
    if "laterality" in manifest and "eye" not in map(str.casefold, manifest):
        return manifest.assign(eye=manifest["laterality"].map(as_eye))
    return manifest
