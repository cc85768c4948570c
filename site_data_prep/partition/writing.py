"""Writing the sites into which one is split."""

import shutil
from pathlib import Path

import pandas as pd

from site_data_prep.destination import writing
from site_data_prep.errors import PrepError
from site_data_prep.manifest import Tables, excluded_table
from site_data_prep.partition.by_column import sites_by_column
from site_data_prep.partition.by_shares import Shares, sites_by_shares
from site_data_prep.site import read_site, write_info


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
    duplicates = Tables.read(site, manifest).duplicates
    for name, rows in parts.items():
        part = out / name
        with writing(part, f"Free some space, delete {out} and run the command again."):
            for image in rows["image"]:
                (part / image).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(site / image, part / image)
            # What the whole site left out belongs to none of its parts.
            tables = Tables(rows, excluded_table([]), duplicates[duplicates["source"].isin(rows["source"])])
            tables.write(part)
            # Written last: a part that was interrupted is not taken for a site.
            write_info(part, tables.counted(info))
    return parts
