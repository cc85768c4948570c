from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from ocufed.errors import OcufedError
from ocufed.models.model_file import FindingInfo, ModelInfo, save_model
from ocufed.models.weights import fetch_weights, starting_weights
from ocufed.recipe import ModelSettings
from ocufed.study.schema import Finding
from site_data_prep.site import Preprocessing

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the real photographs are not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def hub_weights():
    """A backbone's weights, from OCUFED_WEIGHTS or the hub's cache. No test downloads them."""

    def find(name):
        with mock.patch("huggingface_hub.hf_hub_download", side_effect=ConnectionError):
            try:
                return fetch_weights(ModelSettings(name=name))
            except OcufedError:
                pytest.skip(f"the weights of {name} are absent: run `ocufed weights {name} --out FOLDER`")

    return find


@pytest.fixture
def model_file(tmp_path):
    """Writes a model with random weights, and returns its path."""

    def write(name="tiny_cnn", seeds=(0,), path=None, size=32, layers=(), **changes):
        model = ModelSettings(name=name, size=size, pretrained=False, dropout=0.5, ensemble=len(seeds))
        if layers:
            model = model.model_copy(update={"layers": layers, "trainable": "head"})
        fields = {
            "study": "trial",
            "arm": "fedavg",
            "kind": "global",
            "fold": 0,
            "model": model,
            "preprocessing": Preprocessing(images="fundus", method="field_of_view", size=64),
            "trained_at": ("north", "south"),
        }
        finding = {"classes": ("healthy", "ill"), "positive": (1,), "threshold": 0.5}
        finding |= {key: changes.pop(key) for key in FindingInfo.model_fields if key in changes}
        definition = Finding(column=changes.pop("label_column", "label"))
        info = ModelInfo(**fields | changes, findings=[FindingInfo(definition=definition, **finding)])
        members = [starting_weights(model, "classify", len(info.finding.classes), seed) for seed in seeds]
        for member in members:
            # An untrained network gives all images nearly the same answer, which would hide a mix-up.
            member["head.weight"] *= 20
        path = path or tmp_path / f"{name}-{'-'.join(map(str, seeds))}.safetensors"
        save_model(path, members, info)
        return path

    return write


@pytest.fixture
def photographs(tmp_path):
    """A folder of five synthetic fundus photographs, off centre in a wide black frame."""
    folder = tmp_path / "photographs"
    (folder / "left").mkdir(parents=True)
    random = np.random.default_rng(0)
    for name in ("a.jpg", "a.png", "b.jpg", "left/c.jpg", "left/d.tif"):
        image = np.zeros((160, 240, 3), np.uint8)
        cv2.circle(image, (130, 80), 70, random.integers(60, 220, 3).tolist(), -1)
        for x, y in random.integers(-35, 35, (6, 2)).tolist():
            cv2.circle(image, (130 + x, 80 + y), 6, random.integers(40, 255, 3).tolist(), -1)
        cv2.imwrite(str(folder / name), image)
    return folder


@pytest.fixture
def invoke():
    """Runs one of the commands in this process. A traceback fails the test."""
    from ocufed.cli.main import main

    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
