import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.errors import OcufedError
from ocufed.models.encoder import Encoder
from ocufed.models.ensemble import load_ensemble
from ocufed.recipe import ModelSettings
from ocufed.study.loading import load_study
from ocufed.study.planner import plan_study
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache, FeatureExtractor
from ocufed.training.start import fresh_weights
from small_sites import make_site, write_study

VIT = {"name": "tiny_vit", "size": 32, "pretrained": False, "trainable": "head", "layers": [2, 4]}
CNN = {"name": "tiny_cnn", "size": 32, "pretrained": False, "trainable": "head"}
TRAIN = {"optimizer": "lbfgs", "rounds": 100, "penalty": 30}
PROBE = {"strategy": "linear_probe"}
ARMS = {
    "local": {"strategy": "local"},
    "pooled": {"strategy": "pooled"},
    "federated": {"strategy": "fedavg", "personalize": {}},
}


def pixels(rows):
    return to_tensor(np.stack([read_image(path) for path in rows["path"]]))


@pytest.mark.parametrize("model", [VIT, CNN], ids=["vit", "cnn"])
def test_federated_pooled_and_local_heads_are_scikit_learns(federation, two_sites, tmp_path, model):
    hospitals = federation()
    study = hospitals.run(write_study(tmp_path, model=model, train=TRAIN, arms=ARMS)).study
    data = {name: SiteData(folder, study) for name, folder in two_sites.items()}
    test = data["north"].split(0, "test")
    for path, sites in (
        (hospitals.download / "models/federated/fold-0.safetensors", data),
        (hospitals.download / "models/pooled/fold-0.safetensors", data),
        (hospitals.output("south") / "models/local/local-fold-0.safetensors", ["south"]),
    ):
        ours, info = load_ensemble(path)
        encoder, rows = ours.members[0].encoder, pd.concat([data[site].split(0, "train") for site in sites])
        theirs = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 30, tol=1e-9, max_iter=1000))
        theirs.fit(encoder(pixels(rows)).double().numpy(), rows["target"])
        expected = theirs.predict_proba(encoder(pixels(test)).double().numpy())
        np.testing.assert_allclose(ours(pixels(test)), expected, atol=5e-3)
        if sites is data:
            np.testing.assert_allclose(info.training_features.mean, theirs[0].mean_, atol=1e-4)
            np.testing.assert_allclose(info.training_features.sd, theirs[0].var_ ** 0.5, atol=1e-4)


@pytest.mark.parametrize("change", ["train.balance=class_weights", "train.loss=focal"])
def test_class_weights_are_those_of_the_pooled_images(federation, two_sites, tmp_path, change):
    lopsided = make_site(tmp_path / "lopsided", [2] * 27 + [0] * 5, seed=4)
    hospitals, arms = federation(two_sites | {"south": lopsided}), {"pooled": ARMS["pooled"], "a": PROBE}
    study = hospitals.run(write_study(tmp_path, model=CNN, train=TRAIN, arms=arms), change).study
    images = pixels(SiteData(two_sites["north"], study).rows)
    pooled, federated = (
        load_ensemble(hospitals.download / f"models/{arm}/fold-0.safetensors")[0] for arm in arms
    )
    np.testing.assert_allclose(federated(images), pooled(images), atol=1e-3)


def test_a_given_head_is_the_start_and_the_penalty_pulls_towards_it(federation, tmp_path):
    study, first = write_study(tmp_path, model=CNN, train=TRAIN, arms={"a": PROBE}), federation()
    first.run(study, "train.penalty=0.1")
    given = first.weights()["server/a/fold-0"]["head.weight"]

    def head(*changes):
        hospitals = federation()
        record = hospitals.run(study, *changes, init=first.download / "models/a/fold-0.safetensors")
        assert record.init_trained_at == ["north", "south"]
        return hospitals.weights()["server/a/fold-0"]["head.weight"], next(
            iter(record.stages.values())
        ).from_init

    np.testing.assert_equal(head("train.rounds=1"), (given, "model"))
    assert np.abs(head("train.penalty=1e6")[0] - given).max() < 1e-3 * np.abs(given).max()
    blank, taken = head("train.rounds=1", "task.labels=grade_0_against_3", "sites=[north]")
    assert taken == "encoder" and not blank.any()


@pytest.mark.parametrize(("rounds", "expected"), [(2, [["north", "south"], ["global"]]), (200, [[], []])])
def test_a_head_that_runs_out_of_rounds_is_on_record(federation, tmp_path, rounds, expected):
    study = write_study(tmp_path, model=CNN, train=TRAIN, arms={"local": ARMS["local"], "a": PROBE})
    record = federation().run(study, f"train.rounds={rounds}")
    assert [stage.unconverged for stage in record.stages.values()] == expected


def test_a_loss_that_is_not_smooth_is_refused(tmp_path):
    with pytest.raises(OcufedError, match="needs a smooth loss"):
        load_study(write_study(tmp_path, model=CNN, train=TRAIN), ["train.loss=ordinal"])


def test_each_image_is_computed_once_over_folds_arms_layers_and_studies(federation, tmp_path, monkeypatch):
    computed, compute = [], FeatureExtractor._compute
    monkeypatch.setattr(
        FeatureExtractor,
        "_compute",
        lambda *given: computed.append(given[-1][0].tobytes()) or compute(*given),
    )
    hospitals = federation()
    study = write_study(tmp_path, model=VIT, train=TRAIN, arms=ARMS, evaluation={"folds": 2})
    assert hospitals.run(study, "train.rounds=3").finished
    assert hospitals.run(study, "train.rounds=3", "model.layers=[1]", "arms.pooled=null").finished
    assert len(computed) == len(set(computed)) == 55 + 48


def test_layers_join_the_class_token_with_the_mean_and_maximum_of_the_patches():
    encoder, images = Encoder(ModelSettings(**VIT | {"layers": [4]})).eval(), torch.rand(2, 3, 32, 32)
    tokens = encoder.trunk.forward_features(encoder.normalise(images))
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)], 1)
    torch.testing.assert_close(encoder(images), expected)


def test_features_depend_neither_on_the_cores_nor_on_the_images_beside_them(two_sites, tmp_path):
    study = load_study(write_study(tmp_path, model=VIT, train=TRAIN))
    weights = fresh_weights(study, plan_study(study).steps[0], pretrained=False)
    rows = SiteData(two_sites["north"], study).rows.assign(site="north")
    twin = shutil.copy(rows["path"][0], tmp_path)
    rows = pd.concat([rows[:9], rows[:1].assign(path=twin)])

    def features(cores, rows):
        folders = {"north": tmp_path / str(cores)}
        torch.set_num_threads(cores)
        try:
            found = FeatureCache(
                study.model, weights, folders, choose_device(study.compute), lambda: None
            ).of(rows)
            assert torch.get_num_threads() == cores
            return found
        finally:
            torch.set_num_threads(1)

    together = features(3, rows)
    np.testing.assert_array_equal(together, np.concatenate([features(1, rows[i : i + 1]) for i in range(10)]))
    assert len(np.unique(together, axis=0)) == 9
