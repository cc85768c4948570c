"""Secure aggregation through a job's own workflows, with signed keys."""

import itertools

import numpy as np
import pytest

from in_process import PowerCut
from ocufed import OcufedError, load_study
from ocufed.federation.shareables import pack_answer, pack_task, read_answer, read_tensors
from ocufed.methods import exact_head
from ocufed.study.loading import WITHOUT_MASKS, read_study_file
from ocufed.updates.keys import KeyRing
from small_sites import write_study

ON = "privacy.secure_aggregation=true"
ARMS = {
    **{name: {"strategy": name} for name in ("fedavg", "fedprox", "scaffold", "fedadam")},
    "probe": {"strategy": "linear_probe", "train": {"rounds": 3, "balance": "class_weights"}},
    # No rate moves the classifier's encoder, so it is the one that pretraining gave.
    "pretrained": {
        "strategy": "fedavg",
        "model": {"trainable": "head"},
        "pretrain": {"method": "simclr", "rounds": 1},
    },
}


def tensors_sent(hospitals):
    found = (read_answer(answer).tensors for *_, answer in hospitals.answers)
    return [
        (kind, array) for tensors in found for kind, arrays in tensors.items() for array in arrays.values()
    ]


def test_every_strategy_gives_the_plain_weights_and_sends_only_masked_ones(federation, all_sites, tmp_path):
    study = write_study(tmp_path, sites=list(all_sites), arms=ARMS, train={"rounds": 1, "lr": 0.01})
    plain, masked = federation(all_sites), federation(all_sites)
    records = plain.run(study, WITHOUT_MASKS), masked.run(study)
    assert records[1].finished and not any(stage.clipped for stage in records[1].stages.values())
    expected = plain.weights()
    for name, weights in masked.weights().items():
        for key, array in weights.items():
            np.testing.assert_allclose(array, expected[name][key], atol=1e-5, rtol=1e-5 * ("probe" in name))
    kinds = {kind: array.dtype.name for kind, array in tensors_sent(masked)}
    assert kinds == {"weights": "uint32", "variates": "uint32", "moments": "uint64", "gradient": "uint64"}
    sent = [{each.kind: each.bytes for each in record.traffic["north"]} for record in records]
    assert sent[1]["weights"] <= sent[0]["weights"] and sent[1]["variates"] == sent[0]["variates"]


@pytest.mark.parametrize("arm", ["scaffold", "probe"])
def test_cuts_in_the_middle_of_rounds_resume_with_fresh_keys_to_the_same_bits(federation, tmp_path, arm):
    study, calm, stormy = write_study(tmp_path, arms={arm: ARMS[arm]}), federation(), federation()
    calm.run(study, ON)
    cut, keys = set(), set()

    def after_one_site_has_answered(site, task, config, data):
        keys.update(each.key for each in config.keys.values())
        if site == "north" and config.keys and config.round not in cut:
            cut.add(config.round)
            raise PowerCut

    stormy.before = after_one_site_has_answered
    for attempt in itertools.count():
        try:
            assert stormy.run(study, ON, resume=attempt > 0).finished
            break
        except PowerCut:
            continue
    assert attempt >= 3 and len(keys) == 2 * (attempt + 1)
    np.testing.assert_equal(stormy.weights(), calm.weights())


def test_a_swapped_key_ends_the_run_before_an_update_leaves(federation, tmp_path):
    def swap(site, task, config, data):
        if config.keys:
            other = "south" if site == "north" else "north"
            keys = config.keys | {
                other: config.keys[other].model_copy(update={"key": KeyRing(other, b"", None).public.key})
            }
            data.update(pack_task(config.model_copy(update={"keys": keys}), read_tensors(data)))

    hospitals = federation()
    hospitals.before = swap
    assert "does not trust the keys" in hospitals.run(write_study(tmp_path), ON).failure
    assert not tensors_sent(hospitals)


def test_the_gate_lets_out_no_unmasked_update(federation, tmp_path):
    def unmasked(site, task, config, answer):
        if task == "train":
            message = read_answer(answer)
            message.tensors["weights"] = {k: np.float32(a) for k, a in message.tensors["weights"].items()}
            return pack_answer(message)

    hospitals = federation()
    hospitals.inside = unmasked
    assert "its gate refused" in hospitals.run(write_study(tmp_path), ON).failure
    assert not tensors_sent(hospitals)


def test_a_site_sees_the_nan_that_the_server_cannot(federation, tmp_path, monkeypatch):
    moments = exact_head.moments
    monkeypatch.setattr(exact_head, "moments", lambda of: {k: a * np.nan for k, a in moments(of).items()})
    assert "not finite" in federation().run(write_study(tmp_path, arms={"a": ARMS["probe"]}), ON).failure


def test_a_policy_can_demand_it(federation, tmp_path):
    hospitals, study = federation(policy={"secure_aggregation": True}), write_study(tmp_path)
    assert "its policy does not accept" in hospitals.run(study, WITHOUT_MASKS).failure and not tensors_sent(
        hospitals
    )
    assert hospitals.run(study, ON, "train.rounds=1").finished


def test_a_hospital_runs_no_pooled_arm_which_would_send_its_own_model(federation, tmp_path):
    hospitals = federation()
    hospitals.simulated = False
    study = write_study(tmp_path, arms={"a": {"strategy": "fedavg"}, "b": {"strategy": "pooled"}})
    assert "its policy does not accept" in hospitals.run(study, ON).failure


def test_what_would_reveal_a_site_is_refused_or_said(tmp_path):
    study = write_study(tmp_path)
    for change, words in (
        ("federation.min_sites=1", "differ by one site"),
        ("sites=[north]", "one site's update"),
    ):
        with pytest.raises(OcufedError, match=words):
            load_study(study, [ON, change])
    (warning,) = read_study_file(study, [ON]).problems
    assert "each can work out the other's update" in warning.text
