"""A plan: the stages that a study trains and the models that it scores, in running order.

The server and every site hold the same plan, so a task names only a step and a round.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from ocufed.methods.head_method import MOMENTS
from ocufed.methods.method import Method
from ocufed.recipe import (
    FinetuneFit,
    ModelSettings,
    ObjectiveName,
    PretrainSettings,
    PublicSet,
    Scope,
    Trainable,
    TrainSettings,
)
from ocufed.study.schema import Study

FINAL = -1
"""The fold of final models, in which every patient trains. A list by fold has it last."""

StageKind = Literal["public", "pretrain", "train", "finetune", "personalize", "given"]
ModelKind = Literal["global", "personalized", "local"]


@dataclass(frozen=True)
class Stage:
    """One run of training. Two stages are equal if they give the same result, and arms then share one."""

    kind: StageKind
    """The block of the study file that it comes from."""
    scope: Scope
    method: Method
    objective: ObjectiveName
    model: ModelSettings
    fit: TrainSettings | PretrainSettings
    fold: int | None
    """None on a public set, which has no folds."""
    member: int = 0
    """Its place in an ensemble."""
    start: "Stage | None" = None
    """The stage whose result it starts from. None starts from the study's starting weights."""
    without: str | None = None
    """The training site that is left out of it."""
    key: str = field(default="", compare=False)
    """Names its record and its checkpoints."""
    frozen_key: str | None = field(default=None, compare=False)
    """Names the weights that it never changes, which travel and are stored once.

    None where nothing is frozen, and where each site freezes an encoder of its own.
    """

    @property
    def trainable(self) -> Trainable:
        """The part of the network that it trains. `training.shapes` turns that into names of parameters."""
        return self.model.trainable

    @property
    def tuning(self) -> FinetuneFit | None:
        """Its settings if it fine-tunes, or personalizes a fine-tuned model. They narrow `trainable`."""
        return self.fit if isinstance(self.fit, FinetuneFit) else None

    @property
    def at_sites(self) -> bool:
        """Whether each site keeps a model of its own, and the server none."""
        return self.scope == "local"

    @property
    def public_set(self) -> PublicSet | None:
        """The public images that it trains on, in place of the sites' patients."""
        return self.fit.public if self.kind == "public" and isinstance(self.fit, PretrainSettings) else None

    @property
    def title(self) -> str:
        """Its name in progress lines and in the report, such as "fold 0, train"."""
        if self.fold is None:
            parts = ["public pretraining"]
        else:
            parts = ["final" if self.fold == FINAL else f"fold {self.fold}", self.kind]
        if self.without:
            parts.append(f"without {self.without}")
        if self.member:
            parts.append(f"member {self.member}")
        return ", ".join(parts)


@dataclass(frozen=True)
class FittedModel:
    """A finished model: the result of one stage, or of one for each member of an ensemble."""

    arm: str
    kind: ModelKind
    fold: int
    members: tuple[Stage, ...]

    @property
    def without(self) -> str | None:
        return self.members[0].without

    def model_name(self, site: str) -> str:
        """Return its name in `metrics.csv`, where `site` is the one that holds it."""
        if self.without:
            return f"without:{self.without}"
        return f"local:{site}" if self.kind == "local" else self.kind

    @property
    def file_name(self) -> str:
        stem = "final" if self.fold == FINAL else f"fold-{self.fold}"
        return f"without-{self.without}-{stem}.safetensors" if self.without else f"{stem}.safetensors"

    def splits_at(self, study: Study, site: str) -> list[str]:
        """Return the splits that a site scores with it. Another site's local model scores only the test."""
        if self.without == site or self.members[0].kind == "given":
            return ["test"]
        if self.without:
            chooses_threshold = site in study.sites and study.evaluation.operating_point != "default"
            return ["validation"] if chooses_threshold else []
        return ["validation", "test"]

    @property
    def backbone(self) -> str | None:
        """Names its backbone if that is frozen whole, so that other models may have the same."""
        keys = [stage.frozen_key for stage in self.members if stage.frozen_key and stage.trainable == "head"]
        return " ".join(keys) or None

    @property
    def moments_key(self) -> str:
        """Names the moments of the features that trained it. Global exact or tuned models have them."""
        return f"{self.members[0].key}.moments"

    def has_file(self, study: Study) -> bool:
        """Return whether the study's `keep_models` asks for a file of this model."""
        if study.keeps_all_models:
            return True
        return self.fold == FINAL and (study.keep_models != "final_global" or self.kind == "global")

    def is_kept_at(self, study: Study, site: str) -> bool:
        """Return whether a site keeps it: its own models, final ones, and the first fold's for its errors."""
        if self.without or ((source := study.arms[self.arm].source) and source.onnx):
            return False
        return self.fold in (0, FINAL) if self.kind == "global" else site in study.sites


@dataclass(frozen=True)
class Plan:
    steps: tuple[Stage | FittedModel, ...]
    """In running order. A model follows the stages that make it."""
    arms: dict[str, list[str]]
    """The arms that use each stage, by its key."""

    @cached_property
    def stages(self) -> dict[str, Stage]:
        return {step.key: step for step in self.steps if isinstance(step, Stage)}

    @cached_property
    def models(self) -> list[FittedModel]:
        return [step for step in self.steps if isinstance(step, FittedModel)]

    def stage_at(self, position: int) -> Stage:
        """Return the stage of that step, or the first member's if the step scores a model."""
        step = self.steps[position]
        return step.members[0] if isinstance(step, FittedModel) else step

    def arm_of(self, step: Stage | FittedModel) -> str:
        """Return the arm that runs a step, which is the first that needs it."""
        return step.arm if isinstance(step, FittedModel) else self.arms[step.key][0]

    def in_fold(self, stage: Stage, fold: int) -> Stage:
        """Return the stage that follows the same recipe on another fold's patients."""
        if stage.fold is None:
            return stage
        wanted = replace(stage, fold=fold, start=stage.start and self.in_fold(stage.start, fold))
        return next(each for each in self.stages.values() if each == wanted)

    def lender_of(self, study: Study, model: FittedModel) -> FittedModel | None:
        """Return the model whose file, at a simulated site, also holds this model's backbone.

        Under `keep_models: auto`, a local head's file borrows it from the site's personalized model.
        """
        if study.keep_models != "auto" or model.kind != "local" or not model.backbone:
            return None
        wanted = "personalized", model.fold, model.backbone
        return next((each for each in self.models if (each.kind, each.fold, each.backbone) == wanted), None)

    def needed_from(self, position: int) -> set[str]:
        """Return the keys of the weights that are results, or that a step from `position` on needs."""
        results = [stage for model in self.models for stage in model.members]
        ahead = [step for step in self.steps[position:] if isinstance(step, Stage)]
        stages = results + ahead + [stage.start for stage in ahead if stage.start]
        return {key for stage in stages for key in (stage.key, stage.frozen_key) if key}


def contributors(study: Study, stage: Stage) -> list[str]:
    """Return the sites whose patients a stage learns from, in the study's order."""
    return [site for site in study.sites if site != stage.without]


def trainers(study: Study, stage: Stage) -> list[str]:
    """Return the sites that compute in a stage, in the order of their names."""
    if stage.public_set:
        return [stage.public_set.site]
    names = [] if stage.scope == "none" else sorted(contributors(study, stage))
    # In a simulation, the first site's process reads every site's folder for the pooled arm.
    return names[:1] if stage.scope == "pooled" else names


def sends_tuned_moments(study: Study, stage: Stage) -> bool:
    """Return whether a stage ends with the moments of its tuned features, for the cautions of its file."""
    has_file = study.keeps_all_models or stage.fold == FINAL
    return stage.kind == "finetune" and not stage.at_sites and stage.member == 0 and has_file


def sent_in(study: Study, stage: Stage) -> Mapping[str, tuple[str, ...]]:
    """Return, for each task of a stage, the kinds of tensor that a site answers with."""
    return {**stage.method.sends, **({MOMENTS: (MOMENTS,)} if sends_tuned_moments(study, stage) else {})}


def is_compressed(study: Study, stage: Stage) -> bool:
    """Return whether a stage's changes travel in 8 bits. A head's gradients are small, and must be exact."""
    in_rounds = stage.scope == "federated" and not stage.method.reads_features
    return in_rounds and study.federation.compression != "none"
