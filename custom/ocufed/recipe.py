"""How one arm trains: the blocks `model`, `pretrain`, `train`, `finetune` and `personalize` of a study file.

They lie below `methods` and `study`, since both read them.
"""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from ocufed.settings import (
    BelowOne,
    Count,
    Fraction,
    Name,
    NotNegative,
    Positive,
    Probability,
    Settings,
    Text,
    TruthOrText,
    Whole,
)

Scope = Literal["local", "pooled", "federated", "none"]
"""Where a model trains: at each site alone, on all images in one place, across the sites, or not at all."""
ObjectiveName = Literal["classify", "mae", "simclr"]
"""What a network learns: the labels, to rebuild hidden patches, or to match two views of an image."""
Trainable = Literal["all", "last_stage", "head"]
"""The part of a network that training changes."""


class ModelSettings(Settings):
    name: Text = "resnet18"
    size: Annotated[Whole, Field(ge=32, le=2048)] = 224
    pretrained: TruthOrText = True
    """True for the backbone's usual weights, or a name on the model hub."""
    dropout: BelowOne = 0.0
    trainable: Trainable = "all"
    layers: tuple[Count, ...] = ()
    """The blocks of a ViT that the head reads, from 1. Empty is the backbone's own pooled output."""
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
    """Only `sgd` reads it."""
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
    """Stronger defaults, since SimCLR learns nothing from two views with the same framing and colour."""

    crop: Annotated[Positive, Field(le=1)] = 0.5
    colour_jitter: Probability = 0.4


class PretrainSettings(FitSettings):
    method: Literal["mae", "simclr"]
    mask_ratio: Fraction = 0.75
    temperature: Positive = 0.5
    augment: PretrainAugmentation = PretrainAugmentation()
    public: PublicSet | None = None


class FinetuneAugmentation(Augmentation):
    """Any rotation, and what else differs between two cameras. Each amount is the most, either way."""

    rotation: Annotated[NotNegative, Field(le=180)] = 180.0
    zoom: BelowOne = 0.1
    gamma: BelowOne = 0.2
    brightness: BelowOne = 0.2
    colour_balance: BelowOne = 0.1
    """Of each colour channel's own gain."""
    saturation: BelowOne = 0.2
    low_resolution: Probability = 0.3
    """The share of images that lose up to half their resolution."""


class Finetune(FitSettings):
    """A stage after `train`, which goes on from its model with the backbone trainable."""

    rounds: Annotated[Count, Field(le=10_000)] = 3
    batch_size: Annotated[Whole, Field(ge=2)] = 8
    lr: Positive = 0.000004
    warmup_epochs: NotNegative = 1.0
    augment: FinetuneAugmentation = FinetuneAugmentation()
    keep: Literal["best", "last"] = "last"
    head_lr: Positive = 0.00001
    """The head's own rate. It follows the same schedule."""
    clip_norm: Positive | None = 1.0
    """A longer gradient is shortened to this length."""
    blocks: Count | None = None
    """Only so many of the last blocks train. None is the whole backbone."""
    rank: Annotated[Count, Field(le=256)] | None = None
    """With it, a ViT's blocks stay frozen, and low-rank adapters train in their place."""
    grades: bool = True
    """Whether two more outputs, which no model file has, learn grade 1 and up and grade 3 and up."""


class FinetuneFit(Finetune, TrainSettings):
    """How a stage fine-tunes: the block `finetune`, with the loss of `train`."""

    graded: int | None = None
    """The position of the finding whose grades aid the training, if any do."""

    @property
    def learns_grades(self) -> bool:
        return self.graded is not None


class Personalize(Settings):
    epochs: Count = 10
    lr: Positive | None = None
    """None is a tenth of the rate of the stage before."""
    penalty: Positive = 1000.0
    """For `lbfgs` alone: the L2 penalty on the distance from the global head."""


class Recipe(Protocol):
    """What a method may read of an arm."""

    @property
    def scope(self) -> Scope: ...

    @property
    def model(self) -> ModelSettings: ...

    @property
    def pretrain(self) -> PretrainSettings | None: ...

    @property
    def train(self) -> TrainSettings: ...

    @property
    def finetune(self) -> Finetune | None: ...

    @property
    def personalize(self) -> Personalize | None: ...

    @property
    def model_fields_set(self) -> set[str]:
        """The keys that the study file gives for the arm."""
