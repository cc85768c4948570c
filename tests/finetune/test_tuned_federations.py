"""Whole studies with `finetune`, and what is done with their models."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from finding_sites import POLICY, SCREENING
from in_process import PowerCut
from ocufed.actions import estimate
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.federation.shareables import read_answer
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.inference.cautions import FARTHEST, distances
from ocufed.inference.export import export
from ocufed.inference.prediction import predict
from ocufed.models.ensemble import load_ensemble
from ocufed.report.run import open_run
from ocufed.report.sections.methods import methods_section
from ocufed.report.sections.rounds import rounds_section
from ocufed.stored.scores import ScoreFiles
from ocufed.study.loading import WITHOUT_MASKS, read_study_file
from small_sites import STUDY, make_site
from tuned_studies import TUNED

ONE_ROUND = "finetune={rounds: 1, warmup_epochs: 0}"


@pytest.fixture
def no_site_page(monkeypatch):
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)


def pixels_of(paths):
    return to_tensor(np.stack([read_image(path) for path in paths]))


def finished(hospitals, study, *changes):
    record = hospitals.run(study, *changes)
    assert record.finished, record.failure
    return record


def test_a_tuned_model_is_a_plain_file_that_knows_its_training_features(federation, two_sites, tmp_path):
    hospitals = federation()
    arms = "arms={fedavg: {strategy: fedprox, personalize: {epochs: 1}}}"
    record = finished(hospitals, TUNED, arms, "finetune={rank: 2, lr: 0.002}")
    model = hospitals.download / "models/fedavg/fold-0.safetensors"
    ensemble, info = load_ensemble(model)
    data = {site: SiteData(folder, record.study) for site, folder in two_sites.items()}

    # The file, whose adapters are merged, gives the scores that the sites found with them.
    table = ScoreFiles(hospitals.output("north")).read("fedavg", "global", 0)
    scores = ensemble(pixels_of(data["north"].rows["path"][table["case"]])).numpy()
    np.testing.assert_allclose(scores, table.filter(regex="^p_?[01]$"), atol=1e-5)

    trained = pd.concat(each.split(0, "train") for each in data.values())
    features = ensemble.encoders[0](pixels_of(trained["path"])).double().numpy()
    np.testing.assert_allclose(info.training_features.mean, features.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(info.training_features.sd, features.std(axis=0), atol=1e-4)
    noise = ensemble.encoders[0](torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))).numpy()
    assert distances(features, info.training_features).mean() < 1.1
    assert distances(noise, info.training_features).min() > FARTHEST
    sent = [
        read_answer(answer).tensors["moments"]
        for _, task, _, answer in hospitals.answers
        if task == "moments"
    ]
    assert len(sent) == 4 and {each["mean"].dtype.name for each in sent} == {"uint64"}

    run = open_run(hospitals.download)
    methods = " ".join(block.text for block in methods_section(run).blocks[:-1])
    for words in ("L-BFGS", "adapters of rank 2", "(FedProx)", "grade 3 and up", "gamma", "rate of 0.0002"):
        assert words in methods
    assert "he setting" not in methods
    assert next(each for each in rounds_section(run).blocks if each.name == "rounds-finetuning").strips

    photographs = two_sites["north"].parent / "photographs"
    predict(model, next(photographs.iterdir()), attention=tmp_path / "maps")
    assert Image.open(next((tmp_path / "maps").iterdir())).width
    adapt(
        model, make_site(tmp_path / "new", [0, 2] * 20, seed=9), AdaptOptions(tmp_path / "ours.safetensors")
    )
    assert load_ensemble(tmp_path / "ours.safetensors")[1].model.trainable == "all"
    # It raises unless the graph gives the model's probabilities.
    export(model, tmp_path / "model.onnx")


def test_at_a_rate_near_zero_each_model_is_its_own_head(federation, no_site_page):
    arms = {name: {"strategy": name} for name in ("local", "pooled", "fedavg")}
    arms |= {f"{name}-head": arm | {"finetune": None} for name, arm in arms.items()}
    hospitals = federation(policy={"min_cell": 1})
    changes = ONE_ROUND, "finetune={lr: 1.0e-9, head_lr: 1.0e-9, blocks: 1}", "evaluation.folds=2"
    finished(hospitals, TUNED | {"arms": arms}, *changes)
    files = hospitals.weights()
    heads = [name for name in files if "-head/" in name]
    assert len(heads) > 8
    for name in heads:
        tuned = files[name.replace("-head/", "/")]
        assert tuned.keys() == files[name].keys()
        assert max(np.abs(tuned[key] - array).max() for key, array in files[name].items()) < 1e-4
    one, other = (files[f"server/fedavg/fold-{fold}"]["head.weight"] for fold in (0, 1))
    assert np.abs(one - other).max() > 0.01


def test_a_power_cut_at_each_task_of_the_stage_changes_no_bit(federation, no_site_page):
    arms = {"a": {"strategy": "scaffold", "finetune": {"blocks": 1}}}
    study = TUNED | {"arms": arms, "federation": {"compression": "int8"}}
    calm, stormy, cut = federation(), federation(), set()
    finished(calm, study)

    def once(site, task, config, answer):
        in_stage = config.step == 1 and task != "describe"
        if site == "north" and in_stage and (task, config.round) not in cut:
            cut.add((task, config.round))
            raise PowerCut

    stormy.outside = once
    for attempt in itertools.count():
        try:
            assert stormy.run(study, resume=attempt > 0).finished
            break
        except PowerCut:
            continue
    assert cut == {("receive", 0), ("train", 1), ("train", 2), ("validate", 2), ("moments", 0)}
    np.testing.assert_equal(stormy.weights(), calm.weights())


def test_masks_with_compression_keep_the_small_changes_of_a_first_round(federation, no_site_page):
    arms = {"tuned": {"strategy": "fedavg"}, "head": {"strategy": "fedavg", "finetune": None}}
    name, changes = "encoder.trunk.blocks.2.mlp.fc1.weight", []
    for compression in ("none", "int8"):
        hospitals, settings = federation(), "finetune={lr: 0.000004, blocks: 1}"
        finished(
            hospitals, TUNED | {"arms": arms}, ONE_ROUND, settings, f"federation.compression={compression}"
        )
        files = hospitals.weights()
        changes.append(files["server/tuned/fold-0"][name] - files["server/head/fold-0"][name])
    assert np.linalg.norm(changes[1] - changes[0]) < 0.03 * np.linalg.norm(changes[0])


def test_it_follows_training_in_steps_and_only_models_with_a_file_send_moments(federation, no_site_page):
    arms = {"alone": {"strategy": "local"}, "joint": {"strategy": "fedadam"}}
    study = STUDY | {"arms": arms, "finetune": {"blocks": 1}, "final": True, "keep_models": "final"}
    hospitals = federation(policy={"min_cell": 1})
    changes = ONE_ROUND, "train.rounds=1", "evaluation.leave_site_out=true", WITHOUT_MASKS
    record = finished(hospitals, study, *changes)
    steps = {config.step for _, task, config, _ in hospitals.answers if task == "moments"}
    assert [record.plan.steps[step].title for step in steps] == ["final, finetune"]
    files = hospitals.weights()
    assert "training_features.mean" in files["server/joint/final"]
    # Each site has frozen a backbone of its own.
    first = [files[f"{site}/alone/local-final"]["encoder.trunk.stages.0.0.weight"] for site in study["sites"]]
    assert not np.array_equal(*first)


def test_the_moments_are_under_the_rule_against_small_groups_without_any_exact_head(
    federation, two_sites, tmp_path
):
    hospitals = federation(two_sites | {"north": make_site(tmp_path / "rare", [2] * 5 + [0] * 45)})
    study = STUDY | {"finetune": {}, "evaluation": {"folds": 5}, "final": True}
    assert "would describe too few patients" in hospitals.run(study, WITHOUT_MASKS).failure
    assert {task for _, task, _, _ in hospitals.answers} == {"describe"}


def test_several_findings_are_tuned_and_a_site_changes_none_that_it_does_not_label(
    federation, finding_sites, no_site_page
):
    hospitals = federation({name: finding_sites[name] for name in ("north", "south")}, policy=POLICY)
    study = TUNED | {"task": SCREENING["task"], "arms": {"a": {"strategy": "fedavg", "personalize": {}}}}
    finished(hospitals, study, ONE_ROUND, "finetune.rank=2", "arms.a.personalize.epochs=1")
    files = hospitals.weights()
    shared, own = files["server/a/fold-0"], files["north/a/personalized-fold-0"]
    assert all(np.array_equal(own[name], shared[name]) for name in own if name.startswith("encoder."))
    assert (own["head.weight"] != shared["head.weight"]).any(axis=1).tolist() == [True] * 4 + [False] * 2


def test_the_estimate_counts_the_rounds_and_the_pass_for_the_moments(two_sites, monkeypatch):
    study = read_study_file(TUNED).study
    stage = next(each for each in estimate.plan_study(study).stages.values() if each.tuning)
    rows = SiteData(two_sites["south"], study).rows
    assert estimate._timed(study, stage, rows, 2).training > 0

    def seconds(pace):
        monkeypatch.setattr(estimate, "measure_pace", lambda *_: pace)
        return estimate.estimate(study, two_sites, {}).seconds

    # 73 images train, 9 validate and 21 are tested, of 108 whose features are cached.
    expected = 108 + 2 * (73 * 1000 + 9) + 73 + 9 + 21
    assert seconds(estimate.Timing(1000, 1, 0)) - seconds(estimate.Timing(0, 0, 0)) == pytest.approx(expected)
