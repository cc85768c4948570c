"""The tables of a site: manifest.csv, excluded.csv and duplicates.csv."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from site_data_prep.exclusions import Exclusion
from site_data_prep.image_record import ImageRecord
from site_data_prep.labels.entries import Entry
from site_data_prep.patients import Patients, conflicting
from site_data_prep.site import (
    BOX_COLUMNS,
    CORNER_COLUMNS,
    DUPLICATES_FILE,
    EXCLUDED_FILE,
    MANIFEST_COLUMNS,
    MANIFEST_FILE,
    OWN_COLUMNS,
    SiteInfo,
)
from site_data_prep.tables import read_csv, write_csv

_EXCLUDED_COLUMNS = ["source", "reason", "category", "patient"]
_DUPLICATES_COLUMNS = ["group", "source", "label", "given_patient", "patient", "labels_conflict"]


@dataclass(frozen=True)
class Tables:
    manifest: pd.DataFrame
    excluded: pd.DataFrame
    duplicates: pd.DataFrame

    @classmethod
    def read(cls, site: Path, manifest: pd.DataFrame) -> "Tables":
        def table(name: str, columns: list[str]) -> pd.DataFrame:
            found = read_csv(site / name) if (site / name).exists() else pd.DataFrame()
            return found.reindex(columns=columns, fill_value="")

        return cls(
            manifest, table(EXCLUDED_FILE, _EXCLUDED_COLUMNS), table(DUPLICATES_FILE, _DUPLICATES_COLUMNS)
        )

    def write(self, site: Path) -> None:
        write_csv(site / EXCLUDED_FILE, self.excluded)
        write_csv(site / DUPLICATES_FILE, self.duplicates)
        write_csv(site / MANIFEST_FILE, self.manifest)

    def counted(self, info: SiteInfo) -> SiteInfo:
        """Return the site's record with the counts of these tables."""
        manifest, duplicates = self.manifest, self.duplicates
        conflicts = duplicates[duplicates["labels_conflict"] == "yes"]
        counts = {
            "kept": len(manifest),
            "excluded": self.excluded["category"].value_counts().to_dict(),
            "patients": manifest["patient"].nunique(),
            "unlabelled": int((manifest["label"] == "").sum()),
            "to_review": int((manifest["review"] != "").sum()) if "review" in manifest else 0,
            "duplicate_groups": duplicates["group"].nunique(),
            "conflicting_duplicate_groups": conflicts["group"].nunique(),
        }
        return info.model_copy(update=counts)


@dataclass(frozen=True, slots=True)
class Kept:
    entry: Entry
    record: ImageRecord
    patient: str
    # Those that nobody has accepted, and the others.
    doubts: tuple[str, ...]
    accepted: tuple[str, ...] = ()


def manifest_table(kept: list[Kept]) -> pd.DataFrame:
    table = pd.DataFrame(map(_row, kept), dtype=object)
    own = [column for column in OWN_COLUMNS if column in table or column in (*MANIFEST_COLUMNS, *BOX_COLUMNS)]
    return table.reindex(columns=own + [column for column in table if column not in own])


def _row(kept: Kept) -> dict[str, object]:
    entry, record = kept.entry, kept.record
    row: dict[str, object] = {
        "image": record.image,
        "source": entry.source,
        "patient": kept.patient,
        "label": entry.label,
        **dict(zip(BOX_COLUMNS, record.box, strict=True)),
        "review": "; ".join(kept.doubts),
    }
    if record.angle or record.eye_corners:
        row["crop_angle"] = record.angle
        row |= zip(CORNER_COLUMNS, (value for corner in record.eye_corners for value in corner), strict=False)
    if quality := record.quality:
        row |= {"sharpness": quality.sharpness, "brightness": quality.brightness}
        if quality.coverage is not None:
            row["coverage"] = quality.coverage
    for name, cell in entry.others.items():
        name = "eye" if name.casefold() == "eye" else name
        while name in OWN_COLUMNS or name in row:
            name = f"sheet_{name}"
        row[name] = cell
    if entry.eye:
        row["eye"] = entry.eye
    return row


def excluded_table(exclusions: list[Exclusion]) -> pd.DataFrame:
    rows = [(each.source, each.reason, each.category.value, each.patient) for each in exclusions]
    return pd.DataFrame(rows, columns=_EXCLUDED_COLUMNS, dtype=object)


def duplicates_table(patients: Patients) -> pd.DataFrame:
    rows = [
        (number, entry.source, entry.label, entry.patient, patients.of[entry.source], conflict)
        for number, copies in enumerate(patients.copies, 1)
        for conflict in ["yes" if conflicting(copies) else "no"]
        for entry in copies
    ]
    return pd.DataFrame(rows, columns=_DUPLICATES_COLUMNS)


def own_doubts(record: ImageRecord) -> list[str]:
    """Return the doubts that the picture raises by itself."""
    return [as_listed(doubt) for doubt in (*record.doubts, *record.faults)]


def as_listed(doubt: str) -> str:
    """Return the doubt without the separator of the manifest's list, which a file's name may hold."""
    return doubt.replace("; ", ", ")
