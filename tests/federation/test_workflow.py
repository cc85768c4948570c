"""FLARE's own `ScatterAndGather` runs the rounds, as its events show."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants
from nvflare.app_common.app_event_type import AppEventType

import in_process
from in_process import PowerCut
from ocufed.federation.job import write_job
from ocufed.federation.shareables import read_answer
from ocufed.study.loading import read_study_file
from small_sites import UNMASKED, write_study

ROUND = [
    AppEventType.ROUND_STARTED,
    AppEventType.AFTER_CONTRIBUTION_ACCEPT,
    AppEventType.AFTER_CONTRIBUTION_ACCEPT,
    AppEventType.AFTER_AGGREGATION,
    AppEventType.AFTER_LEARNABLE_PERSIST,
    AppEventType.ROUND_DONE,
]


@pytest.fixture
def events(monkeypatch):
    """Each event of a round, with FLARE's count of the round and a copy of the variate that it holds."""
    seen, fire = [], in_process.Engine.fire_event

    def noting(engine, event, fl_ctx):
        if event == AppEventType.AFTER_CONTRIBUTION_ACCEPT:
            assert fl_ctx.get_prop(AppConstants.AGGREGATION_ACCEPTED) is True
        if event in ROUND:
            variate = fl_ctx.get_prop(AlgorithmConstants.SCAFFOLD_CTRL_GLOBAL) or {}
            seen.append(
                (
                    event,
                    fl_ctx.get_prop(AppConstants.CURRENT_ROUND),
                    {k: a.copy() for k, a in variate.items()},
                )
            )
        fire(engine, event, fl_ctx)

    monkeypatch.setattr(in_process.Engine, "fire_event", noting)
    return seen


@pytest.mark.parametrize("strategy", ["fedavg", "scaffold"])
def test_each_update_is_accepted_then_aggregated_and_persisted(
    federation, all_sites, tmp_path, events, strategy
):
    study, hospitals = (
        write_study(tmp_path, external=["coast"], arms={"a": {"strategy": strategy}}),
        federation(all_sites),
    )
    assert hospitals.run(study).finished
    assert [each[:2] for each in events] == [(event, number) for number in range(3) for event in ROUND]
    assert {site for site, task, *_ in hospitals.answers if task == "train"} == {"north", "south"}


def test_flare_adds_up_the_variate_from_the_sites_changes(federation, tmp_path, events):
    hospitals = federation()
    hospitals.run(write_study(tmp_path, arms={"a": {"strategy": "scaffold"}}, privacy=UNMASKED))
    # North trains on 39 images, and south on 34.
    shares = {"north": 39 / 73, "south": 34 / 73}
    changes = [
        shares[site] * read_answer(answer).tensors["variates"]["head.weight"]
        for site, task, _, answer in hospitals.answers
        if task == "train"
    ]
    assert np.abs(sum(changes)).max() > 1e-3
    np.testing.assert_allclose(events[-1][2]["head.weight"], sum(changes), atol=1e-6)


def test_a_resumed_workflow_starts_at_the_round_that_was_cut(federation, tmp_path, events):
    def cut(site, task, config, data):
        if config.round == 3:
            raise PowerCut

    study, hospitals = write_study(tmp_path), federation()
    usual, hospitals.before = hospitals.before, cut
    with pytest.raises(PowerCut):
        hospitals.run(study)
    hospitals.before = usual
    events.clear()
    assert hospitals.run(study, resume=True).finished
    assert [each[:2] for each in events] == [(event, 2) for event in ROUND]


def test_early_stopping_ends_the_loop_after_a_whole_round_and_not_the_job(
    federation, tmp_path, events, monkeypatch
):
    monkeypatch.setattr("ocufed.training.selection.loss_change", lambda before, after: 1)
    assert (
        federation(policy={"min_cell": 2})
        .run(write_study(tmp_path, train={"rounds": 9, "patience": 1}))
        .finished
    )
    # Round 2 is no better than round 1, which the server learns with round 3's updates.
    assert [each[:2] for each in events] == [(event, number) for number in range(3) for event in ROUND]


def test_every_class_that_a_job_names_is_defined_in_that_module(tmp_path):
    arms = {name: {"strategy": name} for name in ("fedavg", "scaffold")}
    write_job(read_study_file(write_study(tmp_path, arms=arms)), tmp_path / "job")
    paths = set()
    for config in (tmp_path / "job").glob("*/config/*.json"):
        json.loads(config.read_text(), object_hook=lambda part: paths.add(part.get("path", "")))
    ours = [path.rpartition(".") for path in paths if path.startswith("ocufed.")]
    assert len(ours) == 11
    for module, _, name in ours:
        assert getattr(import_module(module), name).__module__ == module
        assert Path(import_module(module).__file__).stem == module.rpartition(".")[2]
