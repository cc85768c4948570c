"""What `finetune` adds to a plan, and that a study without it stays as it was."""

import pytest

from ocufed import OcufedError, load_study
from ocufed.actions.disk import bytes_in
from ocufed.stored.plans import StoredPlan
from ocufed.study.loading import read_study_file
from ocufed.study.planner import plan_study
from ocufed.training.shapes import layout_of
from tuned_studies import TUNED


def stages(study, kind):
    return [stage for stage in plan_study(study).stages.values() if stage.kind == kind]


def test_each_fold_starts_from_its_own_head_which_an_arm_without_the_stage_shares():
    study = load_study("dr-tuned", ["evaluation.leave_site_out=true", "privacy.secure_aggregation=false"])
    plan, tuned = plan_study(study), stages(study, "finetune")
    assert len(tuned) == 3 * 6 + 2 * 3 * 5
    for stage in tuned:
        head = stage.start
        assert head.method.name == "exact_head" and stage.method.name == "fedavg"
        assert (head.fold, head.without, head.scope) == (stage.fold, stage.without, stage.scope)
        assert ("head" in plan.arms[head.key]) == (stage.scope == "federated")
    assert {stage.start.kind for stage in stages(study, "personalize")} == {"finetune"}
    stored = StoredPlan.model_validate_json(StoredPlan.of(plan).model_dump_json()).load()
    assert stored.steps == plan.steps
    assert [type(stage.fit) for stage in stored.stages.values()] == [
        type(s.fit) for s in plan.stages.values()
    ]


def test_a_study_without_the_stage_keeps_its_keys_and_its_dump():
    study = load_study("dr-fast")
    # As release 0.3.0 planned it.
    assert [(stage.key, stage.frozen_key) for stage in stages(study, "personalize")][:1] == [
        ("personalize-4f397f1d2ab5", "frozen-07f5d8402172")
    ]
    assert "finetune" not in study.model_dump_json()


def test_the_loss_is_that_of_train_and_personalization_slows_both_rates():
    changes = ["train.balance=class_weights", "arms.fedavg.personalize={}", "arms.fedavg.strategy=fedprox"]
    file = read_study_file(TUNED, [*changes, "train.rounds=100"])
    (tuned,), (own,) = stages(file.study, "finetune"), stages(file.study, "personalize")
    assert not file.problems
    assert (tuned.start.method.name, tuned.method.name, tuned.fit.balance) == (
        "exact_head",
        "fedprox",
        "class_weights",
    )
    assert (own.fit.lr, own.fit.head_lr) == pytest.approx((0.00002, 0.000001))


def test_a_change_reaches_an_arms_empty_block_and_adds_none_to_an_arm_without():
    arms = {"a": {"strategy": "fedavg", "finetune": {}}, "b": {"strategy": "fedavg"}}
    document = {key: value for key, value in TUNED.items() if key != "finetune"} | {"arms": arms}
    study = read_study_file(document, ["finetune.rounds=7"]).study
    assert study.arms["a"].finetune.rounds == 7 and study.arms["b"].finetune is None


def test_differential_privacy_refuses_it():
    with pytest.raises(OcufedError, match=r"heads on frozen features.*Remove finetune"):
        load_study("dr-private", ["finetune={}"])


def test_adapters_send_under_a_twentieth_and_need_no_second_copy_of_the_backbone():
    whole, thin = (load_study("dr-tuned", changes) for changes in ([], ["finetune.rank=16"]))
    sent = [bytes_in(layout_of(each, stages(each, "finetune")[0], "weights")) for each in (whole, thin)]
    assert sent[1] / sent[0] < 0.05
    assert len({stage.frozen_key for stage in plan_study(thin).stages.values()}) == 1
