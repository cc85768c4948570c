"""The methods' sentences about an arm's settings.

To describe a new setting, add a function under `@about`, with the settings that it covers. It returns a
sentence without its capital and full stop, or None, and is left out where its first setting has no effect.
A setting that none covers is listed by its name.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ocufed.methods import MethodSettings
from ocufed.methods.local_steps import PERSONALIZE_LR_SHARE
from ocufed.recipe import Augmentation, FinetuneAugmentation, FitSettings
from ocufed.report.wording import capital, counted, listed, named
from ocufed.study.effects import why_idle
from ocufed.study.schema import Arm, Study

Sentence = Callable[[Arm], str | None]
SENTENCES: list[Sentence] = []
# The Methods section describes these from the run's record, which says what really happened.
COVERED = {
    "model.pretrained",
    "pretrain.keep",
    "train.keep",
    "finetune.keep",
    "finetune.grades",
    "public.name",
    "public.components",
}

_NETWORKS = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "vit_base_mae": "ViT-B/16",
    "dinov2_small": "DINOv2 ViT-S/14",
}
_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD"}
_OPTIMIZER_SETTINGS = ("lr", "optimizer", "momentum", "weight_decay", "batch_size")
_SCHEDULE_SETTINGS = ("schedule", "min_lr", "warmup_epochs", "warmup_start")
_AUGMENT_SETTINGS = tuple(Augmentation.model_fields)


def about(*settings: str) -> Callable[[Sentence], Sentence]:
    """Return a decorator that registers a sentence as the description of these settings."""

    def register(sentence: Sentence) -> Sentence:
        SENTENCES.append(lambda arm: None if settings and why_idle(arm, settings[0]) else sentence(arm))
        COVERED.update(settings)
        return SENTENCES[-1]

    return register


def describe_arms(study: Study) -> Iterator[str]:
    """Yield the sentences that hold for every arm, and then those for some arms, under their names."""
    said: dict[tuple[str, ...], list[str]] = {}
    for sentence in SENTENCES:
        arms = study.arms if sentence in (_strategy, _network, _ensemble) else study.trained_arms
        texts = {name: sentence(arm) for name, arm in arms.items()}
        for text in filter(None, dict.fromkeys(texts.values())):
            said.setdefault(tuple(name for name in texts if texts[name] == text), []).append(text)
    for text in said.pop(tuple(study.arms), []):
        yield f"{capital(text)}."
    for names in sorted(said, key=len, reverse=True):
        yield f"In {named('arm', names)}, {'; '.join(said[names])}."


@about("strategy", *MethodSettings.model_fields, "train.penalty")
def _strategy(arm: Arm) -> str:
    return arm.method.sentence(arm)


@about("model.name", "model.size")
def _network(arm: Arm) -> str | None:
    if arm.source and arm.source.onnx:
        return None
    return f"the network was {_NETWORKS.get(arm.model.name, arm.model.name)} at {arm.model.size} pixels"


@about("model.dropout")
def _dropout(arm: Arm) -> str | None:
    return f"dropout of {arm.model.dropout:g} stood before the head" if arm.model.dropout else None


@about("model.trainable")
def _trainable(arm: Arm) -> str | None:
    parts = {"last_stage": "the last stage and the head were", "head": "the head was"}.get(
        arm.model.trainable
    )
    return parts and f"{'at first ' if arm.finetune else ''}only {parts} trained"


@about("model.layers")
def _layers(arm: Arm) -> str | None:
    layers = arm.model.layers
    return f"the head read the network's {named('block', map(str, layers))}" if layers else None


@about("model.ensemble")
def _ensemble(arm: Arm) -> str | None:
    count = arm.model.ensemble
    return f"the probabilities of {count} networks with different seeds were averaged" if count > 1 else None


@about(
    "pretrain.method",
    "pretrain.mask_ratio",
    "pretrain.temperature",
    "pretrain.rounds",
    "pretrain.local_epochs",
    "pretrain.patience",
)
def _pretraining(arm: Arm) -> str | None:
    if not (fit := arm.pretrain):
        return None
    method = {
        "mae": f"as a masked autoencoder ({fit.mask_ratio:.0%} of patches hidden)",
        "simclr": f"by SimCLR (temperature {fit.temperature:g})",
    }[fit.method]
    return f"the encoder was first pretrained {method}, under the arm's strategy, for {_length(fit)}"


@about("pretrain.public.name", "pretrain.public.site", "pretrain.public.epochs")
def _public_set(arm: Arm) -> str | None:
    if not (arm.pretrain and (public := arm.pretrain.public)):
        return None
    epochs = counted(public.epochs, "epoch")
    return f"pretraining began with {epochs} on the public set {public.name} at {public.site}"


@about(*(f"pretrain.{name}" for name in (*_OPTIMIZER_SETTINGS, *_SCHEDULE_SETTINGS)))
def _pretraining_recipe(arm: Arm) -> str | None:
    if not (fit := arm.pretrain):
        return None
    return f"pretraining used {_optimizer(fit)}, with {_schedule(fit)}"


@about(*(f"pretrain.augment.{name}" for name in _AUGMENT_SETTINGS))
def _pretraining_augmentation(arm: Arm) -> str | None:
    return f"images for pretraining were {_augmented(arm.pretrain.augment)}" if arm.pretrain else None


@about("train.local_epochs", "train.rounds", "train.patience")
def _rounds(arm: Arm) -> str:
    return f"training was set to {_length(arm.train)}"


@about("train.arriving")
def _arriving(arm: Arm) -> str | None:
    return "each round saw a new part of each site's images, and only that" if arm.train.arriving else None


@about(*(f"train.{name}" for name in (*_OPTIMIZER_SETTINGS, *_SCHEDULE_SETTINGS)))
def _training_recipe(arm: Arm) -> str:
    return f"the optimizer was {_optimizer(arm.train)}, with {_schedule(arm.train)}"


@about("train.loss", "train.focal_gamma", "train.balance")
def _loss(arm: Arm) -> str:
    train = arm.train
    loss = {
        "cross_entropy": "cross-entropy",
        "focal": f"the focal loss (gamma {train.focal_gamma:g})",
        "ordinal": "the absolute plus the squared error of the expected grade",
    }.get(train.loss, train.loss)
    remedies = []
    if train.balance == "class_weights" or train.loss == "focal":
        remedies.append("class weights")
    if train.balance == "oversample":
        remedies.append("oversampling of the rarer classes")
    if train.balance not in ("none", "class_weights", "oversample"):
        remedies.append(f"balancing by {train.balance}")
    return f"the loss was {loss}, with {listed(remedies) or 'no correction for class imbalance'}"


@about(*(f"train.augment.{name}" for name in _AUGMENT_SETTINGS))
def _augmentation(arm: Arm) -> str | None:
    return f"training images were {_augmented(arm.train.augment)}"


@about(*(f"finetune.{name}" for name in ("rounds", "local_epochs", "patience", "blocks", "rank")))
def _finetuning(arm: Arm) -> str | None:
    if not (fit := arm.finetune):
        return None
    part = f"the backbone's last {counted(fit.blocks, 'block')}" if fit.blocks else "the whole backbone"
    if fit.rank:
        part = f"adapters of rank {fit.rank} in {part}, each with one fixed random factor,"
    return (
        f"each fold's model was then fine-tuned: its head and {part} were trained for {_length(fit)}, "
        f"and {arm.last_method.sentence(arm)}"
    )


@about(*(f"finetune.{name}" for name in (*_OPTIMIZER_SETTINGS, *_SCHEDULE_SETTINGS, "head_lr", "clip_norm")))
def _finetuning_recipe(arm: Arm) -> str | None:
    if not (fit := arm.finetune):
        return None
    clipped = f", and gradients were clipped to a norm of {fit.clip_norm:g}" if fit.clip_norm else ""
    head = f"the head's rate was {fit.head_lr:g}"
    return f"fine-tuning used {_optimizer(fit)}, with {_schedule(fit)}; {head}{clipped}"


@about(*(f"finetune.augment.{name}" for name in FinetuneAugmentation.model_fields))
def _finetuning_augmentation(arm: Arm) -> str | None:
    return f"images for fine-tuning were {_augmented(arm.finetune.augment)}" if arm.finetune else None


@about("personalize.penalty")
def _personalized_head(arm: Arm) -> str | None:
    if not arm.personalize:
        return None
    return (
        "each site finally solved the head anew on its own training images, with a penalty of "
        f"{arm.personalize.penalty:g} on the distance from the global head (personalization)"
    )


@about("personalize.epochs", "personalize.lr")
def _personalization(arm: Arm) -> str | None:
    if not arm.personalize:
        return None
    rate = arm.personalize.lr or (arm.finetune or arm.train).lr * PERSONALIZE_LR_SHARE
    return (
        f"each site finally fine-tuned the model on its own training images for up to "
        f"{counted(arm.personalize.epochs, 'epoch')} at a rate of {rate:g} (personalization)"
    )


@about()
def _further_settings(arm: Arm) -> str | None:
    changed = dict(_leaves(arm.model_dump(mode="json", exclude_defaults=True)))
    further = [f"{name} was {value}" for name, value in changed.items() if name not in COVERED]
    return f"the setting {listed(further)}" if further else None


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting of a nested block, with its dotted name."""
    for name, value in settings.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _length(fit: FitSettings) -> str:
    length = f"{counted(fit.rounds, 'round')} of {counted(fit.local_epochs, 'epoch')}"
    if fit.patience:
        length += f", or until {counted(fit.patience, 'round')} brought no lower validation loss"
    return length


def _optimizer(fit: FitSettings) -> str:
    momentum = f", momentum {fit.momentum:g}" if fit.optimizer == "sgd" else ""
    return (
        f"{_OPTIMIZERS.get(fit.optimizer, fit.optimizer)} (rate {fit.lr:g}{momentum}, "
        f"weight decay {fit.weight_decay:g}, batches of {fit.batch_size})"
    )


def _schedule(fit: FitSettings) -> str:
    course = f"cosine decay to {fit.min_lr:g}" if fit.schedule == "cosine" else "a constant rate"
    if fit.warmup_epochs:
        course += f" after a {fit.warmup_epochs:g}-epoch warm-up from {fit.warmup_start:g} of the rate"
    return course


def _augmented(augment: Augmentation) -> str:
    steps = {
        f"horizontal flips (probability {augment.horizontal_flip:g})": augment.horizontal_flip,
        f"vertical flips (probability {augment.vertical_flip:g})": augment.vertical_flip,
        f"rotation of up to {augment.rotation:g} degrees": augment.rotation,
        f"random crops of at least {augment.crop:.0%} of the area": augment.crop < 1,
        f"colour jitter ({augment.colour_jitter:g})": augment.colour_jitter,
        "RandAugment": augment.rand_augment,
    }
    if isinstance(augment, FinetuneAugmentation):
        changes = ("zoom", "gamma", "brightness", "colour_balance", "saturation")
        amounts = {name.replace("_", " "): getattr(augment, name) for name in changes}
        steps |= {f"changes of {name} by up to {amount:.0%}": amount for name, amount in amounts.items()}
        steps[f"a lower resolution (probability {augment.low_resolution:g})"] = augment.low_resolution
    used = [name for name, amount in steps.items() if amount]
    return f"augmented by {listed(used)}" if used else "not augmented"
