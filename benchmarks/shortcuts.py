"""How often the rule against shortcuts speaks, on synthetic traits and drawings, and what it costs.

Usage: python benchmarks/shortcuts.py [chance] [planted] [drawn] [SITE_FOLDER...]

A site folder must hold retinopathy grades. It is timed against reading its images.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from ocufed.checks.shortcuts import baselines_sentence, site_baselines
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.targets import NO_CLASS
from ocufed.demo.hospitals import FACE_HOSPITALS, FUNDUS_HOSPITALS
from ocufed.evaluation.baselines import baselines_of
from ocufed.evaluation.messages import Baselines
from ocufed.evaluation.photography import measure, measured_traits, traits_of
from ocufed.study.classes import classes_of
from ocufed.study.loading import load_study
from ocufed.study.policy import Policy

STUDY = load_study("dr-best")
CLASSES = classes_of(STUDY.task)


def clinic(cases: int, controls: int, shift: float, rng: np.random.Generator) -> Baselines:
    """Return the baselines of a clinic whose cases are darker by `shift` standard deviations.

    Each patient has two photographs with the same traits, which is the worst case for chance.
    """
    patient = np.repeat(np.arange(cases + controls), 2)
    target = (patient < cases) * 1

    def numbers(count: int) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(size=(cases + controls, count))[patient])

    traits = {
        "camera": pd.DataFrame(rng.choice(["a", "b"], cases + controls)[patient]),
        "image size": numbers(2),
        "colour": numbers(2),
        "brightness": numbers(1) - shift * target[:, None],
        "sharpness": numbers(2),
    }
    return baselines_of(traits, pd.DataFrame({"patient": patient, "target": target}), CLASSES)


def chance(rng: np.random.Generator, trials: int = 1000) -> None:
    for size in [(10, 10), (12, 12), (15, 15), (8, 30), (5, 100), (25, 25)]:
        found = [clinic(*size, 0, rng) for _ in range(trials)]
        alarms = sum(bool(each.shortcut) for each in found)
        aucs = [each.photography.auc for each in found]
        covered = np.mean([auc.low <= 0.5 <= auc.high for auc in aucs])
        print(
            f"{size[0]} cases, {size[1]} controls, random labels: {alarms} alarms in {trials}; "
            f"mean AUC {np.mean([auc.value for auc in aucs]):.3f}; the interval holds 0.5 in {covered:.0%}"
        )


def planted(rng: np.random.Generator, trials: int = 100) -> None:
    for size in [(10, 10), (20, 20), (100, 100)]:
        for true_auc, shift in [(0.8, 1.19), (0.95, 2.33), (0.99, 3.29)]:
            alarms = sum(bool(clinic(*size, shift, rng).shortcut) for _ in range(trials))
            print(f"{size[0]} cases, {size[1]} controls, true AUC {true_auc}: {alarms} alarms in {trials}")


def drawn(rng: np.random.Generator, patients: int = 200) -> None:
    """The demo's diseases, with one camera for cases and controls. Only the disease itself can show."""
    cases = pd.DataFrame({"patient": np.arange(patients), "target": np.arange(patients) % 2})
    for task, hospitals in {"dr": FUNDUS_HOSPITALS, "ted": FACE_HOSPITALS}.items():
        for name, hospital in hospitals.items():
            images = [
                hospital.camera.photograph(hospital.draw(bool(ill), rng), rng) for ill in cases["target"]
            ]
            small = [cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA) for image in images]
            found = baselines_of(measured_traits(pd.DataFrame(map(measure, small))), cases, CLASSES)
            print(f"{name}, {task}: {baselines_sentence(found)} Shortcut: {found.shortcut}")


def real(folder: Path) -> None:
    data = SiteData(folder, STUDY)
    start = time.process_time()
    (found,) = site_baselines(folder.name, data, Policy().columns).values()
    middle = time.process_time()
    for path in data.rows["path"]:
        read_image(path)
    ratio = (middle - start) / (time.process_time() - middle)
    print(f"{folder.name}: {baselines_sentence(found)} Shortcut: {found.shortcut}")
    traits, cases = traits_of(data, Policy().columns), data.rows[data.rows["target"] != NO_CLASS]
    alone = {t: baselines_of({t: traits[t]}, cases, CLASSES).photography for t in traits}
    print("  alone:", ", ".join(f"{t} {each.auc.value:.2f}" for t, each in alone.items() if each))
    each = 1000 * (middle - start) / len(data.rows)
    print(f"  {each:.1f} ms of processor time a photograph, {ratio:.1f} times that of reading it")


if __name__ == "__main__":
    parts = {"chance": chance, "planted": planted, "drawn": drawn}
    for word in sys.argv[1:] or parts:
        if word in parts:
            parts[word](np.random.default_rng(0))
        else:
            real(Path(word))
