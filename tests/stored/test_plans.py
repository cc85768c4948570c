"""A run stores its plan, and runs of format 1 get the plan that they followed."""

import json
from dataclasses import replace

import numpy as np
import pytest

from in_process import PowerCut
from ocufed.report.build import build_report
from ocufed.stored.plans import StoredPlan
from ocufed.stored.upgrades.format_1_plan import format_1_plan
from ocufed.stored.upgrades.runs import upgrade_run
from ocufed.study import planner
from ocufed.study.loading import load_study, preset_files, read_study_file
from ocufed.study.planner import plan_study
from report.synthetic_run import as_first_release
from small_sites import write_study

HEAD = {"model": {"trainable": "head"}, "train": {"optimizer": "lbfgs", "rounds": 100}}


def keys(plan):
    return [(key, stage.frozen_key) for key, stage in plan.stages.items()]


def given_study(onnx):
    source = {"sha256": "0" * 64, "threshold": 0.5, "trained_at": ["x"], "onnx": onnx}
    arm = {"strategy": "given", "model": {"size": 32}, "source": source}
    document = {"name": "v", "task": {"images": "fundus"}, "sites": [], "external": ["a"], "arms": {"g": arm}}
    return read_study_file(document).study


def cut_in_round(hospitals, study, number):
    def cut(site, task, config, data):
        if config.round == number:
            raise PowerCut

    usual, hospitals.before = hospitals.before, cut
    with pytest.raises(PowerCut):
        hospitals.run(study)
    hospitals.before = usual
    hospitals.answers.clear()


@pytest.mark.parametrize("preset", preset_files())
def test_a_plan_is_read_back_as_it_was_written(preset):
    plan = plan_study(load_study(preset))
    read = StoredPlan.model_validate_json(StoredPlan.of(plan).model_dump_json()).load()
    assert read == plan and keys(read) == keys(plan)


def test_arms_that_differ_only_in_scope_get_the_same_method_and_settings(tmp_path):
    for settings, method in (({}, "fedavg"), (HEAD, "exact_head")):
        arms = {name: {"strategy": name} | settings for name in ("local", "pooled", "fedavg")}
        stages = list(plan_study(load_study(write_study(tmp_path, arms=arms))).stages.values())
        assert [stage.scope for stage in stages] == ["local", "pooled", "federated"]
        (stage,) = {replace(each, scope="federated") for each in stages}
        assert stage.method.name == method


def test_a_key_is_the_same_however_a_number_is_written():
    graph = {"size": 32, "output": "logits"}
    written = ({}, {"mean": [0, 0, 0]}, {"mean": [0.0, 0.0, 0.0], "std": [1, 1.0, 1]}, {"mean": [0, 0, 0.5]})
    *same, other = (keys(plan_study(given_study(graph | each))) for each in written)
    assert same[0] == same[1] == same[2] != other


@pytest.mark.parametrize(
    ("onnx", "key"),
    [
        (None, "given-e87a10207289"),
        ({"size": 32, "output": "logits"}, "given-83e0f5c15249"),
        ({"size": 32, "output": "logits", "mean": [0.5, 0.5, 0.5]}, "given-747b5b591727"),
    ],
)
def test_a_given_model_gets_the_key_that_release_0e692c5_gave_it(onnx, key):
    assert format_1_plan(given_study(onnx).model_dump(mode="json"))["steps"][0]["key"] == key


def test_a_finished_run_is_reported_without_the_planner(federation, tmp_path, monkeypatch):
    hospitals = federation()
    hospitals.run(write_study(tmp_path, train={"rounds": 1}, final=True))
    monkeypatch.setattr(planner, "_models", None)
    assert build_report(hospitals.download).is_file()


def test_a_run_resumes_to_the_same_bits_after_its_keys_have_changed(federation, tmp_path, monkeypatch):
    arms = {"a": {"strategy": "scaffold", "model": {"trainable": "last_stage"}}}
    study, calm, hospitals = write_study(tmp_path, arms=arms), federation(), federation()
    before = calm.run(study)
    cut_in_round(hospitals, study, 3)
    key = planner._key
    monkeypatch.setattr(planner, "_key", lambda kind, content: key(kind, [content]))
    after = hospitals.run(study, resume=True)
    assert after.finished and after.stages.keys().isdisjoint(before.stages)
    assert {config.round for _, task, config, _ in hospitals.answers if task == "train"} == {3}
    np.testing.assert_equal(hospitals.weights(), calm.weights())


def test_a_run_that_was_planned_otherwise_is_not_resumed_and_is_kept(federation, tmp_path, monkeypatch):
    study, hospitals = write_study(tmp_path), federation()
    cut_in_round(hospitals, study, 2)
    with monkeypatch.context() as patch:
        patch.setattr(planner, "folds_of", lambda study: [0, 0])
        assert "planned other steps" in hospitals.run(study, resume=True).failure
    assert hospitals.run(study, resume=True).finished


def test_an_unfinished_search_of_the_first_release_starts_again(federation, tmp_path):
    hospitals = federation()
    cut_in_round(hospitals, write_study(tmp_path, arms={"a": {"strategy": "fedavg"} | HEAD}), 3)
    (path,) = hospitals.folder.glob("server/runs/*/summaries/run.json")
    first = as_first_release(json.loads(path.read_bytes()))
    second = json.loads(json.dumps(first)) | {"init_trained_at": []}
    rounds = [
        len(stage["rounds"]) for run in (first, second) for stage in upgrade_run(run)["stages"].values()
    ]
    assert rounds == [0, 2]
