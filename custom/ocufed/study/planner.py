"""The planner, which turns the blocks of a study file into each arm's list of stages.

    public -> pretrain -> train -> finetune -> personalize

Each stage starts from the one before it, in the same fold. All but `train` are optional.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace

from ocufed.methods import choose_method
from ocufed.methods.fedavg import FedAvg
from ocufed.recipe import FinetuneFit, ModelSettings, Personalize, PretrainSettings, TrainSettings
from ocufed.settings import Settings
from ocufed.study.plan import FINAL, FittedModel, Plan, Stage
from ocufed.study.schema import Arm, Study, Task


def plan_study(study: Study) -> Plan:
    """Return the study's steps, arm by arm and fold by fold. A stage that arms share stands in it once."""
    steps: list[Stage | FittedModel] = []
    users: dict[str, list[str]] = {}

    def add(stage: Stage, arm: str) -> None:
        if stage.start:
            add(stage.start, arm)
        if stage.key not in users:
            steps.append(stage)
        if arm not in users.setdefault(stage.key, []):
            users[stage.key].append(arm)

    for name in study.arms:
        for model in _models(study, name):
            for stage in model.members:
                add(stage, name)
            steps.append(model)
    return Plan(tuple(steps), users)


def folds_of(study: Study) -> list[int]:
    """Return the folds in which models train, with `FINAL` last if the study has final models."""
    folds = list(range(study.evaluation.folds))
    return [*folds, FINAL] if study.final else folds


def sites_left_out(study: Study, arm: Arm) -> tuple[str, ...]:
    """Return the sites without which, in turn, the arm is trained again."""
    return study.sites if study.evaluation.leave_site_out and arm.scope in ("federated", "pooled") else ()


def _models(study: Study, name: str) -> Iterator[FittedModel]:
    arm = study.arms[name]
    members = range(arm.model.ensemble)
    if arm.scope == "none":
        given = tuple(_given(arm, member) for member in members)
        yield from (FittedModel(name, "global", fold, given) for fold in range(study.evaluation.folds))
        return
    for fold in folds_of(study):
        trained = tuple(_classifier(study.task, arm, fold, member) for member in members)
        yield FittedModel(name, "local" if arm.scope == "local" else "global", fold, trained)
        if arm.personalize:
            own = tuple(_personalization(stage, arm.personalize) for stage in trained)
            yield FittedModel(name, "personalized", fold, own)
        for site in sites_left_out(study, arm) if fold != FINAL else ():
            without = tuple(_classifier(study.task, arm, fold, member, site) for member in members)
            yield FittedModel(name, "global", fold, without)


def _one_member(arm: Arm) -> ModelSettings:
    return arm.model.model_copy(update={"ensemble": 1})


def _given(arm: Arm, member: int) -> Stage:
    unused = TrainSettings(rounds=1)
    return _named(Stage("given", "none", arm.method, "classify", _one_member(arm), unused, 0, member))


def _public(fit: PretrainSettings, encoder: ModelSettings) -> Stage | None:
    """Return the stage on the public set, if there is one: a federation of the one site that holds it."""
    if not fit.public:
        return None
    by_epoch = {"rounds": fit.public.epochs, "local_epochs": 1, "keep": "last", "patience": None}
    return _named(
        Stage("public", "federated", FedAvg(), fit.method, encoder, fit.model_copy(update=by_epoch), None)
    )


def _pretraining(arm: Arm, fold: int, without: str | None) -> Stage | None:
    if not (fit := arm.pretrain):
        return None
    # Dropout and freezing belong to the classifier, so arms that differ in them share their pretraining.
    encoder = ModelSettings(name=arm.model.name, size=arm.model.size, pretrained=arm.model.pretrained)
    method, start = choose_method(arm.strategy, fit.optimizer, arm), _public(fit, encoder)
    return _named(Stage("pretrain", arm.scope, method, fit.method, encoder, fit, fold, 0, start, without))


def _classifier(task: Task, arm: Arm, fold: int, member: int, without: str | None = None) -> Stage:
    """Return the last stage that trains the arm's classifier, before any personalization."""
    trained = _training(arm, fold, member, without)
    return _finetuning(task, arm, trained) if arm.finetune else trained


def _training(arm: Arm, fold: int, member: int, without: str | None) -> Stage:
    model, start = _one_member(arm), _pretraining(arm, fold, without)
    return _named(
        Stage("train", arm.scope, arm.method, "classify", model, arm.train, fold, member, start, without)
    )


def graded_finding(task: Task) -> int | None:
    """Return the position of the first finding that cuts retinopathy grades at the referable one."""
    return next((at for at, each in enumerate(task.by_name.values()) if each.scheme == "referable"), None)


def _finetuning(task: Task, arm: Arm, trained: Stage) -> Stage:
    assert arm.finetune
    loss = arm.train.model_dump(include={"loss", "focal_gamma", "balance"})
    graded = graded_finding(task) if arm.finetune.grades else None
    fit = FinetuneFit(**dict(arm.finetune), **loss, graded=graded)
    model = arm.last_model.model_copy(update={"ensemble": 1})
    stage = replace(trained, kind="finetune", method=arm.last_method, model=model, fit=fit, start=trained)
    return replace(_named(stage), frozen_key=_frozen_in_tuning(trained, fit))


def _frozen_in_tuning(trained: Stage, fit: FinetuneFit) -> str | None:
    """Return the key of what fine-tuning leaves frozen. After a head alone, every fold has the same."""
    if trained.trainable == "head":
        backbone = trained.frozen_key
    else:
        backbone = None if trained.at_sites else trained.key
    if not backbone or not (fit.blocks or fit.rank):
        return None
    if fit.rank and trained.trainable == "head":
        return backbone
    return _key("frozen", [backbone, trained.model.layers, fit.blocks, bool(fit.rank)])


def _personalization(trained: Stage, settings: Personalize) -> Stage:
    fit = trained.fit.model_copy(update=trained.method.personalization(trained.fit, settings))
    method = choose_method("local", fit.optimizer)
    stage = replace(trained, kind="personalize", scope="local", method=method, fit=fit, start=trained)
    return replace(_named(stage), frozen_key=trained.frozen_key)


def _named(stage: Stage) -> Stage:
    """Return the stage with its keys, which are digests of all that decides the weights that they name."""
    start = stage.start.key if stage.start else None
    how = [stage.scope, stage.method.name, _changed(stage.method), stage.objective, _changed(stage.fit)]
    key = _key(stage.kind, [*how, _changed(stage.model), stage.fold, stage.member, start, stage.without])
    starts_alike = not (stage.start and stage.start.at_sites)
    if stage.scope == "none" or stage.trainable == "all" or not starts_alike:
        return replace(stage, key=key, frozen_key=None)
    backbone = stage.model.model_dump(include={"name", "size", "pretrained", "trainable"})
    return replace(stage, key=key, frozen_key=_key("frozen", [backbone, stage.member, start]))


def _changed(settings: Settings) -> object:
    """Return the settings that differ from their defaults, with every number as a float, so 0 equals 0.0."""
    return json.loads(settings.model_dump_json(exclude_defaults=True), parse_int=float)


def _key(kind: str, content: object) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]}"
