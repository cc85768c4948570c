"""What the presets' arms compute, and compute once."""

from collections import Counter
from pathlib import Path

import pytest

from ocufed.study.loading import load_study
from ocufed.study.plan import plan_study, trainers


@pytest.fixture(scope="module")
def plan():
    return plan_study(load_study("fedted"))


def members(plan, arm, kind, fold=0):
    (outcome,) = (each for each in plan.models if (each.arm, each.kind, each.fold) == (arm, kind, fold))
    return outcome.members


def test_fedted_runs_no_phase_twice(plan):
    # A fold trains nine single models and four more members, pretrains five and personalizes three.
    counts = {"public": 2, "pretrain": 10 * 5, "train": 10 * (9 + 4), "personalize": 10 * 3}
    assert Counter(phase.kind for phase in plan.phases.values()) == counts
    assert len(plan.steps) == sum(counts.values()) + len(plan.models)


def test_the_local_resnet_is_the_ensembles_first_member(plan):
    ensemble = members(plan, "ensemble-local", "local")
    assert len({phase.key for phase in ensemble}) == 5
    assert ensemble[0].key == members(plan, "resnet18-local", "local")[0].key


def test_personalization_follows_federated_fine_tuning_and_pretraining_of_its_own_fold(plan):
    (personalized,) = members(plan, "vit-mae-federated", "personalized", fold=7)
    assert (personalized.start,) == members(plan, "vit-mae-federated", "global", fold=7)
    chain = [personalized, personalized.start, personalized.start.start]
    assert [(phase.method, phase.strategy.identity()[0], phase.fold) for phase in chain] == [
        ("classify", "local", 7),
        ("classify", "fedavg", 7),
        ("mae", "fedavg", 7),
    ]
    assert chain[-1].start is None


@pytest.mark.parametrize("arm", ["vit-mae-ffhq-local", "simclr-ffhq-local"])
def test_all_folds_share_one_stage_on_ffhq_at_one_site(plan, arm):
    (public,) = {members(plan, arm, "local", fold)[0].start.start for fold in range(10)}
    assert public.fit.rounds * public.fit.local_epochs == 30
    assert trainers(load_study("fedted"), public) == ["site-1"]


def test_set_shortens_every_arm_and_gives_none_a_phase_that_it_lacked(plan):
    changes = [f"{fit}.{key}=1" for fit in ("train", "pretrain") for key in ("rounds", "local_epochs")]
    changes += ["pretrain.public.epochs=1", "arms.*.personalize.epochs=1", "model.size=64"]
    short = plan_study(load_study("fedted", changes)).phases.values()
    assert {(phase.fit.rounds, phase.fit.local_epochs, phase.model.size) for phase in short} == {(1, 1, 64)}
    assert [(p.kind, p.method, p.model.name) for p in short] == [
        (p.kind, p.method, p.model.name) for p in plan.phases.values()
    ]


@pytest.mark.parametrize("name", ["face-study", "fundus-pretraining"])
def test_the_examples_load_and_pretrain_in_a_federation(name):
    phases = plan_study(load_study(Path(__file__).parents[2] / "examples" / f"{name}.yaml")).phases.values()
    assert any(phase.method == "mae" and not phase.at_sites for phase in phases)
