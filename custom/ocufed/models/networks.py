"""The network of each way of training, and what forbids building one."""

import torch
from torch import nn

from ocufed.errors import OcufedError
from ocufed.models.backbones import BACKBONES, find_backbone
from ocufed.models.classifier import Classifier
from ocufed.models.encoder import Encoder
from ocufed.models.hub import weights_name
from ocufed.models.mae import MaskedAutoencoder
from ocufed.models.simclr import SimClr
from ocufed.models.tuned import TunedClassifier
from ocufed.recipe import FinetuneFit, ModelSettings, ObjectiveName


def build_network(
    model: ModelSettings, objective: ObjectiveName, classes: int, tuning: FinetuneFit | None = None
) -> nn.Module:
    """Return a randomly initialised network for images (N, 3, size, size) in [0, 1].

    All three keep the same `encoder.*` tensors, beside `head.*`, `decoder.*` or `projector.*`.
    """
    match objective:
        case "classify":
            return TunedClassifier(model, classes, tuning) if tuning else Classifier(model, classes)
        case "mae":
            return MaskedAutoencoder(model)
        case "simclr":
            return SimClr(model)


def model_problems(
    model: ModelSettings, objective: ObjectiveName, tuning: FinetuneFit | None = None
) -> list[str]:
    """Return all that is wrong with these settings, each with its remedy. Nothing is downloaded."""
    try:
        find_backbone(model)
    except OcufedError as error:
        return [str(error)]
    problems = []
    for check in (
        lambda: weights_name(model),
        lambda: _check_network(model, objective, tuning),
        lambda: _check_size(model),
    ):
        try:
            with torch.random.fork_rng(devices=[]), _trial_device(model):
                check()
        except OcufedError as error:
            problems.append(str(error))
    return problems


def _trial_device(model: ModelSettings) -> torch.device:
    # The meta device costs no time and no memory, but not every timm model runs on it.
    return torch.device("meta" if model.name in BACKBONES else "cpu")


def _check_network(model: ModelSettings, objective: ObjectiveName, tuning: FinetuneFit | None) -> None:
    try:
        build_network(model, objective, 2, tuning)
    except (AssertionError, RuntimeError, ValueError):
        return  # `_check_size` meets the same fault, and reports it.


def _check_size(model: ModelSettings) -> None:
    try:
        encoder = Encoder(model).eval()
        if encoder.is_vit:
            _check_patches(model, encoder.trunk.patch_embed.patch_size[0])
        if model.name not in BACKBONES:
            with torch.no_grad():
                nn.Linear(encoder.width, 2)(encoder(torch.zeros(1, 3, model.size, model.size))).view(2)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise OcufedError(
            f"{model.name} does not run on colour images of {model.size} px ({error}). "
            "Set model.size to the size that it was made for, or choose another model.name."
        ) from None


def _check_patches(model: ModelSettings, patch: int) -> None:
    if model.size % patch or model.size < 2 * patch:
        below = model.size // patch * patch
        sizes = [size for size in (below, below + patch) if max(32, 2 * patch) <= size <= 2048]
        raise OcufedError(
            f"{model.name} cuts an image into patches of {patch} px, so model.size must be a multiple of "
            f"{patch} that holds at least two, and {model.size} is not. "
            f"Set it to {' or '.join(map(str, sizes or [2 * patch]))}."
        )
