"""The demo, from an installation outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_of(folder):
    found = (path for name in ("ocufed", "site_data_prep") for path in (folder / name).rglob("*.*"))
    return {path.relative_to(folder): path.read_bytes() for path in found if path.suffix != ".pyc"}


@pytest.mark.flare
def test_a_wheel_and_a_git_url_install_the_same_and_the_demo_finds_small_lesions(tmp_path):
    source = tmp_path / "source"
    for name in ("custom", "site_data_prep"):
        shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "requirements.txt", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
    ):
        run("git", *words, cwd=source)
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "from-git", f"git+file://{source}")
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "from-wheel", *tmp_path.glob("*.whl"))
    assert (
        files_of(tmp_path / "from-wheel")
        == files_of(tmp_path / "from-git")
        == files_of(source) | files_of(source / "custom")
    )

    (tmp_path / "my studies").mkdir()
    outside = {
        "cwd": tmp_path / "my studies",
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "from-wheel")},
    }
    assert "from-wheel" in run(sys.executable, "-c", "import ocufed; print(ocufed.__file__)", **outside)
    said = run(tmp_path / "from-wheel/bin/ocufed", "demo", **outside)
    assert "fedavg: fold 0, train, round 1/5, loss" in said and "left" in said

    demo = tmp_path / "my studies" / "ocufed-demo"
    metrics = pd.read_csv(demo / "run/metrics.csv").query("metric == 'auc' and fold == 'all'")
    federated = metrics.query("arm == 'fedavg' and model == 'global'").set_index("site")["value"]
    assert federated["coast"] >= 0.9
    page = (demo / "run/report.html").read_text("utf-8")
    assert "Synthetic" in page and "shortcut" not in page
    assert "Joining helped" in page.partition('id="site-north"')[2].partition("</article>")[0]
    named = set(re.findall(r">([\w/-]+\.safetensors)", page))
    assert {"models/fedavg/final.safetensors", "sites/north/models/local/local-final.safetensors"} < named
    assert [path for path in named if not (demo / "run" / path).is_file()] == []
    outside_sites = [p for p in (demo / "run").rglob("*.*") if "sites" not in p.relative_to(demo).parts]
    assert not [path for path in outside_sites if b"synthetic-0" in path.read_bytes()]

    manifest = pd.read_csv(demo / "prepared/north/manifest.csv")
    colours = [
        np.asarray(Image.open(demo / "prepared/north" / image)).mean((0, 1)) for image in manifest["image"]
    ]
    by_colour = cross_val_score(
        LogisticRegression(),
        colours,
        manifest["label"],
        groups=manifest["patient"],
        cv=GroupKFold(),
        scoring="roc_auc",
    )
    assert by_colour.mean() < 0.65
