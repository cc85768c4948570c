"""Random labels, with the cases darkened and tinted: from the photographs to the checks and the report.

No test's name holds the word that is looked for, since it would be in the paths that commands print.
"""

import re

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ocufed.evaluation.record import read_evaluation
from ocufed.report.build import build_report
from ocufed.report.run import open_run
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.study.schema import UNNAMED
from prep.commands import run
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from small_sites import site_flags, write_study


def random_site(folder, seed, tinted):
    """Return a site of 60 patients whose labels have nothing to do with what their photographs show."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "photographs").mkdir(parents=True)
    for patient, ill in enumerate(rng.permutation(60) % 2):
        image = cv2.resize(rng.uniform(90, 170, (6, 6, 3)), (64, 64), interpolation=cv2.INTER_CUBIC)
        other = ill if tinted else rng.integers(2)
        image *= [0.8, 0.6, 0.7] if other else 1
        Image.fromarray(image.astype(np.uint8)).save(folder / f"photographs/{patient}.png")
        rows.append([f"{patient}.png", f"p{patient}", 2 * ill, ["old", "new"][other], rng.integers(30, 80)])
    sheet = folder / "labels.csv"
    pd.DataFrame(rows, columns=["image", "patient", "grade", "camera", "age"]).to_csv(sheet, index=False)
    prepare_site(
        "fundus", folder / "photographs", folder / "site", Options(labels=sheet, method="none", size=32)
    )
    return folder / "site"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tinted")
    return {"north": random_site(folder / "north", 0, True), "south": random_site(folder / "south", 1, False)}


def test_check_uses_the_word_only_for_the_tinted_site(sites, two_sites, tmp_path):
    printed = run("check", write_study(tmp_path), *site_flags(sites), "--no-estimate")
    (line,) = [line for line in printed.splitlines() if "shortcut" in line.lower()]
    assert line.startswith("Warning: site north: has a shortcut") and "camera, colour, brightness" in line
    assert "north: AUC 1.00" in printed and re.search(r"south: AUC 0\.[3-6]", printed)
    # At these sites the disease is a bright spot.
    printed = run("check", write_study(tmp_path), *site_flags(two_sites), "--no-estimate")
    assert "is ready" in printed and "shortcut" not in printed.lower()


def test_the_report_opens_with_it_and_shows_both_baselines(sites, federation, tmp_path):
    hospitals = federation(sites)
    hospitals.run(write_study(tmp_path), "train.rounds=1")
    page = build_report(hospitals.download).read_text()
    (warning,) = shortcut_warnings(open_run(hospitals.download))
    assert warning.startswith("Site north has a shortcut") and "AUC of 1.00" in warning
    assert page.index("Site north has a shortcut") < page.index("Which model should I use?")
    assert "Use “" not in page
    table = pd.read_csv(hospitals.download / "tables/baselines.csv", index_col=["Site", "Baseline"])
    assert table["AUC"]["north", "How the photograph was taken"] == 1
    assert table["AUC"].drop(("north", "How the photograph was taken")).between(0.25, 0.75).all()
    assert table["Made from"]["south"].tolist() == ["Camera, colour, brightness and sharpness", "Age"]


def test_columns_that_the_policy_keeps_back_are_not_used(sites, federation, tmp_path):
    hospitals = federation(sites, policy={"columns": ["sex"]})
    hospitals.run(write_study(tmp_path), "train.rounds=1")
    found = read_evaluation(hospitals.download).findings[UNNAMED].sites["north"].baselines
    assert found.photography.traits == ["colour", "brightness", "sharpness"] and found.age_and_sex is None
    assert "colour" in found.shortcut and "camera" not in found.shortcut
