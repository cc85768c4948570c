"""What may leave a site, and what a site's policy refuses."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.shareable import Shareable

from ocufed.federation.shareables import pack_answer, pack_task, read_answer, read_tensors
from ocufed.report.build import build_report
from ocufed.study.loading import WITHOUT_MASKS
from ocufed.training.trainer import Trainer
from small_sites import MARKER, marked_files, write_study

LOCAL = {"local": {"strategy": "local"}, "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 1}}}


def everything_sent(hospitals):
    def text(value):
        value = vars(value) if isinstance(value, DXO) else value
        return "".join(f"{k}{text(v)}" for k, v in value.items()) if isinstance(value, dict) else str(value)

    return "".join(text(answer) for *_, answer in hospitals.answers).lower()


def gate_log(hospitals, site):
    return [
        json.loads(line) for line in (hospitals.folder / site / "results/gate.jsonl").read_text().splitlines()
    ]


def test_no_marker_leaves_in_a_whole_study(federation, tmp_path):
    hospitals = federation(policy={"share_local_models": True})
    study = write_study(
        tmp_path,
        arms=LOCAL,
        share_local_models=True,
        evaluation={"subgroups": ["sex", "note", "patient", "source"]},
    )
    assert hospitals.run(study, "train.rounds=1").finished
    build_report(hospitals.download)
    assert "sex" in everything_sent(hospitals) and MARKER.lower() not in everything_sent(hospitals)
    assert not marked_files(hospitals.folder / "server")
    assert marked_files(hospitals.folder / "north")


def test_an_exception_that_names_a_file_stays_at_the_site(federation, tmp_path, monkeypatch, caplog):
    def raises(*args, **kwargs):
        raise KeyError(f"{MARKER}-file-3-0.jpg")

    monkeypatch.setattr(Trainer, "train_round", raises)
    hospitals = federation()
    assert "Site south failed: an unexpected error (KeyError)" in hospitals.run(write_study(tmp_path)).failure
    assert MARKER.lower() not in everything_sent(hospitals) + caplog.text.lower()
    assert not marked_files(hospitals.folder / "server")
    assert MARKER in (hospitals.folder / "south/results/errors.log").read_text()


def test_an_unreadable_image_is_named_at_the_site_alone(federation, two_sites, tmp_path):
    south = shutil.copytree(two_sites["south"], tmp_path / MARKER)
    image = south / (south / "manifest.csv").read_text().splitlines()[1].split(",")[0]
    image.write_bytes(b"")
    hospitals = federation(two_sites | {"south": south})
    assert (
        "Site south failed: a prepared image cannot be read" in hospitals.run(write_study(tmp_path)).failure
    )
    assert not marked_files(hospitals.folder / "server")
    assert image.name in (hospitals.folder / "south/results/errors.log").read_text()


def unlisted_kind(answer):
    answer["DXO"]["data"]["pixels"] = DXO(DataKind.WEIGHTS, {MARKER: np.zeros((32, 32, 3))})
    return answer


def extra_tensor(answer):
    message = read_answer(answer)
    message.tensors["weights"][MARKER] = np.zeros(3, np.float32)
    return pack_answer(message)


def bytes_that_are_no_tensors(answer):
    answer["DXO"]["data"]["weights"] = DXO(DataKind.APP_DEFINED, MARKER.encode())
    return answer


def extra_field(answer):
    answer["DXO"]["data"]["curves"].data = json.dumps({"patients": [MARKER]})
    return answer


def weights_as_a_local_model(answer):
    parts = answer["DXO"]["data"]
    parts["local_model"] = parts["weights"]
    return answer


def another_executors_answer(answer):
    return Shareable({"rows": [MARKER]})


@pytest.mark.parametrize(
    "smuggle",
    [
        unlisted_kind,
        extra_tensor,
        bytes_that_are_no_tensors,
        extra_field,
        weights_as_a_local_model,
        another_executors_answer,
    ],
)
def test_the_gate_fails_closed_and_logs_its_refusal(federation, tmp_path, smuggle):
    hospitals = federation()
    hospitals.inside = lambda site, task, config, answer: smuggle(answer) if task == "train" else None
    assert "Site south failed" in hospitals.run(write_study(tmp_path)).failure
    assert MARKER.lower() not in everything_sent(hospitals) and "head.weight" not in everything_sent(
        hospitals
    )
    assert any("refused" in entry for entry in gate_log(hospitals, "south"))


def test_nothing_rides_along_in_headers_or_meta(federation, tmp_path):
    def decorated(site, task, config, answer):
        answer.set_header("note", MARKER)
        answer["DXO"]["meta"] = {"note": MARKER}
        answer["DXO"]["data"]["task_id"].set_meta_prop("note", MARKER)
        return answer

    hospitals = federation()
    hospitals.inside = decorated
    assert hospitals.run(write_study(tmp_path), "train.rounds=1").finished
    assert MARKER.lower() not in everything_sent(hospitals)


def test_nothing_leaves_that_cannot_be_logged(federation, tmp_path):
    hospitals = federation()
    (hospitals.folder / "south/results/gate.jsonl").mkdir(parents=True)
    assert "Site south failed: its gate refused" in hospitals.run(write_study(tmp_path)).failure


def test_the_gate_logs_kind_size_and_hash(federation, tmp_path):
    hospitals = federation()
    record = hospitals.run(write_study(tmp_path), "train.rounds=1")
    (answer,) = (answer for site, task, _, answer in hospitals.answers if (site, task) == ("north", "train"))
    weights = read_answer(answer).tensors["weights"]
    sent = b"".join(weights[name].tobytes() for name in sorted(weights))
    (entry,) = (entry for entry in gate_log(hospitals, "north") if entry["kind"] == "weights")
    assert (entry["bytes"], entry["sha256"]) == (len(sent), hashlib.sha256(sent).hexdigest())
    assert {each.kind: each.bytes for each in record.traffic["north"]}["weights"] == len(sent)


@pytest.mark.parametrize("policy", [{"studies": ["another"]}, {"tasks": ["train", "evaluate"]}])
def test_a_job_that_asks_for_more_than_the_policy_allows_is_refused(federation, tmp_path, policy):
    hospitals = federation(policy=policy)
    assert "its policy does not accept" in hospitals.run(write_study(tmp_path, arms=LOCAL)).failure
    assert {entry["kind"] for entry in gate_log(hospitals, "north")} == {"task_id", "error"}


@pytest.mark.parametrize("by_study", [False, True])
@pytest.mark.parametrize("by_policy", [False, True])
def test_local_models_leave_only_if_study_and_policy_agree(federation, tmp_path, by_study, by_policy):
    hospitals = federation(policy={"share_local_models": by_policy})
    hospitals.run(write_study(tmp_path, arms=LOCAL, share_local_models=by_study), "train.rounds=1")
    left = any(entry["kind"] == "local_model" for entry in gate_log(hospitals, "north"))
    assert left == ("server/local/north/fold-0" in hospitals.weights()) == (by_study and by_policy)
    assert "north/fedavg/personalized-fold-0" in hospitals.weights()


def test_a_server_cannot_have_a_local_arms_weights_by_asking_for_a_round(federation, tmp_path):
    hospitals = federation()

    def as_if_for_the_local_arm(site, task, config, data):
        if task == "train":
            data.update(pack_task(config.model_copy(update={"step": 0}), read_tensors(data)))

    hospitals.before = as_if_for_the_local_arm
    assert "its policy does not" in hospitals.run(write_study(tmp_path, arms=LOCAL), "train.rounds=1").failure
    assert "head.weight" not in everything_sent(hospitals)


def test_the_validation_loss_of_a_few_patients_stays(federation, tmp_path):
    # North validates on five patients, and south on two. A masked sum would be north's own.
    for changes, told in (([WITHOUT_MASKS], {"north"}), ([], set())):
        record = federation().run(write_study(tmp_path), "train.rounds=1", *changes)
        assert next(iter(record.stages.values())).rounds[0].validation.keys() == told
