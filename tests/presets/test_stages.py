"""What the presets' arms compute, and compute once."""

from collections import Counter
from pathlib import Path

import pytest

from ocufed.study.loading import load_study
from ocufed.study.plan import trainers
from ocufed.study.planner import plan_study


@pytest.fixture(scope="module")
def plan():
    return plan_study(load_study("fedted"))


def members(plan, arm, kind, fold=0):
    (outcome,) = (each for each in plan.models if (each.arm, each.kind, each.fold) == (arm, kind, fold))
    return outcome.members


def test_fedted_runs_no_stage_twice(plan):
    # A fold trains nine single models and four more members, pretrains five and personalizes three.
    counts = {"public": 2, "pretrain": 10 * 5, "train": 10 * (9 + 4), "personalize": 10 * 3}
    assert Counter(stage.kind for stage in plan.stages.values()) == counts
    assert len(plan.steps) == sum(counts.values()) + len(plan.models)


def test_the_local_resnet_is_the_ensembles_first_member(plan):
    ensemble = members(plan, "ensemble-local", "local")
    assert len({stage.key for stage in ensemble}) == 5
    assert ensemble[0].key == members(plan, "resnet18-local", "local")[0].key


def test_personalization_follows_federated_fine_tuning_and_pretraining_of_its_own_fold(plan):
    (personalized,) = members(plan, "vit-mae-federated", "personalized", fold=7)
    assert (personalized.start,) == members(plan, "vit-mae-federated", "global", fold=7)
    chain = [personalized, personalized.start, personalized.start.start]
    assert [(stage.objective, stage.scope, stage.method.name, stage.fold) for stage in chain] == [
        ("classify", "local", "fedavg", 7),
        ("classify", "federated", "fedavg", 7),
        ("mae", "federated", "fedavg", 7),
    ]
    assert chain[-1].start is None


@pytest.mark.parametrize("arm", ["vit-mae-ffhq-local", "simclr-ffhq-local"])
def test_all_folds_share_one_stage_on_ffhq_at_one_site(plan, arm):
    (public,) = {members(plan, arm, "local", fold)[0].start.start for fold in range(10)}
    assert public.fit.rounds * public.fit.local_epochs == 30
    assert trainers(load_study("fedted"), public) == ["site-1"]


def test_set_shortens_every_arm_and_gives_none_a_stage_that_it_lacked(plan):
    changes = [f"{fit}.{key}=1" for fit in ("train", "pretrain") for key in ("rounds", "local_epochs")]
    changes += ["pretrain.public.epochs=1", "arms.*.personalize.epochs=1", "model.size=64"]
    short = plan_study(load_study("fedted", changes)).stages.values()
    assert {(stage.fit.rounds, stage.fit.local_epochs, stage.model.size) for stage in short} == {(1, 1, 64)}
    assert [(p.kind, p.objective, p.model.name) for p in short] == [
        (p.kind, p.objective, p.model.name) for p in plan.stages.values()
    ]


@pytest.mark.parametrize("name", ["face-study", "fundus-pretraining"])
def test_the_examples_load_and_pretrain_in_a_federation(name):
    stages = plan_study(load_study(Path(__file__).parents[2] / "examples" / f"{name}.yaml")).stages.values()
    assert any(stage.objective == "mae" and not stage.at_sites for stage in stages)
