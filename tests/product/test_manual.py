"""The manual from end to end. Each command is read from its page, and run as it stands there.

The retinas are drawn, and the diseased ones are yellower. The study's backbone is swapped for a tiny one.
"""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from prep.commands import run
from prep.drawings import fundus, save

pytestmark = pytest.mark.flare
ROOT = Path(__file__).parents[2]


def manual(page, start, *more, **placeholders):
    """Runs the one command of this page that begins with `start`, and returns what it printed."""
    lines = (ROOT / page).read_text().splitlines()
    (line,) = {line for line in lines if line.startswith(f"ocufed {start}")}
    return run(*(placeholders.get(word, word) for word in shlex.split(line, comments=True)[1:]), *more)


def photograph(folder, patients, sheet=None):
    """Draws both eyes of each patient. Those with an odd number have grade 3."""
    rows = []
    for number in patients:
        for side, eye in enumerate(("left", "right")):
            pixels = fundus(2 * number + side, size=(160, 120), field=(25, 5, 135, 115))
            tint = np.array([1.25, 1.55, 1] if number % 2 else [1, 1, 1]) * (0.95 + number % 7 / 70)
            save(Path(folder, f"{number:05}_{eye}.jpg"), (pixels * tint).clip(0, 255).astype(np.uint8))
            rows.append(
                {"image": f"{number:05}_{eye}.jpg", "grade": 3 * (number % 2), "patient": f"{number:05}"}
            )
    if sheet:
        table = pd.DataFrame(rows)
        table.to_excel(sheet, index=False) if sheet.endswith(".xlsx") else table.to_csv(sheet, index=False)


def external_auc(run_folder):
    metrics = pd.read_csv(Path(run_folder, "metrics.csv"))
    assert Path(run_folder, "report.html").is_file()
    return metrics.query("metric == 'auc'")["value"].min()


def holders_of(text, *folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return [path for path in files if text.encode() in path.read_bytes()]


def test_from_photographs_to_a_withdrawal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photograph("north/photographs", range(100, 200), "north/labels.xlsx")
    photograph("south/photographs", range(200, 300), "south/labels.csv")
    photograph("My photographs", range(700, 760), "grades.xlsx")
    photograph("later", range(800, 830), "later.csv")
    # The threshold aims at nine cases in ten, so these are not among the faintest.
    photograph("today", [900, 901, 902, 909])
    Path("today/00902_right.jpg").unlink()

    manual("README.md", "prepare fundus north", "--size", 64)
    manual("README.md", "prepare fundus south", "--size", 64)
    manual("README.md", "presets")
    study = yaml.safe_load(Path("study.yaml").read_text()) | {"sites": ["north", "south"], "external": []}
    study["model"] = {"name": "tiny_cnn", "size": 32, "trainable": "head", "pretrained": False}
    study["train"]["rounds"], study["evaluation"]["folds"] = 12, 2
    study["arms"] = {"federated": {"strategy": "fedavg"}}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    manual("README.md", "check")
    manual("README.md", "simulate")
    shutil.copy("runs/first/models/federated/final.safetensors", ".")
    manual("docs/using-a-model.md", "export", MODEL="final.safetensors")

    manual("docs/preparing-a-site.md", "prepare", "--size", 64)
    # The exported file stands in for the model, so that one run tests both steps.
    manual("docs/a-new-hospital.md", "validate final", **{"final.safetensors": "model.onnx"})
    manual("docs/a-new-hospital.md", "adapt")
    run("prepare", "fundus", "later", "--labels", "later.csv", "--out", "later-site", "--size", 64)
    manual("docs/a-new-hospital.md", "validate ours")
    assert external_auc("validation") == external_auc("validation-2") == 1

    manual("docs/a-new-hospital.md", "predict")
    patients = pd.read_csv("patients.csv", dtype=str, index_col="patient")
    decisions = {"00900": "no referral", "00901": "refer", "00902": "retake", "00909": "refer"}
    assert patients["decision"].to_dict() == decisions
    assert patients["reason"]["00902"] == "Right eye: no photograph."

    assert holders_of("00731_left", "validation") and holders_of("00731_left", "my-site")
    manual("docs/preparing-a-site.md", "withdraw", "--yes")
    assert "ours.safetensors" in Path("my-site/withdrawal-1.txt").read_text()
    manual("docs/preparing-a-site.md", "prepare")
    assert not holders_of("00731_", "my-site", "validation")
    assert pd.read_csv("my-site/manifest.csv", dtype=str)["patient"].nunique() == 59
