"""Synthetic sites that each label only some findings. Each finding is a spot of its own colour."""

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from small_sites import MARKER, STUDY

FINDINGS = {
    "retinopathy": {"labels": "referable"},
    "oedema": {"column": "oedema", "positive": [1, 2]},
    "glaucoma": {"column": "glaucoma", "positive": ["yes"], "refer": False},
}
SCREENING = STUDY | {
    "task": {"images": "fundus", "findings": FINDINGS},
    "evaluation": {"operating_point": "sensitivity"},
}
EXACT_HEAD = {"model": STUDY["model"] | {"trainable": "head"}, "train": {"optimizer": "lbfgs", "rounds": 200}}
POLICY = {"label_columns": ["label", "oedema", "glaucoma"], "min_cell": 1}

_COLOURS = {"retinopathy": (255, 30, 30), "oedema": (30, 255, 30), "glaucoma": (30, 30, 255)}
_CELLS = {"retinopathy": ("0", "3"), "oedema": ("0", "2"), "glaucoma": ("no", "yes")}


def draw(rng, findings):
    """A photograph that shows these findings."""
    image = cv2.resize(rng.integers(70, 110, (6, 6, 3), np.uint8), (64, 64), interpolation=cv2.INTER_CUBIC)
    for place, name in enumerate(_COLOURS):
        if name in findings:
            cv2.circle(image, (12 + 20 * place, int(rng.integers(12, 52))), 9, _COLOURS[name], -1)
    return image


def make_finding_site(folder, patients, labelled, seed=0, eyes=1, unknown=0):
    """Each finding is in 35% of the patients. The first `unknown` lack the last finding of `labelled`."""
    rng, photographs, rows = np.random.default_rng(seed), folder / "photographs", []
    photographs.mkdir(parents=True)
    for patient in range(patients):
        has = [name for name in _COLOURS if rng.random() < 0.35]
        cells = {name: _CELLS[name][name in has] for name in labelled}
        cells |= {labelled[-1]: ""} if patient < unknown else {}
        for eye in range(eyes):
            name = f"{MARKER}-file-{patient}-{eye}.jpg"
            Image.fromarray(draw(rng, has)).save(photographs / name, quality=95)
            rows.append(
                {"image": name, "patient": f"{MARKER}-id-{patient}", "sex": "fm"[patient % 2]} | cells
            )
    pd.DataFrame(rows).rename(columns={"retinopathy": "grade"}).to_csv(folder / "labels.csv", index=False)
    column = "grade" if "retinopathy" in labelled else labelled[0]
    scale = "icdr" if "retinopathy" in labelled else "none"
    options = Options(
        labels=folder / "labels.csv", label_column=column, grading_scale=scale, method="none", size=32
    )
    prepare_site("fundus", photographs, folder / "site", options)
    return folder / "site"
