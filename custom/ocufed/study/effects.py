"""Settings that a study gives and that would change nothing, and numbers that can only be slips."""

from collections.abc import Iterator
from typing import Any

from ocufed.methods import METHODS
from ocufed.recipe import FitSettings
from ocufed.study.classes import classes_by_finding
from ocufed.study.overrides import SHARED_SECTIONS
from ocufed.study.planner import graded_finding, plan_study
from ocufed.study.problems import Problem
from ocufed.study.schema import Arm, Study, Task

# By a setting's last name. They are not in the schema, which also reads the studies of stored runs.
LARGEST = {
    **{name: most for method in METHODS.values() for name, most in method.largest.items()},
    **dict.fromkeys(("lr", "head_lr", "min_lr", "weight_decay", "focal_gamma", "temperature"), 100),
    **dict.fromkeys(("local_epochs", "epochs", "warmup_epochs", "patience"), 10_000),
    **dict.fromkeys(("batch_size", "micro_batch", "cache_mb"), 10**7),
    **{"threads": 1024, "timeout": 10**8, "penalty": 10**12, "clip_norm": 10**12},
}
_NO_SCORE = "among more than two labels, the most probable wins"


def effect_problems(study: Study) -> Iterator[Problem]:
    if not (study.keeps_all_models or study.final):
        yield Problem("keep_models", f"{study.keep_models} would keep no model at all. Set final to true.")
    given = dict(_leaves(study.model_dump(exclude_unset=True, exclude={"arms"})))
    idle = dict(_idle_in_study(study))
    # A shared setting acts if it does in one arm that inherits it.
    idle |= {key: "every arm has its own" for key in given if key.partition(".")[0] in SHARED_SECTIONS}
    acting = set()
    for name, arm in study.trained_arms.items():
        for key, value in _leaves(arm.model_dump(exclude_unset=True)):
            reason = why_idle(arm, key) or _idle_in_task(study.task).get(key)
            if key not in given or given[key] != value:
                yield from _problems(f"arms.{name}.{key}", value, reason)
            elif reason:
                idle[key] = reason
            else:
                acting.add(key)
    for key, value in given.items():
        yield from _problems(key, value, None if key in acting else idle.get(key))


def why_idle(arm: Arm, key: str) -> str | None:
    """Return why a setting such as `train.lr` has no effect in this arm, or None if it has one."""
    reasons = dict(_idle_in_arm(arm))
    return reasons.get(key) or reasons.get(key.rpartition(".")[0])


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


def _problems(key: str, value: Any, reason: str | None) -> Iterator[Problem]:
    largest = LARGEST.get(key.rpartition(".")[2])
    if largest and isinstance(value, int | float) and value > largest:
        yield Problem(key, f"{value} is not allowed. It should be at most {largest:,}.")
    elif reason:
        yield Problem(key, f"has no effect: {reason}. Remove it.", warning=True)


def _idle_in_study(study: Study) -> Iterator[tuple[str, str]]:
    arms, evaluation = study.arms.values(), study.evaluation
    stepped = [stage for stage in plan_study(study).stages.values() if not stage.method.reads_features]
    if not study.trained_arms:
        for key in ("final", "evaluation.operating_point", "evaluation.target", "compute.precision"):
            yield key, "a given model is tested as it is"
    if not stepped:
        for name in ("micro_batch", "cache_mb"):
            yield f"compute.{name}", "each image is read once, for its cached features"
        if study.compute.precision != "bfloat16":
            yield "compute.precision", "cached features are in float32 anyway"
    elif (study.compute.micro_batch or 0) >= max(stage.fit.batch_size for stage in stepped):
        yield "compute.micro_batch", "no batch is larger"
    if not any(stage.scope == "federated" for stage in stepped):
        yield (
            "federation.compression",
            "only a network's federated rounds are compressed, and no arm has any",
        )
    if not any(arm.personalize or arm.scope == "local" for arm in arms):
        yield "share_local_models", "no arm has local or personalized models"
    if not any(arm.scope in ("federated", "local") or arm.personalize for arm in arms):
        yield "privacy.secure_aggregation", "no arm trains at the sites"
    if not any(arm.scope in ("federated", "pooled") for arm in arms):
        yield "evaluation.leave_site_out", "no arm is federated or pooled"
    if not study.sites:
        for key in ("evaluation.split", "evaluation.split.column"):
            yield key, "external sites test on all their images"
    if study.privacy.epsilon:
        yield "federation.min_sites", "differential privacy needs every site"
        yield "evaluation.subgroups", "differential privacy releases no subgroups"
    else:
        yield "privacy.delta", "there is no privacy.epsilon"
    if evaluation.operating_point not in ("sensitivity", "specificity"):
        yield "evaluation.target", f"the operating point is {evaluation.operating_point}"
    classes = classes_by_finding(study.task)
    if not any(each.positive for each in classes.values()):
        for name in ("operating_point", "target"):
            yield f"evaluation.{name}", _NO_SCORE
    for name, finding in study.task.by_name.items():
        place = study.task.place_of(name)
        if not finding.scheme:
            yield f"{place}.scale", "the labels are no grades"
        if evaluation.operating_point not in ("sensitivity", "specificity"):
            yield f"{place}.target", f"the operating point is {evaluation.operating_point}"
        if not classes[name].positive:
            yield f"{place}.target", _NO_SCORE
        if not classes[name].positive and finding.refer:
            yield f"{place}.refer", "among more than two labels there is no threshold to reach"


def _idle_in_task(task: Task) -> dict[str, str]:
    return {"finetune.grades": "no finding has the labels referable"} if graded_finding(task) is None else {}


def _idle_in_arm(arm: Arm) -> Iterator[tuple[str, str]]:
    train, pretrain = arm.train, arm.pretrain
    yield from ((f"train.{name}", reason) for name, reason in _idle_in_fit(train))
    if pretrain:
        yield from ((f"pretrain.{name}", reason) for name, reason in _idle_in_fit(pretrain))
        other = "temperature" if pretrain.method == "mae" else "mask_ratio"
        yield f"pretrain.{other}", f"the method is {pretrain.method}"
    if arm.finetune:
        yield from ((f"finetune.{name}", reason) for name, reason in _idle_in_fit(arm.finetune))
    if train.loss != "focal":
        yield "train.focal_gamma", f"the loss is {train.loss}"
    elif train.balance != "oversample":
        yield "train.balance", "the focal loss always has class weights"
    if train.rounds == 1:
        yield "train.arriving", "there is one round"
    # `train` is the first stage's, and `personalize` follows the last. A model's setting may act in either.
    first, last = arm.method.ignores, arm.last_method.ignores
    unread = [key for key in first if key.startswith("train.") or key in last]
    unread += [key for key in last if key.startswith("personalize.")]
    yield from ((key, "this kind of training does not read it") for key in unread)


def _idle_in_fit(fit: FitSettings) -> Iterator[tuple[str, str]]:
    if fit.optimizer != "sgd":
        yield "momentum", f"the optimizer is {fit.optimizer}"
    if fit.schedule != "cosine":
        yield "min_lr", f"the schedule is {fit.schedule}"
    if not fit.warmup_epochs:
        yield "warmup_start", "there is no warm-up"
    if fit.warmup_epochs >= fit.rounds * fit.local_epochs:
        yield from ((name, "the warm-up takes every epoch") for name in ("schedule", "min_lr"))
    if fit.rounds == 1:
        yield "keep", "there is one round"
    if (fit.patience or 0) >= fit.rounds - 1:
        yield "patience", "the rounds end before it does"
