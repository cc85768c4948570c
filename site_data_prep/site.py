"""The site folder: what it records, and how to read it."""

import json
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.questions import Question
from site_data_prep.tables import read_csv

FORMAT_VERSION = 1
INFO_FILE = "site.json"
MANIFEST_FILE = "manifest.csv"
EXCLUDED_FILE = "excluded.csv"
DUPLICATES_FILE = "duplicates.csv"
REVIEW_FILE = "review.html"
# What that page shows, a photograph on each line, so that the app can read its start alone.
REVIEW_LIST_FILE = "review.jsonl"
OPTIONS_FILE = "options.json"
# Present from the first change to a site until its last file is written.
UNFINISHED_FILE = "UNFINISHED.txt"

MANIFEST_COLUMNS = ("image", "source", "patient", "label")
BOX_COLUMNS = ("crop_x", "crop_y", "crop_w", "crop_h")
CORNER_COLUMNS = [
    f"{corner}_{axis}"
    for corner in ("imgleft_outer", "imgleft_inner", "imgright_inner", "imgright_outer")
    for axis in "xy"
]
# The columns that `prepare` fills. All others describe the patient or the eye.
OWN_COLUMNS = (
    *(*MANIFEST_COLUMNS, *BOX_COLUMNS, "crop_angle", *CORNER_COLUMNS),
    *("sharpness", "brightness", "coverage", "review"),
)
_REMEDY = "Delete that file and run the same `ocufed prepare` command again."

Kind = Literal["fundus", "face"]
Method = Literal["field_of_view", "otsu", "periocular", "none"]
DEFAULT_METHOD: dict[str, Method] = {"fundus": "field_of_view", "face": "periocular"}


class Preprocessing(BaseModel):
    """How a photograph becomes a prepared image. Method `none` only pads to a square and resizes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    images: Kind
    method: Method
    clahe: bool = False
    size: int = Field(default=512, ge=16, le=4096)


class SiteInfo(BaseModel):
    """What `site.json` holds. No field names a patient or a file."""

    format_version: int = FORMAT_VERSION
    preprocessing: Preprocessing
    # None unless the numbers among the labels are retinopathy grades.
    grading_scale: str | None
    # The heading of the labels. Empty if no sheet gave any; None in a site that is older than this field.
    label_column: str | None = None
    label_map: dict[str, str] = {}
    name_pattern: str | None = None
    has_patient_ids: bool
    kept: int = 0
    # How many files and rows were left out, by `Category`.
    excluded: dict[str, int] = {}
    patients: int = 0
    unlabelled: int = 0
    to_review: int = 0
    duplicate_groups: int = 0
    conflicting_duplicate_groups: int = 0


def read_site(folder: Path) -> tuple[SiteInfo, pd.DataFrame]:
    """Return a finished site's record and manifest. Every cell is text; an empty `label` means unlabelled."""
    if not folder.exists():
        raise PrepError(f"The site folder {folder} does not exist. Make it with `ocufed prepare`.")
    require_finished(folder)
    if not (folder / INFO_FILE).is_file():
        raise PrepError(
            f"{folder} is not a site folder: it has no {INFO_FILE}. Make one with `ocufed prepare`."
        )
    return read_info(folder), read_manifest(folder)


def require_finished(folder: Path) -> None:
    """Refuse a site that is being prepared, or whose preparation was cut short."""
    if (folder / UNFINISHED_FILE).exists():
        typed = "Run the same `ocufed prepare` command again: it continues where it stopped."
        chosen = "Open it under “Add photographs”, and let it finish."
        raise PrepError(Question(f"The site {folder} is unfinished.", "", typed, chosen))


def read_info(folder: Path) -> SiteInfo:
    path = folder / INFO_FILE
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise PrepError(
                f"The site {folder} has format {record['format_version']}, and this version of Ocufed "
                f"reads format {FORMAT_VERSION}. Install a newer Ocufed."
            )
        return SiteInfo.model_validate(record)
    except (ValueError, KeyError, TypeError):
        raise PrepError(f"{path} is damaged. {_REMEDY}") from None


def write_info(folder: Path, info: SiteInfo) -> None:
    write_atomically(folder / INFO_FILE, info.model_dump_json(indent=2).encode() + b"\n")


def read_manifest(folder: Path) -> pd.DataFrame:
    path = folder / MANIFEST_FILE
    try:
        manifest = read_csv(path)
    except FileNotFoundError:
        raise PrepError(f"{path} is missing. Run the same `ocufed prepare` command again.") from None
    except ValueError:
        raise PrepError(f"{path} is damaged. {_REMEDY}") from None
    for column in MANIFEST_COLUMNS:
        if column not in manifest:
            raise PrepError(f"{path} has no column '{column}'. {_REMEDY}")
    for column in ("image", "patient"):
        empty = manifest.index[manifest[column] == ""]
        if len(empty):
            raise PrepError(f"{path} has no {column} in row {empty[0] + 2}. {_REMEDY}")
    return manifest
