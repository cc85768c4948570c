"""A study as the list of phases that the server and the sites work through."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from ocufed.strategies import Strategy, build_strategy
from ocufed.study.records import FINAL
from ocufed.study.schema import (
    Arm,
    Method,
    ModelSettings,
    Personalize,
    PretrainSettings,
    Study,
    TrainSettings,
)
from ocufed.updates.noise import sigma_for


@dataclass(frozen=True)
class Phase:
    """One run of training. Its key follows from all that decides its result, so arms share equal phases."""

    kind: Literal["public", "pretrain", "train", "personalize", "given"]
    strategy: Strategy
    fold: int | None
    """None on a public set, which has no folds."""
    member: int
    """Its place in an ensemble."""
    model: ModelSettings
    fit: TrainSettings | PretrainSettings
    start: "Phase | None"
    """The phase whose result it starts from. None starts from the study's starting weights."""
    without: str | None = None
    """The training site that is left out of it."""

    @cached_property
    def key(self) -> str:
        recipe = [self.kind, *self.strategy.identity(), self.fold, self.member, self.start and self.start.key]
        # Defaults are left out, so that a new setting does not rename the phases of stored runs.
        recipe += [settings.model_dump_json(exclude_defaults=True) for settings in (self.model, self.fit)]
        return _key(self.kind, recipe + [self.without] * bool(self.without))

    @cached_property
    def frozen_key(self) -> str | None:
        """Names the weights that this phase never changes. They travel and are stored once, under this key.

        None where nothing is frozen, and where each site freezes an encoder of its own.
        """
        if self.kind == "personalize" and self.start:
            return self.start.frozen_key
        if self.kind == "given" or self.model.trainable == "all" or (self.start and self.start.at_sites):
            return None
        model = self.model.model_dump_json(include={"name", "size", "pretrained", "trainable"})
        return _key("frozen", [self.member, self.start and self.start.key, model])

    @property
    def method(self) -> Method:
        return self.fit.method if isinstance(self.fit, PretrainSettings) else "classify"

    @property
    def title(self) -> str:
        fold = "final" if self.fold == FINAL else f"fold {self.fold}"
        parts = ["public pretraining" if self.fold is None else f"{fold}, {self.kind}"]
        parts += [f"without {self.without}"] * bool(self.without)
        return ", ".join(parts + [f"member {self.member}"] * (self.member > 0))

    @property
    def at_sites(self) -> bool:
        """Whether each site keeps a model of its own, and the server none."""
        return self.strategy.place == "sites"

    def in_fold(self, fold: int) -> "Phase":
        """The same recipe on another fold's patients."""
        if self.fold is None:
            return self
        return replace(self, fold=fold, start=self.start and self.start.in_fold(fold))

    def leaving_out(self, site: str) -> "Phase":
        """The same recipe on the other sites' patients. A public set is no site's patients."""
        if self.fold is None:
            return self
        return replace(self, without=site, start=self.start and self.start.leaving_out(site))


def _key(kind: str, recipe: Sequence[object]) -> str:
    return f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class FittedModel:
    """A finished model: one phase, or the members of an ensemble."""

    arm: str
    kind: Literal["global", "personalized", "local"]
    fold: int
    members: tuple[Phase, ...]

    @property
    def without(self) -> str | None:
        return self.members[0].without

    def model_name(self, site: str) -> str:
        """Its name in `metrics.csv`, where `site` is the one that holds it."""
        if self.without:
            return f"without:{self.without}"
        return f"local:{site}" if self.kind == "local" else self.kind

    @property
    def file_name(self) -> str:
        stem = "final" if self.fold == FINAL else f"fold-{self.fold}"
        return f"without-{self.without}-" * bool(self.without) + f"{stem}.safetensors"

    def splits_at(self, study: Study, site: str) -> list[str]:
        """Those that a site scores with it, unless it is another site's local model."""
        if self.without:
            chooses = site in study.sites and study.evaluation.operating_point != "default"
            return ["test"] if site == self.without else ["validation"] * chooses
        return ["test"] if self.arm in study.given_arms else ["validation", "test"]

    @property
    def moments_key(self) -> str:
        """Names the moments of the features that trained it, which a global head has."""
        return f"{self.members[0].key}.moments"

    def has_file(self, study: Study) -> bool:
        final = self.fold == FINAL
        return {"all": True, "final": final, "final_global": final and self.kind == "global"}[
            study.keep_models
        ]

    def is_kept_at(self, study: Study, site: str) -> bool:
        """A site keeps its own models, final ones, and the first fold's for its page of errors."""
        if self.without or ((source := study.arms[self.arm].source) and source.onnx):
            return False
        return self.fold in (0, FINAL) if self.kind == "global" else site in study.sites


@dataclass
class Plan:
    steps: list[Phase | FittedModel] = field(default_factory=list)
    """In running order. A model follows the phases that make it."""
    arms: dict[str, list[str]] = field(default_factory=dict)
    """The arms that use each phase, by its key."""

    @property
    def phases(self) -> dict[str, Phase]:
        return {step.key: step for step in self.steps if isinstance(step, Phase)}

    @property
    def models(self) -> list[FittedModel]:
        return [step for step in self.steps if isinstance(step, FittedModel)]

    def phase_at(self, position: int) -> Phase:
        """The phase of that step, or the first of its model."""
        step = self.steps[position]
        return step.members[0] if isinstance(step, FittedModel) else step

    def arm_of(self, step: Phase | FittedModel) -> str:
        """The arm that runs a step: the first that needs it."""
        return step.arm if isinstance(step, FittedModel) else self.arms[step.key][0]

    def needed_from(self, position: int) -> set[str]:
        """The keys of the phases whose weights are results, or start a step from `position` on."""
        members = [phase for fitted in self.models for phase in fitted.members]
        results = {key for phase in members for key in (phase.key, phase.frozen_key) if key}
        ahead = [step for step in self.steps[position:] if isinstance(step, Phase)]
        return results | {phase.key for step in ahead for phase in (step, step.start) if phase}

    def _add(self, arm: str, phase: Phase) -> None:
        if phase.start:
            self._add(arm, phase.start)
        if phase.key not in self.arms:
            self.steps.append(phase)
        if arm not in self.arms.setdefault(phase.key, []):
            self.arms[phase.key].append(arm)


def folds_of(study: Study) -> list[int]:
    return [*range(study.evaluation.folds), *[FINAL] * study.final]


def plan_study(study: Study) -> Plan:
    plan = Plan()
    for name, arm in study.arms.items():
        for fold in range(study.evaluation.folds) if name in study.given_arms else folds_of(study):
            trained = tuple(_training(arm, fold, member) for member in range(arm.model.ensemble))
            models = [FittedModel(name, "local" if trained[0].at_sites else "global", fold, trained)]
            if arm.personalize:
                tuned = tuple(_personalization(phase, arm.personalize) for phase in trained)
                models.append(FittedModel(name, "personalized", fold, tuned))
            for site in sites_left_out(study, arm) if fold != FINAL else ():
                models.append(FittedModel(name, "global", fold, tuple(p.leaving_out(site) for p in trained)))
            for fitted in models:
                for phase in fitted.members:
                    plan._add(name, phase)
                plan.steps.append(fitted)
    return plan


def sites_left_out(study: Study, arm: Arm) -> tuple[str, ...]:
    """Those without which, in turn, the arm is trained again."""
    shared = arm.method.place in ("federation", "pool")
    return study.sites if study.evaluation.leave_site_out and shared else ()


def unmasked_by_leaving_out(study: Study) -> bool:
    """Whether two masked sums, from the same starting weights, differ by one site."""
    federated = any(arm.method.place == "federation" for arm in study.arms.values())
    return study.privacy.secure_aggregation and study.evaluation.leave_site_out and federated


def contributors(study: Study, phase: Phase) -> list[str]:
    """The sites whose patients a phase learns from, in the study's order."""
    return [site for site in study.sites if site != phase.without]


def trainers(study: Study, phase: Phase) -> list[str]:
    """The sites that train in a phase, in the order of their names."""
    if phase.kind == "public" and isinstance(phase.fit, PretrainSettings) and phase.fit.public:
        return [phase.fit.public.site]
    names = [] if phase.kind == "given" else sorted(contributors(study, phase))
    # In a simulation, the first site's process reads every site's folder for the pooled arm.
    return names[:1] if phase.strategy.place == "pool" else names


def is_compressed(study: Study, phase: Phase) -> bool:
    """A head's search needs exact gradients, and they are small. A pooled arm crosses no line."""
    in_rounds = phase.strategy.place == "federation" and not phase.strategy.reads_features
    return in_rounds and study.federation.compression != "none"


def sigma_of(study: Study) -> float:
    """The noise at which one release of sensitivity 1 costs an arm's share of the study's epsilon."""
    assert study.privacy.epsilon
    return sigma_for(study.privacy.epsilon, study.privacy.delta) * len(study.arms) ** 0.5


def _training(arm: Arm, fold: int, member: int) -> Phase:
    model = arm.model.model_copy(update={"ensemble": 1})
    if arm.method.place == "nowhere":
        return Phase("given", arm.method, 0, member, model, TrainSettings(rounds=1), None)
    start = None
    if fit := arm.pretrain:
        # Dropout and freezing belong to the classifier, so arms that differ in them share their pretraining.
        encoder = ModelSettings(name=model.name, size=model.size, pretrained=model.pretrained)
        if fit.public:
            on_public = {"rounds": fit.public.epochs, "local_epochs": 1, "keep": "last", "patience": None}
            alone = build_strategy("fedavg", fit.optimizer)
            start = Phase("public", alone, None, 0, encoder, fit.model_copy(update=on_public), None)
        start = Phase(
            "pretrain", build_strategy(arm.strategy, fit.optimizer, arm), fold, 0, encoder, fit, start
        )
    return Phase("train", arm.method, fold, member, model, arm.train, start)


def _personalization(trained: Phase, settings: Personalize) -> Phase:
    fit = trained.fit.model_copy(update=trained.strategy.personalization(trained.fit, settings))
    alone = build_strategy("local", fit.optimizer)
    return replace(trained, kind="personalize", strategy=alone, fit=fit, start=trained)
