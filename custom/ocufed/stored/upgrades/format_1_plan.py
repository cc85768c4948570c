"""The plan of a run of format 1 (releases 0.1.0 and 0.2.0), which stored only its study.

This is the planner of those releases, on the study's JSON, with their defaults and keys. It never changes.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

Json = dict[str, Any]

_FINAL = -1
# The defaults of those releases, in the order in which they wrote the settings.
_MODEL: Json = {"name": "resnet18", "size": 224, "pretrained": True, "dropout": 0.0, "trainable": "all"}
_MODEL |= {"layers": [], "ensemble": 1}
_AUGMENT: Json = {"horizontal_flip": 0.5, "vertical_flip": 0.5, "rotation": 30.0, "crop": 1.0}
_AUGMENT |= {"colour_jitter": 0.0, "rand_augment": False}
_FIT: Json = {"rounds": 8, "local_epochs": 1, "batch_size": 16, "optimizer": "adamw", "lr": 0.001}
_FIT |= {"momentum": 0.9, "weight_decay": 0.01, "schedule": "cosine", "min_lr": 0.0, "warmup_epochs": 0.0}
_FIT |= {"warmup_start": 0.01, "augment": _AUGMENT, "keep": "best", "patience": None}
_TRAIN = _FIT | {"loss": "cross_entropy", "focal_gamma": 1.5, "balance": "none", "penalty": 300.0}
_TRAIN |= {"arriving": False}
_PRETRAIN = _FIT | {"augment": _AUGMENT | {"crop": 0.5, "colour_jitter": 0.4}, "method": None}
_PRETRAIN |= {"mask_ratio": 0.75, "temperature": 0.5, "public": {"name": None, "site": None, "epochs": 30}}

_SCOPES = {"local": "local", "pooled": "pooled", "given": "none"}
_OWN_SETTINGS = {
    "fedprox": ("mu",),
    "scaffold": (),
    "fedadam": ("server_lr", "beta1", "beta2", "tau"),
    "private_probe": ("steps", "clip", "step_size"),
    "given": ("source",),
}


def format_1_plan(study: Json) -> Json:
    """Return the `StoredPlan` that a run of format 1 followed, given the study that it stored."""
    steps: list[Json] = []
    stages: dict[str, Json] = {}
    for name, arm in study["arms"].items():
        for kind, fold, members in _models(study, arm):
            for stage in (stage for chain in members for stage in chain):
                if stage["key"] not in stages:
                    steps.append(stages.setdefault(stage["key"], stage | {"arms": []}))
                if name not in stages[stage["key"]]["arms"]:
                    stages[stage["key"]]["arms"].append(name)
            steps.append(
                {"arm": name, "kind": kind, "fold": fold, "members": [each[-1]["key"] for each in members]}
            )
    return {"steps": steps}


def _models(study: Json, arm: Json) -> Iterator[tuple[str, int, list[list[Json]]]]:
    """Yield each of an arm's models: its kind, its fold, and for each member the stages that lead to it."""
    strategy, members = arm["strategy"], range(arm["model"]["ensemble"])
    folds = list(range(study["evaluation"]["folds"]))
    if study.get("final") and strategy != "given":
        folds.append(_FINAL)
    leaves_out = study["evaluation"].get("leave_site_out") and strategy not in ("local", "given")
    for fold in folds:
        trained = [_chain(arm, fold, member, None) for member in members]
        yield "local" if strategy == "local" else "global", fold, trained
        if arm["personalize"]:
            yield "personalized", fold, [[*chain, _personalization(arm, chain[-1])] for chain in trained]
        for site in study["sites"] if leaves_out and fold != _FINAL else ():
            yield "global", fold, [_chain(arm, fold, member, site) for member in members]


def _chain(arm: Json, fold: int, member: int, without: str | None) -> list[Json]:
    strategy, model = arm["strategy"], arm["model"] | {"ensemble": 1}
    if strategy == "given":
        return [_stage("given", strategy, arm, model, _TRAIN | {"rounds": 1}, 0, member, None, None)]
    public = pretrain = None
    if fit := arm["pretrain"]:
        encoder = _MODEL | {name: model[name] for name in ("name", "size", "pretrained")}
        if fit["public"]:
            by_epoch = {
                "rounds": fit["public"]["epochs"],
                "local_epochs": 1,
                "keep": "last",
                "patience": None,
            }
            public = _stage("public", "fedavg", arm, encoder, fit | by_epoch, None, 0, None, None)
        pretrain = _stage("pretrain", strategy, arm, encoder, fit, fold, 0, public, without)
    train = _stage("train", strategy, arm, model, arm["train"], fold, member, pretrain, without)
    return [stage for stage in (public, pretrain, train) if stage]


def _personalization(arm: Json, trained: Json) -> Json:
    fit, settings = trained["fit"], arm["personalize"]
    if fit["optimizer"] == "lbfgs":
        fit = fit | {"penalty": settings["penalty"]}
    else:
        lr = settings["lr"] or fit["lr"] * 0.1
        fit = fit | {"rounds": settings["epochs"], "lr": lr, "min_lr": min(lr, fit["min_lr"])}
        fit |= {"local_epochs": 1, "warmup_epochs": 0.0, "arriving": False}
    model, fold, member = trained["model"], trained["fold"], trained["member"]
    stage = _stage("personalize", "local", arm, model, fit, fold, member, trained, None)
    return stage | {"frozen_key": trained["frozen_key"]}


def _stage(
    kind: str,
    strategy: str,
    arm: Json,
    model: Json,
    fit: Json,
    fold: int | None,
    member: int,
    start: Json | None,
    without: str | None,
) -> Json:
    settings = {name: arm[name] for name in _OWN_SETTINGS.get(strategy, ())}
    if strategy in _OWN_SETTINGS:
        method = "private_head" if strategy == "private_probe" else strategy
    else:
        method = "exact_head" if fit["optimizer"] == "lbfgs" else "fedavg"

    start_key = start["key"] if start else None
    word = {"linear_probe": "fedavg", "private_probe": "privateprobe"}.get(strategy, strategy)
    values = [_as_hashed(arm["source"])] if strategy == "given" else list(settings.values()) or [0.0]
    changes = _changed(model, _MODEL), _changed(fit, _PRETRAIN if "method" in fit else _TRAIN)
    recipe = [kind, word, *values, fold, member, start_key, *(to_json(each).decode() for each in changes)]
    frozen_key = None
    if kind != "given" and model["trainable"] != "all" and not (start and start["scope"] == "local"):
        backbone = {name: model[name] for name in ("name", "size", "pretrained", "trainable")}
        frozen_key = _key("frozen", [member, start_key, to_json(backbone).decode()])
    return {
        "key": _key(kind, [*recipe, without] if without else recipe),
        "frozen_key": frozen_key,
        "kind": kind,
        "scope": _SCOPES.get(strategy, "federated"),
        "method": method,
        "method_settings": settings,
        "objective": fit.get("method", "classify"),
        "model": model,
        "fit": fit,
        "fold": fold,
        "member": member,
        "start": start_key,
        "without": without,
    }


def _changed(settings: Json, defaults: Json) -> Json:
    """Return the settings that differ from their defaults. A block that is None was left out too."""
    changed: Json = {}
    for name, default in defaults.items():
        value = settings.get(name, default)
        if isinstance(default, dict):
            if inner := _changed(value or default, default):
                changed[name] = inner
        elif value != default:
            changed[name] = value
    return changed


def _as_hashed(source: Json) -> Json:
    """Return a given model's source as it was hashed: lists as tuples, default scaling in integers."""
    hashed = {name: source[name] for name in ("sha256", "threshold", "operating_point", "target")}
    hashed |= {"trained_at": tuple(source["trained_at"]), "onnx": None}
    if graph := source["onnx"]:
        mean = (0, 0, 0) if graph["mean"] == [0, 0, 0] else tuple(graph["mean"])
        std = (1, 1, 1) if graph["std"] == [1, 1, 1] else tuple(graph["std"])
        hashed["onnx"] = {"size": graph["size"], "layout": graph["layout"], "mean": mean, "std": std}
        hashed["onnx"]["output"] = graph["output"]
    return hashed


def _key(kind: str, recipe: list[object]) -> str:
    return f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
