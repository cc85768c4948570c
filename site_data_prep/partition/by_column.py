"""Giving each patient to the site that a column of the manifest names."""

import logging
import re
import unicodedata

import pandas as pd

from site_data_prep.errors import PrepError
from site_data_prep.partition import MAX_SITES
from site_data_prep.partition.votes import commonest
from site_data_prep.sheets.columns import plain

logger = logging.getLogger(__name__)


def sites_by_column(manifest: pd.DataFrame, wanted: str) -> pd.Series:
    """By patient, the name of their site."""
    column = _column(manifest, wanted)
    values = manifest[column].map(lambda cell: " ".join(cell.casefold().split()))
    if not 2 <= values.nunique() <= MAX_SITES:
        raise PrepError(
            f"The column '{column}' has {values.nunique()} distinct value(s), and a partition needs "
            f"from 2 to {MAX_SITES}. Choose another column, or use --sites."
        )
    chosen = commonest(manifest, values)
    if divided := int((values.groupby(manifest["patient"]).nunique() > 1).sum()):
        if chosen.nunique() < 2:
            raise PrepError(f"Splitting by '{column}' would divide patients. Choose another column.")
        logger.warning(
            "Patients with several values of '%s': %d. Each went whole to one site.", column, divided
        )
    names: dict[str, str] = {}
    for value in sorted(set(chosen)):
        name = stem = _folder_name(value)
        for number in range(2, MAX_SITES + 2):
            if name in names.values():
                name = f"{stem}-{number}"
        names[value] = name
    return chosen.map(names)


def _column(manifest: pd.DataFrame, wanted: str) -> str:
    """One word of a heading will do: "department" is MESSIDOR's "Ophthalmologic department"."""
    if wanted in manifest:
        return wanted
    fitting = [name for name in manifest if plain(name) == plain(wanted)] or [
        name for name in manifest if wanted.casefold() in name.casefold().split()
    ]
    if len(fitting) != 1:
        problem = "several columns like" if fitting else "no column"
        listed = ", ".join(f"'{name}'" for name in fitting or manifest)
        raise PrepError(f"The site has {problem} '{wanted}'. Choose one of: {listed}.")
    return fitting[0]


def _folder_name(value: str) -> str:
    """A name that suits a file system, a command line and FLARE."""
    letters = unicodedata.normalize("NFKD", value).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "-", letters)[:50].strip("-") or ("site" if value else "unknown")
    return name if name[0].isalpha() else f"site-{name}"
