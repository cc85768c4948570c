"""One site into several, by a column or by shares, never dividing a patient."""

import re
import secrets
import shutil
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from site_data_prep import uses
from site_data_prep.destination import writing
from site_data_prep.errors import PrepError
from site_data_prep.lock import held_still
from site_data_prep.manifest import Tables, excluded_table
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.sheets.columns import plain
from site_data_prep.site import read_site, write_info

MAX_SITES = 200


def commonest(manifest: pd.DataFrame, values: pd.Series) -> pd.Series:
    """Return, by patient, the value that most of their photographs have."""
    counts = (
        pd.DataFrame({"patient": manifest["patient"], "value": values}).groupby(["patient", "value"]).size()
    )
    first = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates("patient")
    return first.set_index("patient")["value"].sort_index()


def sites_by_column(manifest: pd.DataFrame, wanted: str, notes: list[str]) -> pd.Series:
    """Return, by patient, the name of their site. What the user should know is added to `notes`."""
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
        notes.append(f"Patients with several values of '{column}': {divided}. Each went whole to one site.")
    names: dict[str, str] = {}
    for value in sorted(set(chosen)):
        name = stem = _folder_name(value)
        for number in range(2, MAX_SITES + 2):
            if name in names.values():
                name = f"{stem}-{number}"
        names[value] = name
    return chosen.map(names)


def _column(manifest: pd.DataFrame, wanted: str) -> str:
    """Return the heading that is meant. One word will do: "department" for "Ophthalmologic department"."""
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
    """Return a name that suits a file system, a command line and FLARE."""
    letters = unicodedata.normalize("NFKD", value).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "-", letters)[:50].strip("-") or ("site" if value else "unknown")
    return name if name[0].isalpha() else f"site-{name}"


@dataclass(frozen=True)
class Shares:
    """How to deal patients out to `sites` sites."""

    sites: int
    # The largest site's size over the smallest's. Sizes fall geometrically.
    size_ratio: float = 1.0
    # The concentration of the Dirichlet distribution of each label over the sites (Hsu et al. 2019).
    # Smaller is more skewed; None gives every site the same mix.
    label_alpha: float | None = None
    seed: int = 0


def sites_by_shares(manifest: pd.DataFrame, shares: Shares) -> pd.Series:
    """Return, by patient, the name of their site."""
    labels = commonest(manifest, manifest["label"])
    if not 2 <= shares.sites <= min(len(labels), MAX_SITES):
        raise PrepError(
            f"--sites must be at least 2, and at most {MAX_SITES} or the number of patients, "
            f"which is {len(labels)}."
        )
    if not 1 <= shares.size_ratio < np.inf or not (
        shares.label_alpha is None or 0 < shares.label_alpha < np.inf
    ):
        raise PrepError("--size-ratio must be a number from 1 up, and --label-alpha a number above 0.")
    random = np.random.default_rng(shares.seed)
    photographs = manifest.groupby("patient").size()[labels.index].to_numpy()
    classes = np.unique(labels.to_numpy(dtype=str), return_inverse=True)[1]
    room = _quotas(np.bincount(classes, photographs), shares, random)
    # Patients with many photographs go first, so that those with few can even things out.
    order = random.permutation(len(labels))
    order = order[np.argsort(-photographs[order], kind="stable")]
    chosen, empty = np.empty(len(labels), int), np.ones(shares.sites, bool)
    for dealt, patient in enumerate(order):
        allowed = empty if len(order) - dealt <= empty.sum() else True
        # The second term settles near ties in favour of the site that is furthest below its size.
        need = room[classes[patient]] + 0.5 * np.tanh(room.sum(axis=0) / photographs.max())
        chosen[patient] = np.where(allowed, need, -np.inf).argmax()
        room[classes[patient], chosen[patient]] -= photographs[patient]
        empty[chosen[patient]] = False
    return pd.Series([f"site-{number + 1:0{len(str(shares.sites))}}" for number in chosen], labels.index)


def _quotas(per_class: np.ndarray, shares: Shares, random: np.random.Generator) -> np.ndarray:
    """Return how many photographs of each class go to each site, fitted to the sizes whatever the skew."""
    sizes = np.geomspace(shares.size_ratio, 1, shares.sites)
    sizes *= per_class.sum() / sizes.sum()
    quotas = np.ones((len(per_class), shares.sites))
    if shares.label_alpha is not None:
        quotas = random.dirichlet([shares.label_alpha] * shares.sites, len(per_class)) + 1e-9
    for _ in range(500):
        quotas *= sizes / quotas.sum(axis=0)
        quotas *= (per_class / quotas.sum(axis=1))[:, None]
    return quotas


@dataclass(frozen=True)
class Partition:
    # Each new site's manifest, by the name of its folder.
    parts: dict[str, pd.DataFrame]
    notes: list[str]


def partition_site(site: Path, out: Path, by: str | Shares, progress: Progress = ignore) -> Partition:
    """Write `out/NAME` for each value of the column `by`, or for each share. Raises PrepError."""
    with held_still(site, progress):
        info, manifest = read_site(site)
        _check_folders(site, out, manifest)
        notes: list[str] = []
        site_of = (
            sites_by_column(manifest, by, notes) if isinstance(by, str) else sites_by_shares(manifest, by)
        )
        parts = {str(name): rows for name, rows in manifest.groupby(manifest["patient"].map(site_of))}
        duplicates, copied = Tables.read(site, manifest).duplicates, 0
        for name, rows in parts.items():
            part = out / name
            with writing(part, f"Free some space, delete {out} and run the command again."):
                notes += _link(site, part, rows)
                for image in rows["image"]:
                    (part / image).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(site / image, part / image)
                    copied += 1
                    progress(Step("Copying photographs", copied, len(manifest)))
                # What the whole site left out belongs to none of its parts.
                tables = Tables(
                    rows, excluded_table([]), duplicates[duplicates["source"].isin(rows["source"])]
                )
                tables.write(part)
                # Written last: a part that was interrupted is not taken for a site.
                write_info(part, tables.counted(info))
    return Partition(parts, list(dict.fromkeys(notes)))


def _check_folders(site: Path, out: Path, manifest: pd.DataFrame) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise PrepError(f"{out} exists and is not empty. Choose a new folder for --out, or delete it.")
    for image in manifest["image"]:
        if Path(image).is_absolute() or ".." in Path(image).parts or not (site / image).is_file():
            raise PrepError(
                f"The image {image} is not in {site}. Run the same `ocufed prepare` command again."
            )


def _link(site: Path, part: Path, rows: pd.DataFrame) -> list[str]:
    """Record the part and the whole in each other, for withdrawals. Return a note if that fails."""
    identity, images = secrets.token_hex(16), [Path(image).name for image in rows["image"]]
    uses.record(part, "whole", site, identity=identity)
    try:
        uses.record(site, "part", part, identity=identity, images=images)
    except OSError as error:
        return [
            f"{site} could not record its partitions ({error.strerror}), so `ocufed withdraw` may not know "
            "of them when another user runs it. Withdraw a patient from their partition too."
        ]
    return []
