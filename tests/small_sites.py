"""Small synthetic sites. Disease is a bright spot; every name and id has a marker that must not travel."""

import cv2
import numpy as np
import pandas as pd
import yaml
from PIL import Image

from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site

MARKER = "Zebulon"
_ARTIST_TAG = 0x013B

STUDY = {
    "name": "trial",
    "task": {"images": "fundus", "labels": "referable"},
    "sites": ["north", "south"],
    "preprocessing": {"method": "none"},
    "model": {"name": "tiny_cnn", "size": 32, "pretrained": False},
    "train": {"rounds": 3, "lr": 0.01},
    "compute": {"threads": 1, "device": "cpu", "precision": "float32"},
    "arms": {"fedavg": {"strategy": "fedavg"}},
}
UNMASKED = {"secure_aggregation": False}
"""The `privacy` block of a study that goes without masks."""


def write_study(folder, **settings):
    path = folder / "study.yaml"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(STUDY | settings, sort_keys=False))
    return path


def make_site(folder, grades, seed=0, eyes=1, size=32, heading="label", more=None, **options):
    """A site with a patient for each of `grades`, of which '' is no label. `more` has further columns."""
    rng, photographs, rows = np.random.default_rng(seed), folder / "photographs", []
    photographs.mkdir(parents=True)
    exif = Image.Exif()
    exif[_ARTIST_TAG] = f"{MARKER}-exif"
    for patient, grade in enumerate(grades):
        for eye in range(eyes):
            image = cv2.resize(
                rng.integers(30, 130, (6, 6, 3), np.uint8), (64, 64), interpolation=cv2.INTER_CUBIC
            )
            if grade not in (0, 1, ""):
                cv2.circle(image, rng.integers(16, 48, 2).tolist(), 6, (250, 240, 200), -1)
            name = f"{MARKER}-file-{patient}-{eye}.jpg"
            Image.fromarray(image).save(photographs / name, quality=95, exif=exif)
            rows.append(
                [name, f"{MARKER}-id-{patient}", grade, f"{MARKER}-note-{patient % 2}", "fm"[patient % 2]]
            )
    sheet = folder / "labels.csv"
    table = pd.DataFrame(rows, columns=["image", "patient", heading, "note", "sex"])
    table = table.assign(**{name: np.repeat(cells, eyes) for name, cells in (more or {}).items()})
    table.to_csv(sheet, index=False)
    options = Options(**{"labels": sheet, "label_column": heading, "method": "none", "size": size} | options)
    prepare_site("fundus", photographs, folder / "site", options)
    return folder / "site"


def site_flags(sites):
    return [f"--site={name}={folder}" for name, folder in sites.items()]


def marked_files(folder, but=None):
    """The files below `folder`, outside `but`, whose name or content holds the marker."""
    files = [path for path in folder.rglob("*") if path.is_file() and not (but and path.is_relative_to(but))]
    assert files
    marker = MARKER.lower()
    return [p for p in files if marker in p.name.lower() or marker.encode() in p.read_bytes().lower()]
