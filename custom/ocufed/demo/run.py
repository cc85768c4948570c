"""The demo: draw each hospital's photographs and sheet, then do what a user would do with them."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ocufed.demo.drawing import HOSPITALS, Hospital, draw_eyes, draw_fundus
from ocufed.folders import require_empty
from ocufed.study.seeds import seed_for
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.site import Preprocessing
from site_data_prep.tables import write_csv

# For each task: how to draw it, its labels for health and disease, and its crop.
_TASKS = {
    "dr": (draw_fundus, ("0", "2"), Preprocessing(images="fundus", method="field_of_view", size=128)),
    "ted": (draw_eyes, ("control", "ted"), Preprocessing(images="face", method="none", size=128)),
}
_SHEET = "labels.csv"


def free_folder() -> Path:
    """Return the first of `ocufed-demo`, `ocufed-demo-2`, ... that does not exist yet."""
    names = itertools.chain(["ocufed-demo"], (f"ocufed-demo-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


def run_demo(task: str, out: Path, progress: Progress = ignore) -> Path:
    """Draw and prepare the synthetic hospitals, simulate a study on them, and return the report's path."""
    require_empty(out)
    if task == "ted":
        progress(
            Step("Face detection is skipped: it needs real faces, and these drawings show only the eyes.")
        )
    sites = {}
    for name, hospital in HOSPITALS.items():
        progress(Step(f"Drawing and preparing the synthetic hospital {name} ({hospital.patients} patients)"))
        photographs, sites[name] = out / "photographs" / name, out / "prepared" / name
        write_hospital(task, hospital, photographs, seed_for(task, name))
        crop = _TASKS[task][2]
        options = Options(labels=photographs / _SHEET, method=crop.method, size=crop.size)
        prepare_site(crop.images, photographs, sites[name], options)
    study = shutil.copyfile(Path(__file__).with_name(f"{task}.yaml"), out / "study.yaml")

    from ocufed.actions.simulation import simulate

    return simulate(study, sites, out / "run", say=lambda line: progress(Step(line)))


def write_hospital(task: str, hospital: Hospital, folder: Path, seed: int) -> None:
    """Write two synthetic photographs of each patient, and their label sheet, into a new folder."""
    draw, labels, _ = _TASKS[task]
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    rows = []
    for patient in range(hospital.patients):
        diseased, sex = bool(rng.uniform() < hospital.prevalence), rng.choice(["female", "male"])
        for shot in "ab":
            image = f"synthetic-{patient:03}{shot}.jpg"
            Image.fromarray(hospital.photograph(draw(diseased, rng), rng)).save(folder / image, quality=95)
            rows.append(
                {"image": image, "patient": f"synthetic-{patient:03}", "label": labels[diseased], "sex": sex}
            )
    write_csv(folder / _SHEET, pd.DataFrame(rows))
