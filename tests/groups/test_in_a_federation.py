"""What the server and the reader of a report get from whole runs, with the minimum and without it."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from ocufed.checks.study import simulation_problems
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.federation.shareables import read_answer
from ocufed.groups.history import RECORD_FILE, digest, read_record
from ocufed.models.ensemble import load_ensemble
from ocufed.recipe import TrainSettings
from ocufed.report.build import build_report
from ocufed.study.loading import read_study_file
from ocufed.training.head import HeadFitter
from ocufed.withdrawal.plan import Request
from ocufed.withdrawal.task import withdraw
from small_sites import MARKER, STUDY, UNMASKED, make_site, write_study

HEAD = {"model": STUDY["model"] | {"trainable": "head"}, "train": {"optimizer": "lbfgs", "rounds": 3}}


def features_of(model, rows):
    with torch.no_grad():
        pixels = to_tensor(np.stack([read_image(path) for path in rows["path"]]))
        return load_ensemble(model)[0].members[0].encoder(pixels).double().numpy()


def test_the_server_gets_a_diseased_patients_features_only_with_the_minimum_off(
    federation, two_sites, tmp_path
):
    sites = two_sites | {"north": make_site(tmp_path / "rare", [2] * 5 + [0] * 45)}
    study = write_study(tmp_path, **HEAD, evaluation={"folds": 5}, final=True, privacy=UNMASKED)

    hospitals = federation(sites)
    assert "would describe too few patients" in hospitals.run(study).failure
    assert {task for _, task, _, _ in hospitals.answers} == {"describe"}

    hospitals = federation(sites, policy={"min_cell": 1})
    record, sums = hospitals.run(study), []
    for site, task, config, answer in hospitals.answers:
        if site == "north" and task == "moments":
            mean = read_answer(answer).tensors["moments"]["mean"]
        elif site == "north" and task == "gradient" and config.round == 1:
            told = read_answer(answer)
            # At a head of zeros, the gradient is the mean of (1/2 - label) * features.
            sums.append(
                (mean / 2 - told.tensors["gradient"]["head.weight"][1])
                * told.documents["curves"].training.images
            )
    data = SiteData(sites["north"], record.study)
    ill = features_of(hospitals.download / "models/fedavg/final.safetensors", data.rows.query("target == 1"))
    errors = np.abs((sums[-1] - np.array(sums[:-1]))[:, None] - ill).max(axis=2)
    assert errors.min() < 1e-3 * np.abs(ill).max()


@pytest.mark.parametrize("arm", ["fedavg", "pooled"])
def test_two_final_models_around_a_withdrawal_differ_by_five_of_each_class(federation, tmp_path, arm):
    sites = {
        name: make_site(tmp_path / name, [0, 2] * 30, seed) for seed, name in enumerate(["north", "south"])
    }
    study = write_study(tmp_path, **HEAD, final=True, arms={"a": {"strategy": arm}})
    hospitals = federation(sites)
    before = SiteData(sites["south"], hospitals.run(study).study)
    old = shutil.copy(hospitals.download / "models/a/final.safetensors", tmp_path / "old.safetensors")
    gone = before.split(0, "train")["patient"].iloc[0]
    features = features_of(old, before.rows)

    withdraw(Request(sites["south"], gone))
    if arm == "pooled":
        # A simulation keeps its records in the site's folder, and `check` reads them there.
        (warning,) = (
            each
            for each in simulation_problems(read_study_file(study), sites, {}, None)
            if "back" in each.text
        )
        assert warning.warning and "holds back 9 patients" in warning.text
        hospitals = federation(sites)
    record = hospitals.run(study)
    assert [each.held_back for each in record.sites.values()] == [0, 9]
    assert "Site south held back 9 labelled images" in build_report(hospitals.download).read_text()

    means = [
        load_ensemble(each)[1].training_features.mean
        for each in (old, hospitals.download / "models/a/final.safetensors")
    ]
    difference = 120 * np.array(means[0]) - 110 * np.array(means[1])

    kept = hospitals.output("south") / RECORD_FILE
    held = before.rows["patient"].map(digest).isin(read_record(kept).held_back)
    ten = features[held | (before.rows["patient"] == gone)]
    assert len(ten) == 10 and MARKER not in kept.read_text()
    np.testing.assert_allclose(difference, ten.sum(axis=0), atol=1e-3 * np.abs(features).max())


def test_a_feature_that_few_patients_activate_is_in_no_sum():
    rows = pd.DataFrame(
        {"site": ["north"] * 12 + ["south"] * 6, "patient": np.arange(18) // 2, "target": [0, 1] * 9}
    )
    features = np.ones((18, 3), np.float32)
    features[4:12, 1], features[6:12, 2] = 0, 0
    fitter = HeadFitter(
        TrainSettings(), [2], rows, SimpleNamespace(of=lambda rows: features), fewest_active=3
    )
    # At north, the second feature is in four photographs, but of two patients.
    assert fitter.features.sum(axis=0).tolist() == [18, 6, 12]
