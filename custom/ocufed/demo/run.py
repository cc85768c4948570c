"""The demo: draw each hospital's photographs and sheet, then do what a user would do with them."""

import itertools
import shutil
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd
from PIL import Image

from ocufed.demo.hospitals import FACE_HOSPITALS, FUNDUS_HOSPITALS, Hospital
from ocufed.folders import require_empty
from ocufed.stored.home import DAY_FOLDER, DAY_SHEET
from ocufed.study.seeds import seed_for
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.site import Preprocessing
from site_data_prep.tables import write_csv

# For each task: its hospitals, its labels for health and disease, and its crop.
_TASKS = {
    "dr": (FUNDUS_HOSPITALS, ("0", "2"), Preprocessing(images="fundus", method="field_of_view", size=128)),
    "ted": (FACE_HOSPITALS, ("control", "ted"), Preprocessing(images="face", method="none", size=128)),
}
_SHEET = "labels.csv"
# Of the day that the app offers to screen: for each patient, the eyes that are photographed and whether each
# is diseased. One patient lacks an eye.
_DAY: list[dict[str, bool]] = [
    *({"left": number % 4 == 0, "right": number % 6 in (0, 1)} for number in range(1, 16)),
    {"right": False},
]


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
    sites = prepare_hospitals(task, out, progress)
    write_day(task, out / DAY_FOLDER)
    study = shutil.copyfile(study_file(task), out / "study.yaml")

    from ocufed.actions.simulation import simulate

    return simulate(study, sites, out / "run", say=lambda line: progress(Step(line)))


def study_file(task: str) -> Path:
    return Path(__file__).with_name(f"{task}.yaml")


def prepare_hospitals(task: str, out: Path, progress: Progress = ignore, seed: int = 0) -> dict[str, Path]:
    """Draw and prepare the task's hospitals, and return their site folders. Each seed draws new patients."""
    sites, (hospitals, labels, crop) = {}, _TASKS[task]
    for name, hospital in hospitals.items():
        progress(Step(f"Drawing and preparing the synthetic hospital {name} ({hospital.patients} patients)"))
        photographs, sites[name] = out / "photographs" / name, out / "prepared" / name
        write_hospital(hospital, labels, photographs, seed_for(task, name, seed))
        options = Options(labels=photographs / _SHEET, method=crop.method, size=crop.size)
        prepare_site(crop.images, photographs, sites[name], options)
    return sites


def write_day(task: str, folder: Path) -> None:
    """Write a day's synthetic photographs, of new patients, into a new folder.

    The names of retinas say whose they are. Faces are photographed once, and listed in a sheet.
    """
    hospital, rng = _TASKS[task][0]["south"], np.random.default_rng(seed_for(task, "day"))
    folder.mkdir()
    rows = []
    for number, eyes in enumerate(_DAY, 501):
        for shot, diseased in (eyes if task == "dr" else {"face": any(eyes.values())}).items():
            rows.append({"image": f"synthetic-{number}_{shot}.jpg", "patient": f"synthetic-{number}"})
            pixels = hospital.camera.photograph(hospital.draw(diseased, rng), rng)
            Image.fromarray(pixels).save(folder / rows[-1]["image"], quality=95)
    if task == "ted":
        write_csv(folder / DAY_SHEET, pd.DataFrame(rows))


def write_hospital(hospital: Hospital, labels: tuple[str, str], folder: Path, seed: int) -> None:
    """Write the patients' synthetic photographs, and their label sheet, into a new folder."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    rows = []
    for patient, place in enumerate(rng.permutation(hospital.patients)):
        diseased, sex = bool(place < hospital.cases), rng.choice(["female", "male"])
        for shot in ascii_lowercase[: hospital.photographs]:
            image = f"synthetic-{patient:03}{shot}.jpg"
            pixels = hospital.camera.photograph(hospital.draw(diseased, rng), rng)
            Image.fromarray(pixels).save(folder / image, quality=95)
            rows.append(
                {"image": image, "patient": f"synthetic-{patient:03}", "label": labels[diseased], "sex": sex}
            )
    write_csv(folder / _SHEET, pd.DataFrame(rows))
