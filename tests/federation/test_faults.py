"""Bad answers, lost sites, full disks, and resuming after each."""

import errno
import gc
import itertools
import os
import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from nvflare.apis.fl_component import FLComponent

from in_process import PowerCut
from ocufed.errors import OcufedError
from ocufed.federation.shareables import pack_answer, read_answer
from ocufed.report.build import build_report
from ocufed.stored import tensor_file
from ocufed.stored.runs import EVALUATION_FILE
from small_sites import UNMASKED, write_study


def not_a_number(message):
    message.tensors["weights"]["head.bias"] = np.array([np.nan, 0], np.float32)


def wrong_shape(message):
    message.tensors["weights"]["head.bias"] = np.zeros(3, np.float32)


def old_round(message):
    message.documents["task_id"].round -= 1


def no_update(message):
    del message.tensors["weights"]


def assert_claims_nothing(hospitals, record):
    assert not record.finished and not hospitals.weights()
    with pytest.raises(OcufedError, match="failed, so it has no results"):
        build_report(hospitals.download)
    assert not (hospitals.download / "report.html").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (not_a_number, "not finite"),
        (wrong_shape, "wrong names, shapes"),
        (old_round, "for round 1"),
        (no_update, "sent no weights"),
    ],
)
def test_a_bad_update_ends_the_run_and_names_site_and_cause(federation, tmp_path, spoil, cause):
    def spoiled(site, task, config, answer):
        if (site, task, config.round) == ("south", "train", 2):
            spoil(message := read_answer(answer))
            return pack_answer(message)

    hospitals = federation()
    hospitals.outside = spoiled
    # Even a study that tolerates silence does not tolerate nonsense.
    record = hospitals.run(write_study(tmp_path, federation={"min_sites": 1}, privacy=UNMASKED))
    assert "Site south" in record.failure and cause in record.failure
    assert_claims_nothing(hospitals, record)


def test_divergence_is_named(federation, tmp_path):
    hospitals = federation()
    record = hospitals.run(
        write_study(tmp_path), "train={optimizer: sgd, lr: 100, weight_decay: 100, local_epochs: 9}"
    )
    assert "Site south failed" in record.failure and "not finite" in record.failure
    assert_claims_nothing(hospitals, record)


def test_a_full_card_is_named_with_its_remedy(federation, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("ocufed.training.trainer.optimize", full)
    hospitals = federation()
    record = hospitals.run(write_study(tmp_path))
    assert "ran out of memory. Set compute.micro_batch" in record.failure
    assert_claims_nothing(hospitals, record)


def test_a_silent_site_is_named_and_the_run_resumes(federation, tmp_path):
    study, calm, hospitals = write_study(tmp_path), federation(), federation()
    calm.run(study)
    hospitals.before = lambda site, task, config, data: (site, config.round) != ("north", 2)
    record = hospitals.run(study)
    assert record.failure.startswith("Site north did not answer the task 'train' within")
    assert_claims_nothing(hospitals, record)
    hospitals.before = calm.before
    assert hospitals.run(study, "federation.timeout=99", resume=True).failure is None
    np.testing.assert_equal(hospitals.weights(), calm.weights())


SIMCLR = {"method": "simclr", "rounds": 2}
PERSONALIZE = {"epochs": 2}
EVERY_PHASE = {
    "local": {"strategy": "local", "pretrain": SIMCLR},
    "pooled": {"strategy": "pooled"},
    "fedavg": {"strategy": "fedavg", "train": {"patience": 1, "rounds": 4}},
    "fedprox": {
        "strategy": "fedprox",
        "mu": "adaptive",
        "model": {"trainable": "last_stage"},
        "personalize": PERSONALIZE,
    },
    "scaffold": {
        "strategy": "scaffold",
        "pretrain": SIMCLR | {"public": {"name": "open", "site": "north", "epochs": 2}},
    },
    "fedadam": {"strategy": "fedadam"},
    "head": {
        "strategy": "fedavg",
        "model": {"trainable": "head"},
        "train": {"optimizer": "lbfgs"},
        "personalize": {},
    },
}


@pytest.mark.parametrize("arm", EVERY_PHASE)
def test_a_power_cut_at_every_task_changes_no_weight_and_costs_one_round(
    federation, all_sites, tmp_path, arm
):
    study = write_study(tmp_path, arms={arm: EVERY_PHASE[arm]}, share_local_models=True)
    options = {"public": {"open": all_sites["coast"]}, "policy": {"share_local_models": True}}
    calm, stormy = federation(**options), federation(**options)
    assert calm.run(study).finished

    cut = set()

    def once_after_the_last_site_has_worked(site, task, config, answer):
        moment = task, config.step, config.round
        if site == "north" and moment not in cut:
            cut.add(moment)
            raise PowerCut

    stormy.outside = once_after_the_last_site_has_worked
    for attempt in itertools.count():
        try:
            record = stormy.run(study, resume=attempt > 0)
            break
        except PowerCut:
            continue
    assert record.finished and attempt > 6
    np.testing.assert_equal(stormy.weights(), calm.weights())
    assert (stormy.download / EVALUATION_FILE).read_bytes() == (calm.download / EVALUATION_FILE).read_bytes()

    def rounds(hospitals):
        return [(t, o.step, o.round) for s, t, o, _ in hospitals.answers if s == "north" and o.round]

    # The answers that a cut swallowed are not listed, so no round on this list was done again.
    assert rounds(stormy) == rounds(calm)


@pytest.mark.parametrize("where", ["south", "server"])
def test_a_full_disk_is_named_and_the_last_good_state_resumes(federation, tmp_path, monkeypatch, where):
    study, calm, hospitals = write_study(tmp_path), federation(), federation()
    calm.run(study)
    write = tensor_file.write_atomically

    def full(path, *data, sync):
        if path.is_relative_to(hospitals.folder / where) and path.name == "2.safetensors":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *data, sync=sync)

    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "write_atomically", full)
        failure = hospitals.run(study).failure
    assert where in failure and "disk is full" in failure
    assert hospitals.run(study, resume=True).finished
    np.testing.assert_equal(hospitals.weights(), calm.weights())


def interrupted(hospitals, study, number=3):
    def cut(site, task, config, data):
        if config.round == number:
            raise PowerCut

    usual, hospitals.before = hospitals.before, cut
    with pytest.raises(PowerCut):
        hospitals.run(study)
    hospitals.before = usual


@pytest.mark.parametrize(
    ("where", "strategy", "damaged"),
    [
        ("south", "scaffold", "2"),
        ("server", "scaffold", "2"),
        ("south", "local", "2"),
        ("south", "fedavg", "12"),
    ],
)
def test_a_checkpoint_that_was_cut_short_is_named_and_the_last_good_one_resumes(
    federation, tmp_path, where, strategy, damaged
):
    study, calm, hospitals = (
        write_study(tmp_path, arms={"a": {"strategy": strategy}}),
        federation(),
        federation(),
    )
    calm.run(study)
    interrupted(hospitals, study)
    for path in (hospitals.folder / where).rglob(f"[{damaged}].safetensors"):
        path.write_bytes(path.read_bytes()[:1000])
    for number in damaged[::-1]:
        failure = hospitals.run(study, resume=True).failure
        assert "cut short" in failure and failure.endswith(f"goes on from round {number}.")
    assert hospitals.run(study, resume=True).finished
    np.testing.assert_equal(hospitals.weights(), calm.weights())


def test_a_changed_study_is_refused_and_the_run_is_kept(federation, tmp_path):
    study, hospitals = write_study(tmp_path), federation()
    interrupted(hospitals, study)
    assert "train.lr was 0.01 and is now 0.5" in hospitals.run(study, "train.lr=0.5", resume=True).failure
    assert hospitals.run(study, resume=True).finished


def test_another_minimum_cell_size_is_refused(federation, tmp_path):
    study, hospitals = write_study(tmp_path), federation()
    interrupted(hospitals, study)
    hospitals.policy = {"min_cell": 2}
    assert "was 5 when the run began, and is now 2" in hospitals.run(study, resume=True).failure


@pytest.mark.parametrize("part", ["images", "labels"])
def test_changed_data_are_refused_saying_what_changed(federation, two_sites, tmp_path, part):
    south = shutil.copytree(two_sites["south"], tmp_path / "south")
    study, hospitals = write_study(tmp_path), federation(two_sites | {"south": south})
    interrupted(hospitals, study)
    manifest = (south / "manifest.csv").read_text()
    if part == "labels":
        (south / "manifest.csv").write_text(manifest.replace("-id-1,4,", "-id-1,3,"))
    else:
        shutil.copyfile(*(south / line.split(",")[0] for line in manifest.splitlines()[1:3]))
    assert f"Site south failed: its {part} changed" in hospitals.run(study, resume=True).failure


def test_the_disk_keeps_only_what_results_and_a_resume_need(federation, tmp_path):
    hospitals, most = federation(), []
    hospitals.before = lambda *task: most.append(
        sum(
            len(list(each.iterdir()))
            for each in hospitals.folder.glob("north/**/rounds/*")
            if each.suffix != ".history"
        )
    )
    arms = {"a": {"strategy": "scaffold", "personalize": {"epochs": 6}}}
    hospitals.run(write_study(tmp_path, arms=arms), "train.rounds=6", "evaluation.folds=2")
    assert 1 <= max(most) <= 4
    assert not list(hospitals.folder.rglob("state"))


def test_round_50_holds_no_more_tensors_than_round_5(federation, tmp_path):
    hospitals, held = federation(), {}

    def count(site, task, config, data):
        if (site, task) == ("south", "train") and config.round in (5, 50):
            gc.collect()
            arrays = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
            )
            held[config.round] = (
                sum(type(each) is torch.Tensor for each in gc.get_objects()),
                len(arrays.traces),
            )
        hospitals.answers.clear()

    hospitals.before = count
    tracemalloc.start()
    try:
        hospitals.run(
            write_study(tmp_path, arms={"a": {"strategy": "scaffold"}}),
            "train.rounds=50",
            "train.batch_size=64",
        )
    finally:
        tracemalloc.stop()
    assert all(0 < late <= 1.1 * early for early, late in zip(held[5], held[50], strict=True))


def test_flares_vague_reason_for_a_lost_site_gives_way_to_its_name(federation, tmp_path):
    hospitals = federation()

    def lose(site, task, config, data):
        if (site, config.round) == ("north", 2):
            hospitals.lost.add("north")
            FLComponent().system_panic(
                "Aborting job due to deployment policy violation", hospitals.server.new_context()
            )

    hospitals.before = lose
    assert hospitals.run(write_study(tmp_path)).failure == "The connection to site north was lost."
