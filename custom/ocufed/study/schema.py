"""The study file's schema. Every setting and default stands once: here, in `recipe.py`, or in its method."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from ocufed.methods import STRATEGIES, MethodSettings, choose_method
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.local_steps import LocalSteps
from ocufed.methods.method import Method
from ocufed.recipe import Finetune, ModelSettings, Personalize, PretrainSettings, Scope, TrainSettings
from ocufed.settings import (
    Count,
    Fraction,
    Name,
    Note,
    Number,
    Settings,
    Text,
    Whole,
)

Scheme = Literal[
    "referable", "grades", "grades_01_merged", "grade_0_against_3", "any_retinopathy", "grade_3_and_up"
]
if TYPE_CHECKING:
    StrategyName = str
else:
    StrategyName = Literal[tuple(STRATEGIES)]


UNNAMED = ""
"""The name of the one finding of a task that is written in the short form."""
MOST_FINDINGS = 32

Labels = Scheme | Annotated[tuple[Text, ...], Field(min_length=2)]
"""A scheme for retinopathy grades, or the labels as the sheets spell them, the positive one last."""


class Finding(Settings):
    """One thing that a model learns to see."""

    labels: Labels = "referable"
    scale: Literal["icdr", "messidor"] = "icdr"
    """The sites' grading scale. `referable` means the same on both, and ignores it."""
    column: Text = "label"
    """The manifest column that holds the labels."""
    other_columns: tuple[Text, ...] = ()
    """What other sites call that column. A site uses the first that it has."""
    positive: tuple[Text, ...] = ()
    """In place of `labels`: the values that mean disease."""
    negative: tuple[Text, ...] = ()
    """The values that mean none, where the others do not plainly."""
    refer: bool = True
    """Whether it sends a patient on. Otherwise it is only reported."""
    target: Fraction | None = None
    """In place of `evaluation.target`."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column, *self.other_columns)

    @property
    def scheme(self) -> Scheme | None:
        """Its scheme, if its labels are retinopathy grades."""
        return self.labels if isinstance(self.labels, str) and not self.positive else None


class Task(Settings):
    """Read its findings from `by_name`. `labels`, `scale` and `column` are the short form for one."""

    images: Literal["fundus", "face"]
    labels: Labels = Finding().labels
    scale: Literal["icdr", "messidor"] = Finding().scale
    column: Text = Finding().column
    # Left out of dumps when empty, since the ledgers of earlier runs hold a digest of the dump.
    findings: Annotated[dict[Name, Finding], Field(max_length=MOST_FINDINGS)] = Field(
        default={}, exclude_if=lambda findings: not findings
    )

    @property
    def by_name(self) -> dict[str, Finding]:
        """Every finding, in the order of the model's outputs."""
        short_form = self.model_fields_set & Finding.model_fields.keys()
        return self.findings or {UNNAMED: Finding(**{key: getattr(self, key) for key in short_form})}

    @property
    def first_name(self) -> str:
        """The name of its first finding, which `evaluation.compare` is about."""
        return next(iter(self.by_name))

    @property
    def name(self) -> str:
        """The name of its only finding. `study.findings.about` narrows a study to one."""
        (name,) = self.by_name
        return name

    @property
    def finding(self) -> Finding:
        """Its only finding."""
        return self.by_name[self.name]

    @staticmethod
    def place_of(name: str) -> str:
        """Return where a finding's settings stand in the study file."""
        return "task" if name == UNNAMED else f"task.findings.{name}"


class PreprocessingSettings(Settings):
    """How the sites must have been prepared."""

    method: Literal["field_of_view", "otsu", "periocular", "none"] | None = None
    """None is the default crop for the kind of image."""
    clahe: bool = False


class SplitColumn(Settings):
    column: Text
    """The manifest column that says `train`, `validation` or `test`."""


class ComparedColumn(Settings):
    column: Text
    threshold: Number | None = None
    """The lowest positive score. With it, the column holds scores even if they look like grades."""


class EvaluationSettings(Settings):
    folds: Annotated[Count, Field(le=100)] = 1
    """1 holds out one fifth of the patients."""
    operating_point: Literal["default", "youden", "sensitivity", "specificity"] = "default"
    target: Fraction = 0.9
    """The sensitivity or specificity that the operating point must reach on held-out patients."""
    subgroups: tuple[Text, ...] = ()
    """Manifest columns. A site answers for those that its policy allows."""
    split: Literal["stratified", "stable"] | SplitColumn = "stratified"
    """Under `stable`, a patient's split follows from the seed and their id alone."""
    leave_site_out: bool = False
    """Each federated or pooled arm is also trained without each site, and tested there."""
    compare: Annotated[tuple[Text | ComparedColumn, ...], Field(max_length=10)] = ()
    """Manifest columns of grades or scores, tested beside the models."""

    @property
    def compared(self) -> list[ComparedColumn]:
        return [ComparedColumn(column=each) if isinstance(each, str) else each for each in self.compare]


class Update(Settings):
    """The question whether one arm's model should replace another's."""

    old: Name
    """The arm of the model that is in use."""
    new: Name
    margin: Annotated[Number, Field(gt=0, le=0.5)] = 0.1
    """The loss of sensitivity or specificity that must be ruled out before the new model replaces it."""


class Compute(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 where the device has instructions for it."""
    threads: Count | None = None
    """None is every core."""
    micro_batch: Annotated[Whole, Field(ge=2)] | None = None
    """The most images computed at once. A larger batch adds up the gradients of its parts."""
    cache_mb: Annotated[Whole, Field(ge=0)] = 1024
    """Memory for decoded images, at each site."""


class Federation(Settings):
    timeout: Count = 86_400
    """Seconds that a site may take over one task, such as a round."""
    min_sites: Count | None = None
    """The fewest sites with which a round may go on. None requires every site."""
    compression: Literal["none", "int8"] = "none"
    """Of the weights' changes, in both directions."""


class Privacy(Settings):
    secure_aggregation: bool = True
    """The server reads only sums over the sites. Unless it is stated, it is off where one site trains."""
    epsilon: Annotated[Number, Field(ge=0.01, le=100)] | None = None
    """Of differential privacy for each patient, over all that the study releases."""
    delta: Annotated[Number, Field(ge=1e-15, le=0.01)] = 1e-6


class Arm(MethodSettings):
    """One way of training. What it leaves out of the blocks that the study has too is the study's."""

    strategy: StrategyName
    personalize: Personalize | None = None
    model: ModelSettings = ModelSettings()
    pretrain: PretrainSettings | None = None
    train: TrainSettings = TrainSettings()
    # Left out of dumps when empty, since the ledgers of earlier runs hold a digest of the dump.
    finetune: Finetune | None = Field(default=None, exclude_if=lambda finetune: finetune is None)

    @property
    def scope(self) -> Scope:
        """Where the arm's models train."""
        return STRATEGIES[self.strategy].scope

    @property
    def method(self) -> Method:
        """How the stage `train` trains."""
        steps = choose_method(self.strategy, self.train.optimizer, self)
        # A strategy against drift is then meant for the fine-tuning, since an exact head has no drift.
        is_solved = self.finetune and self.train.optimizer == "lbfgs" and isinstance(steps, LocalSteps)
        return ExactHead() if is_solved else steps

    @property
    def last_method(self) -> Method:
        """How the arm's classifier trains last, before any personalization."""
        return choose_method(self.strategy, self.finetune.optimizer, self) if self.finetune else self.method

    @property
    def last_model(self) -> ModelSettings:
        """The settings of the arm's finished model, whose backbone has trained if it was fine-tuned."""
        return self.model.model_copy(update={"trainable": "all"}) if self.finetune else self.model


class Study(Settings):
    """A whole study. Build one with `load_study`, which hands the shared settings down to the arms."""

    format_version: Literal[1] = 1
    name: Name
    task: Task
    sites: tuple[Name, ...]
    external: tuple[Name, ...] = ()
    preprocessing: PreprocessingSettings = PreprocessingSettings()
    model: ModelSettings = ModelSettings()
    pretrain: PretrainSettings | None = None
    train: TrainSettings = TrainSettings()
    finetune: Finetune | None = Field(default=None, exclude_if=lambda finetune: finetune is None)
    evaluation: EvaluationSettings = EvaluationSettings()
    final: bool = False
    """After the folds, each arm is trained once more on all patients."""
    keep_models: Literal["all", "auto", "final", "final_global"] = "all"
    """`final` writes no file for the folds' models, and `final_global` none for the sites' own either.

    `auto` is `final` in a study with final models, and otherwise `all`. See also `Plan.lender_of`.
    """
    compute: Compute = Compute()
    federation: Federation = Federation()
    privacy: Privacy = Field(Privacy(), validate_default=True)
    seed: Annotated[Whole, Field(ge=0)] = 0
    share_local_models: bool = False
    data_note: Note = ""
    """Shown at the top of the report, for example to say that the data are synthetic."""
    primary_arm: Name | None = None
    """Named before the run, so that the report need not choose an arm by its test results."""
    # Left out of dumps when empty, since the ledgers of earlier runs hold a digest of the dump.
    disease: Note = Field(default="", exclude_if=lambda text: not text)
    """What the labels are about, for an ethics board. Retinopathy grades need none."""
    update: Update | None = Field(default=None, exclude_if=lambda update: update is None)
    ethics_approval: Note = ""
    dates: Note = ""
    """When the photographs were taken."""
    reference_standard: Note = ""
    """Who gave the labels, and how."""
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]

    @field_validator("privacy")
    @classmethod
    def _no_masks_by_default_for_one_site(cls, privacy: Privacy, read: ValidationInfo) -> Privacy:
        """Return the block with masks off where they were not asked for, and no second site could add any."""
        if "secure_aggregation" in privacy.model_fields_set or len(read.data.get("sites", ())) > 1:
            return privacy
        return Privacy.model_construct(privacy.model_fields_set, **dict(privacy, secure_aggregation=False))

    @property
    def all_sites(self) -> tuple[str, ...]:
        return self.sites + self.external

    @property
    def keeps_all_models(self) -> bool:
        """Whether the folds' models get files too."""
        return self.keep_models == "all" or (self.keep_models == "auto" and not self.final)

    @property
    def trained_arms(self) -> dict[str, Arm]:
        return {name: arm for name, arm in self.arms.items() if arm.scope != "none"}

    @property
    def given_arms(self) -> dict[str, Arm]:
        return {name: arm for name, arm in self.arms.items() if arm.scope == "none"}
