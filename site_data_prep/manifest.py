"""The tables of a site: manifest.csv, excluded.csv and duplicates.csv."""

from dataclasses import dataclass

import pandas as pd

from site_data_prep.exclusions import Exclusion
from site_data_prep.labels.entries import Entry
from site_data_prep.outcome import Outcome
from site_data_prep.patients import Patients, conflicting
from site_data_prep.site import BOX_COLUMNS, CORNER_COLUMNS, MANIFEST_COLUMNS, OWN_COLUMNS


@dataclass(frozen=True, slots=True)
class Kept:
    entry: Entry
    outcome: Outcome
    patient: str
    doubts: tuple[str, ...]


def manifest_table(kept: list[Kept]) -> pd.DataFrame:
    table = pd.DataFrame(map(_row, kept), dtype=object)
    own = [column for column in OWN_COLUMNS if column in table or column in (*MANIFEST_COLUMNS, *BOX_COLUMNS)]
    return table.reindex(columns=own + [column for column in table if column not in own])


def _row(kept: Kept) -> dict[str, object]:
    entry, outcome = kept.entry, kept.outcome
    row: dict[str, object] = {
        "image": outcome.image,
        "source": entry.source,
        "patient": kept.patient,
        "label": entry.label,
        **dict(zip(BOX_COLUMNS, outcome.box, strict=True)),
        "review": "; ".join(kept.doubts),
    }
    if outcome.angle or outcome.eye_corners:
        row["crop_angle"] = outcome.angle
        row |= zip(
            CORNER_COLUMNS, (value for corner in outcome.eye_corners for value in corner), strict=False
        )
    if quality := outcome.quality:
        row |= {"sharpness": quality.sharpness, "brightness": quality.brightness}
        if quality.coverage is not None:
            row["coverage"] = quality.coverage
    for name, cell in entry.others.items():
        while name in OWN_COLUMNS or name in row:
            name = f"sheet_{name}"
        row[name] = cell
    if outcome.laterality and not row.get("laterality"):
        row["laterality"] = outcome.laterality
    return row


def excluded_table(exclusions: list[Exclusion]) -> pd.DataFrame:
    rows = [(each.source, each.reason, each.category.value) for each in exclusions]
    return pd.DataFrame(rows, columns=["source", "reason", "category"], dtype=object)


def duplicates_table(patients: Patients) -> pd.DataFrame:
    rows = [
        (number, entry.source, entry.label, entry.patient, patients.of[entry.source], conflict)
        for number, copies in enumerate(patients.copies, 1)
        for conflict in ["yes" if conflicting(copies) else "no"]
        for entry in copies
    ]
    return pd.DataFrame(
        rows, columns=["group", "source", "label", "given_patient", "patient", "labels_conflict"]
    )
