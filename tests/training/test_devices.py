"""Each test runs on the CPU too, so that the first run on a GPU tests the product and not the test."""

import numpy as np
import pytest
import torch

import ocufed
from ocufed.data.site import SiteData
from ocufed.study.planner import plan_study
from ocufed.study.schema import Compute
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.start import fresh_weights
from site_data_prep.tables import read_csv
from small_sites import write_study

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
VIT = {"name": "tiny_vit", "size": 32, "pretrained": False, "trainable": "head", "layers": [2, 4]}


def test_each_device_and_precision_has_its_own_features_and_they_agree(device, two_sites, tmp_path):
    study = ocufed.load_study(write_study(tmp_path, model=VIT, train={"optimizer": "lbfgs"}))
    weights = fresh_weights(study, plan_study(study).steps[0], pretrained=False)
    rows, found = SiteData(two_sites["north"], study).rows.assign(site="north")[:35], {}
    for where, precision in (("cpu", "float32"), (device, "auto"), (device, "bfloat16")):
        chosen = choose_device(Compute(device=where, precision=precision))
        found[precision] = FeatureCache(study.model, weights, {"north": tmp_path / "cache"}, chosen, list).of(
            rows
        )
    assert len(list((tmp_path / "cache").iterdir())) == 2 + (device == "cuda")
    np.testing.assert_allclose(found["auto"], found["float32"], atol=1e-4)
    assert 1e-4 < np.abs(found["bfloat16"] - found["float32"]).max() < 0.2


@pytest.mark.parametrize(
    "settings",
    [
        {"train": {"rounds": 2, "augment": {"crop": 0.7, "colour_jitter": 0.2}}},
        {"model": VIT, "train": {"optimizer": "lbfgs", "rounds": 5}},
    ],
    ids=["network", "head"],
)
def test_predict_on_any_device_gives_the_runs_scores(device, settings, federation, two_sites, tmp_path):
    hospitals = federation()
    hospitals.run(write_study(tmp_path, **settings), f"compute.device={device}", "compute.precision=auto")
    scores = read_csv(hospitals.output("north") / "scores/fedavg/global-fold-0.csv")
    model, photographs = hospitals.download / "models/fedavg/fold-0.safetensors", two_sites["north"].parent
    for where in {"cpu", device}:
        table = ocufed.predict(model, photographs / "photographs", device=where).set_index("image")
        np.testing.assert_allclose(table["score"][scores["source"]], scores["p_1"].astype(float), atol=1e-4)
