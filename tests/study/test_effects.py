"""Every setting acts, or `check` says that it does not. The settings come from the schema."""

import hashlib
import typing

import numpy as np
import pytest
from pydantic import BaseModel

from ocufed.site import results
from ocufed.stored.runs import EVALUATION_FILE
from ocufed.study.loading import read_study_file
from ocufed.study.schema import Arm, Study
from small_sites import make_site, write_study

FIT = {"rounds": 2, "batch_size": 8, "keep": "last"}
SHORT = {"train": {"rounds": 1}, "arms": {"a": {"strategy": "fedavg"}}}
KINDS = {
    "adamw": {
        "train": FIT,
        "evaluation": {"operating_point": "sensitivity"},
        "arms": {"a": {"strategy": "fedavg"}},
    },
    "sgd": {
        "train": FIT
        | {"optimizer": "sgd", "lr": 0.05, "loss": "focal", "warmup_epochs": 1, "schedule": "constant"},
        "arms": {"a": {"strategy": "fedprox", "personalize": {"epochs": 1}}},
    },
    "fedadam": {"train": FIT, "arms": {"a": {"strategy": "fedadam"}}},
    "lbfgs": {
        "model": {"name": "tiny_vit", "size": 32, "pretrained": False},
        "train": {"rounds": 4},
        "arms": {"a": {"strategy": "linear_probe", "personalize": {}}},
    },
    "mae": SHORT
    | {"model": {"name": "tiny_vit", "size": 32, "pretrained": False}, "pretrain": FIT | {"method": "mae"}},
    "finetune": SHORT | {"finetune": FIT | {"lr": 0.001}},
    "simclr": SHORT | {"pretrain": FIT | {"method": "simclr"}},
}
# The settings that each kind is the first to read, or reads in a way of its own.
WALKED = {
    "adamw": lambda key: not key.startswith(("pretrain.", "finetune.", "arms.a.personalize.")),
    "sgd": lambda key: key.startswith(("train.", "arms.")) and "augment" not in key,
    "fedadam": lambda key: key.startswith(("arms.a.", "train.penalty")) and "personalize" not in key,
    "lbfgs": lambda key: not key.startswith(("pretrain.", "finetune.")),
    "finetune": lambda key: key.startswith("finetune."),
    "mae": lambda key: key.startswith(("pretrain.temperature", "pretrain.mask", "pretrain.augment.crop")),
    "simclr": lambda key: key.startswith("pretrain."),
}
# Another value than any kind has, by a setting's last name.
OTHER = {
    **{"steps": 5, "clip": 1, "step_size": 1},
    **{"server_lr": 0.1, "beta1": 0.5, "beta2": 0.5, "tau": 0.1},
    **{
        "name": "tiny_vit",
        "size": 48,
        "dropout": 0.5,
        "trainable": "last_stage",
        "layers": [2],
        "ensemble": 2,
    },
    **{"rounds": 3, "local_epochs": 2, "batch_size": 5, "optimizer": "adam", "lr": 0.02, "momentum": 0.5},
    **{"weight_decay": 0.5, "min_lr": 0.0005, "warmup_epochs": 0.5, "warmup_start": 0.5, "crop": 0.7},
    **{"horizontal_flip": 0, "vertical_flip": 0, "rotation": 5, "colour_jitter": 0.1, "rand_augment": True},
    **{"loss": "ordinal", "focal_gamma": 3, "balance": "class_weights", "penalty": 0.1, "arriving": True},
    **{"mask_ratio": 0.5, "temperature": 0.1, "epochs": 2, "mu": 5, "seed": 1, "precision": "bfloat16"},
    **{"micro_batch": 4, "folds": 2, "operating_point": "specificity", "target": 0.1, "subgroups": ["eye"]},
    **{"keep": "best", "patience": 1, "share_local_models": True, "labels": "grades", "final": True},
    **{"head_lr": 0.01, "clip_norm": 0.01, "blocks": 1, "grades": False, "low_resolution": 1},
    **dict.fromkeys(("zoom", "gamma", "brightness", "colour_balance", "saturation"), 0),
    **{"split": "stable", "leave_site_out": True, "keep_models": "final"},
}
# These say who takes part, with which data and machine, or need another study around them. Each has its test.
ELSEWHERE = (
    *("format_version", "name", "data_note", "sites", "external", "task.images", "task.column", "task.scale"),
    *("preprocessing.", "model.pretrained", "pretrain.public.", "pretrain.method", "arms.a.strategy"),
    *("compute.device", "compute.threads", "compute.cache_mb", "federation.", "privacy.", "arms.a.source."),
    *(
        "evaluation.compare",
        "primary_arm",
        "update.",
        "disease",
        "ethics_approval",
        "dates",
        "reference_standard",
    ),
    *("arms.a.public.", "finetune.rank"),
    "task.findings.",
)


def keys(schema, prefix=""):
    for name, field in schema.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        block = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        if name in ("split", "compare"):
            yield prefix + name
        elif block is Arm:
            yield from (key for key in keys(Arm, "arms.a.") if key.split(".")[2] not in Study.model_fields)
        else:
            yield from keys(block, f"{prefix}{name}.") if block else [prefix + name]


KEYS = [key for key in keys(Study) if not key.startswith(ELSEWHERE)]


def change(key, kind):
    other = OTHER | {"schedule": "cosine" if kind == "sgd" else "constant"}
    other |= {"name": "tiny_cnn"} if kind == "lbfgs" else {}
    return f"{key}={other[key.rpartition('.')[2]]}"


def spread(site, stage, weights, rows, score=results.probabilities_of):
    found = score(site, stage, weights, rows)
    found[:, -1] *= np.exp(rows["target"] + 0.4 * np.arange(len(rows)))
    return found / found.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return {"north": make_site(tmp_path_factory.mktemp("clinic"), [0, 2, 1, 3] * 6)}


def test_the_walk_leaves_out_no_setting():
    assert len(KEYS) > 50 and all(any(walked(key) for walked in WALKED.values()) for key in KEYS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_setting_changes_the_result_or_draws_a_message(federation, clinic, tmp_path, kind, monkeypatch):
    study = write_study(tmp_path, sites=["north"], **KINDS[kind])
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)
    # Unless the validation scores of the two classes overlap, every rule chooses the same threshold.
    monkeypatch.setattr("ocufed.data.folds.VALIDATION_PARTS", 3)
    monkeypatch.setattr(results, "probabilities_of", spread)
    # As if validation worsened, so that `keep` and `patience` have something to decide.
    monkeypatch.setattr("ocufed.training.selection.loss_change", lambda before, after: 1)

    def result(*changes):
        hospitals = federation(clinic, policy={"min_cell": 1, "share_local_models": True})
        failure = hospitals.run(study, *changes).failure
        assert not failure, changes
        weights = {name: [a.tobytes() for a in each.values()] for name, each in hospitals.weights().items()}
        return hashlib.sha256(
            repr(weights).encode() + (hospitals.download / EVALUATION_FILE).read_bytes()
        ).digest()

    plain, known, idle = result(), read_study_file(study).problems, []
    for key in filter(WALKED[kind], KEYS):
        base = [key.replace("patience", "rounds=4")] * key.endswith("patience") * (kind != "lbfgs")
        base += ["model.name=tiny_vit"] if key == "model.layers" else []
        changes = [change(key, kind), *base]
        said = [problem for problem in read_study_file(study, changes).problems if problem not in known]
        if said and all(problem.warning and problem.where == key for problem in said):
            idle += changes
        elif all(problem.warning for problem in said):
            assert result(*changes) != (result(*base) if base else plain), key
    # The messages are true.
    assert idle and result(*idle) == plain


@pytest.mark.parametrize(
    ("changes", "where"),
    [
        (["train.penalty=5"], "train.penalty"),
        (["federation.compression=int8", "arms.fedavg.strategy=pooled"], "federation.compression"),
        (["arms.fedavg.train.momentum=0.5"], "arms.fedavg.train.momentum"),
        (["arms.fedavg.train.lr=0.5"], "train.lr"),
        (["task.labels=[a, b]", "task.scale=messidor"], "task.scale"),
    ],
)
def test_the_message_names_the_setting(tmp_path, changes, where):
    (problem,) = read_study_file(write_study(tmp_path), changes).problems
    assert (problem.where, problem.warning) == (where, True) and "has no effect" in problem.text


def test_a_shared_setting_that_one_arm_reads_draws_no_message(tmp_path):
    arms = {"a": {"strategy": "fedavg"}, "b": {"strategy": "linear_probe", "train": {"rounds": 100}}}
    assert not read_study_file(write_study(tmp_path, arms=arms)).problems
