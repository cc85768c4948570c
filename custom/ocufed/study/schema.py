"""The study file's schema. Every setting and every default stands here, or in its strategy, once."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from ocufed.settings import (
    BelowOne,
    Count,
    Fraction,
    Name,
    Note,
    NotNegative,
    Number,
    Positive,
    Probability,
    Settings,
    Text,
    TruthOrText,
    Whole,
)
from ocufed.strategies import STRATEGIES, Strategy, StrategySettings, build_strategy

Scheme = Literal[
    "referable", "grades", "grades_01_merged", "grade_0_against_3", "any_retinopathy", "grade_3_and_up"
]
Method = Literal["classify", "mae", "simclr"]
if TYPE_CHECKING:
    StrategyName = str
else:
    StrategyName = Literal[tuple(STRATEGIES)]


class Task(Settings):
    images: Literal["fundus", "face"]
    labels: Scheme | Annotated[tuple[Text, ...], Field(min_length=2)] = "referable"
    """A scheme for retinopathy grades, or the labels as the sheets spell them, the positive one last."""
    scale: Literal["icdr", "messidor"] = "icdr"
    """The sites' grading scale. `referable` means the same on both, and ignores it."""
    column: Text = "label"
    """The manifest column that holds the labels."""


class PreprocessingSettings(Settings):
    """How the sites must have been prepared."""

    method: Literal["field_of_view", "otsu", "periocular", "none"] | None = None
    """None is the default crop for the kind of image."""
    clahe: bool = False


class ModelSettings(Settings):
    name: Text = "resnet18"
    size: Annotated[Whole, Field(ge=32, le=2048)] = 224
    pretrained: TruthOrText = True
    """True for the backbone's usual weights, or a name on the model hub."""
    dropout: BelowOne = 0.0
    trainable: Literal["all", "last_stage", "head"] = "all"
    layers: tuple[Count, ...] = ()
    """The blocks of a frozen ViT that the head reads, from 1. Empty is the backbone's own pooled output."""
    ensemble: Annotated[Count, Field(le=20)] = 1


class Augmentation(Settings):
    horizontal_flip: Probability = 0.5
    vertical_flip: Probability = 0.5
    rotation: Annotated[NotNegative, Field(le=180)] = 30.0
    """The largest angle, in degrees, either way."""
    crop: Annotated[Positive, Field(le=1)] = 1.0
    """The smallest share of the area that a random resized crop keeps. 1 crops nothing."""
    colour_jitter: Probability = 0.0
    rand_augment: bool = False


class FitSettings(Settings):
    """What supervised training and pretraining have in common."""

    rounds: Annotated[Count, Field(le=10_000)] = 8
    local_epochs: Count = 1
    batch_size: Annotated[Whole, Field(ge=2)] = 16
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: Positive = 0.001
    momentum: BelowOne = 0.9
    """For `sgd` alone."""
    weight_decay: NotNegative = 0.01
    schedule: Literal["cosine", "constant"] = "cosine"
    min_lr: NotNegative = 0.0
    warmup_epochs: NotNegative = 0.0
    warmup_start: Probability = 0.01
    """The share of `lr` at which the warm-up begins."""
    augment: Augmentation = Augmentation()
    keep: Literal["best", "last"] = "best"
    """`best` is the round of the lowest validation loss."""
    patience: Count | None = None
    """Stop after this many rounds without a lower validation loss."""


class TrainSettings(FitSettings):
    loss: Literal["cross_entropy", "focal", "ordinal"] = "cross_entropy"
    focal_gamma: NotNegative = 1.5
    balance: Literal["none", "class_weights", "oversample"] = "none"
    optimizer: Literal["adamw", "adam", "sgd", "lbfgs"] = FitSettings().optimizer  # type: ignore[assignment]
    """`lbfgs` solves a head on cached features exactly, in at most `rounds` rounds."""
    penalty: Positive = 300.0
    """For `lbfgs` alone: the L2 penalty on standardised features, against the summed loss. It is 1 / C."""
    arriving: bool = False
    """Each site's images fall in `rounds` subsets, and round r sees subset r alone."""


class PublicSet(Settings):
    """A first stage of pretraining, on a public unlabelled set that one site holds."""

    name: Name
    site: Name
    epochs: Count = 30


class PretrainAugmentation(Augmentation):
    """SimCLR learns nothing from two views that differ in neither framing nor colour."""

    crop: Annotated[Positive, Field(le=1)] = 0.5
    colour_jitter: Probability = 0.4


class PretrainSettings(FitSettings):
    method: Literal["mae", "simclr"]
    mask_ratio: Fraction = 0.75
    temperature: Positive = 0.5
    augment: PretrainAugmentation = PretrainAugmentation()
    public: PublicSet | None = None


class Personalize(Settings):
    epochs: Count = 10
    lr: Positive | None = None
    """None is a tenth of `train.lr`."""
    penalty: Positive = 1000.0
    """For `lbfgs` alone: the L2 penalty on the distance from the global head."""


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
    """The sensitivity or specificity that the operating point must reach on validation data."""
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
    secure_aggregation: bool = False
    epsilon: Annotated[Number, Field(ge=0.01, le=100)] | None = None
    """Of differential privacy for each patient, over all that the study releases."""
    delta: Annotated[Number, Field(ge=1e-15, le=0.01)] = 1e-6


class Arm(StrategySettings):
    """One way of training. What it leaves out of `model`, `pretrain` and `train` is the study's."""

    strategy: StrategyName
    personalize: Personalize | None = None
    model: ModelSettings = ModelSettings()
    pretrain: PretrainSettings | None = None
    train: TrainSettings = TrainSettings()

    @property
    def method(self) -> Strategy:
        """The strategy that trains its classifier."""
        return build_strategy(self.strategy, self.train.optimizer, self)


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
    evaluation: EvaluationSettings = EvaluationSettings()
    final: bool = False
    """After the folds, each arm is trained once more on all patients."""
    keep_models: Literal["all", "final", "final_global"] = "all"
    """`final` writes no file for the folds' models, and `final_global` none for the sites' own either."""
    compute: Compute = Compute()
    federation: Federation = Federation()
    privacy: Privacy = Privacy()
    seed: Annotated[Whole, Field(ge=0)] = 0
    share_local_models: bool = False
    data_note: Note = ""
    """Shown at the top of the report, for example to say that the data are synthetic."""
    primary_arm: Name | None = None
    """Named before the run, so that the report need not choose an arm by its test results."""
    ethics_approval: Note = ""
    dates: Note = ""
    """When the photographs were taken."""
    reference_standard: Note = ""
    """Who gave the labels, and how."""
    arms: Annotated[dict[Name, Arm], Field(min_length=1)]

    @property
    def all_sites(self) -> tuple[str, ...]:
        return self.sites + self.external

    @property
    def trained_arms(self) -> dict[str, Arm]:
        return {name: arm for name, arm in self.arms.items() if arm.method.place != "nowhere"}

    @property
    def given_arms(self) -> dict[str, Arm]:
        return {name: arm for name, arm in self.arms.items() if arm.method.place == "nowhere"}
