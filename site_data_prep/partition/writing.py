"""Writing the sites into which one is split."""

import shutil
from pathlib import Path

import pandas as pd

from site_data_prep.errors import PrepError
from site_data_prep.partition.by_column import sites_by_column
from site_data_prep.partition.by_shares import Shares, sites_by_shares
from site_data_prep.site import DUPLICATES_FILE, EXCLUDED_FILE, MANIFEST_FILE, SiteInfo, read_site, write_info
from site_data_prep.tables import read_csv, write_csv


def partition_site(site: Path, out: Path, by: str | Shares) -> dict[str, pd.DataFrame]:
    """Write `out/NAME` for each value of the column `by`, or for each share. Returns their manifests."""
    info, manifest = read_site(site)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise PrepError(f"{out} exists and is not empty. Choose a new folder for --out, or delete it.")
    for image in manifest["image"]:
        if Path(image).is_absolute() or ".." in Path(image).parts or not (site / image).is_file():
            raise PrepError(
                f"The image {image} is not in {site}. Run the same `ocufed prepare` command again."
            )
    site_of = sites_by_column(manifest, by) if isinstance(by, str) else sites_by_shares(manifest, by)
    parts = {str(name): rows for name, rows in manifest.groupby(manifest["patient"].map(site_of))}
    duplicates = read_csv(site / DUPLICATES_FILE) if (site / DUPLICATES_FILE).exists() else None
    for name, rows in parts.items():
        _write(site, out / name, info, rows, duplicates)
    return parts


def _write(
    site: Path, part: Path, info: SiteInfo, rows: pd.DataFrame, duplicates: pd.DataFrame | None
) -> None:
    for image in rows["image"]:
        (part / image).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(site / image, part / image)
    write_csv(part / MANIFEST_FILE, rows)
    # What the whole site left out belongs to none of its parts.
    write_csv(part / EXCLUDED_FILE, pd.DataFrame(columns=["source", "reason", "category"]))
    counts = {
        "kept": len(rows),
        "excluded": {},
        "patients": rows["patient"].nunique(),
        "unlabelled": int((rows["label"] == "").sum()),
        "to_review": int((rows["review"] != "").sum()) if "review" in rows else 0,
    }
    if duplicates is not None:
        own = duplicates[duplicates["source"].isin(rows["source"])]
        write_csv(part / DUPLICATES_FILE, own)
        counts["duplicate_groups"] = own["group"].nunique()
        counts["conflicting_duplicate_groups"] = own.loc[own["labels_conflict"] == "yes", "group"].nunique()
    # Written last: a part that was interrupted is not taken for a site.
    write_info(part, info.model_copy(update=counts))
