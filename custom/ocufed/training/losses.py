"""Losses. Each is the mean of one number an image, so that means of batches weighted by size are exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ocufed.data.targets import NO_CLASS
from ocufed.data.transforms import beside
from ocufed.methods.head import rows_by_finding
from ocufed.models.tuned import TunedClassifier
from ocufed.recipe import FinetuneFit, PretrainSettings, TrainSettings
from ocufed.training.batches import Batch

# The grades at which the two aiding outputs cut, and their log odds at the start, beside the referable cut's.
_GRADE_CUTS, _ODDS_AT_THE_START = (1, 3), (2.0, -3.0)


def _cross_entropy(logits: Tensor, targets: Tensor, train: TrainSettings) -> Tensor:
    return functional.cross_entropy(logits, targets, reduction="none")


def _focal(logits: Tensor, targets: Tensor, train: TrainSettings) -> Tensor:
    """Return -(1 - p)^gamma log p (Lin et al. 2017). The class weight is its alpha."""
    nll = _cross_entropy(logits, targets, train)
    # At p = 1, a gamma below 1 has an infinite gradient.
    one_minus_p = (-torch.expm1(-nll)).clamp_min(1e-12)
    return one_minus_p**train.focal_gamma * nll


def _ordinal(logits: Tensor, targets: Tensor, train: TrainSettings) -> Tensor:
    """Return the absolute plus the squared error of the softmax's expected grade."""
    grades = torch.arange(logits.shape[1], device=logits.device)
    error = (logits.softmax(dim=1) * grades).sum(dim=1) - targets
    return error.abs() + error.square()


# Logits (N, classes) and targets (N,) -> each image's loss (N,).
LOSSES = {"cross_entropy": _cross_entropy, "focal": _focal, "ordinal": _ordinal}


def class_weights(class_counts: Sequence[int]) -> Tensor:
    """Return each class's weight: 1 - n_class / n_total, scaled to sum to 1."""
    counts = torch.tensor(list(class_counts), dtype=torch.float32)
    weights = 1 - counts / counts.sum().clamp_min(1)
    return weights / weights.sum()


def classification_loss(
    train: TrainSettings, class_counts: Sequence[int]
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function from logits (N, classes) and targets (N,) to the batch's mean loss.

    An image whose class is unknown has a loss of 0.
    """
    weighted = train.balance == "class_weights" or train.loss == "focal"
    weights = class_weights(class_counts) if weighted else None

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        is_known, targets = targets != NO_CLASS, targets.clamp_min(0)
        losses = LOSSES[train.loss](logits.float(), targets, train) * is_known
        return (losses if weights is None else losses * weights.to(losses.device)[targets]).mean()

    return loss


def finding_losses(
    train: TrainSettings, class_counts: Sequence[int], sizes: Sequence[int]
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function from logits (N, classes) and targets (N, findings) to each finding's mean loss.

    The findings' classes lie side by side, and `sizes` are their numbers.
    """
    losses = [classification_loss(train, class_counts[rows]) for rows in rows_by_finding(sizes)]

    def each_loss(logits: Tensor, targets: Tensor) -> Tensor:
        parts = zip(losses, logits.split(list(sizes), dim=1), targets.T, strict=True)
        return torch.stack([loss(own_logits, own_targets) for loss, own_logits, own_targets in parts])

    return each_loss


def grade_loss(network: TunedClassifier, features: Tensor, rows: slice, grades: Tensor) -> Tensor:
    """Return the mean loss of the outputs for grade 1 and up and for grade 3 and up. Unknown grades add 0.

    Each output is the head's log odds of referral, from its `rows`, plus a linear term of its own. So both
    start out useful, and neither changes the head.
    """
    assert network.grade_outputs
    weight, bias = (each[rows].detach().diff(dim=0) for each in (network.head.weight, network.head.bias))
    with torch.autocast(features.device.type, enabled=False):
        logits = functional.linear(features, weight, bias) + network.grade_outputs(features)
    start, cuts = beside(logits, _ODDS_AT_THE_START), beside(logits, _GRADE_CUTS)
    reached = (grades[:, None] >= cuts).float()
    losses = functional.binary_cross_entropy_with_logits(logits + start, reached, reduction="none")
    return (losses.sum(dim=1) * (grades != NO_CLASS)).mean()


def count_correct(logits: Tensor, targets: Tensor, sizes: Sequence[int]) -> int:
    """Return the number of images whose most probable class is right for every finding that is known."""
    answers = torch.stack([part.argmax(1) for part in logits.split(list(sizes), dim=1)], dim=1)
    return int(((answers == targets) | (targets == NO_CLASS)).all(dim=1).sum())


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return SimCLR's loss (Chen et al. 2020). `first` and `second`, (N, D), are two views of N images."""
    # Similarities lie close together, and bfloat16 would round their differences away.
    with torch.autocast(first.device.type, enabled=False):
        views = functional.normalize(torch.cat([first, second]).float(), dim=1)
        itself = torch.eye(len(views), dtype=torch.bool, device=views.device)
        similarity = (views @ views.T / temperature).masked_fill(itself, -torch.inf)
        partners = torch.arange(len(views), device=views.device).roll(len(first))
        return functional.cross_entropy(similarity, partners)


@dataclass(frozen=True)
class Objective:
    """What a network learns from a batch: labels, hidden patches, or two views of each image."""

    views: int
    """Augmented copies of each image. A batch holds all the first views, then all the second."""
    loss: Callable[[Any, Batch], tuple[Tensor, Tensor | None]]
    """From a network and a batch to the mean loss, and the logits where there are any."""


def build_objective(
    fit: TrainSettings | PretrainSettings, class_counts: Sequence[int], sizes: Sequence[int]
) -> Objective:
    if isinstance(fit, TrainSettings):
        criterion = finding_losses(fit, class_counts, sizes)

        def classify(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
            logits = network(batch.images).float()
            return criterion(logits, batch.targets).sum(), logits

        if not isinstance(fit, FinetuneFit) or fit.graded is None:
            return Objective(1, classify)
        graded_rows = rows_by_finding(sizes)[fit.graded]

        def classify_with_grades(network: TunedClassifier, batch: Batch) -> tuple[Tensor, Tensor]:
            features = network.features(batch.images)
            logits = network.logits(features)
            aid = grade_loss(network, features, graded_rows, batch.grades) if network.training else 0
            return criterion(logits, batch.targets).sum() + aid, logits

        return Objective(1, classify_with_grades)

    def rebuild(network: nn.Module, batch: Batch) -> tuple[Tensor, None]:
        return network(batch.images, fit.mask_ratio), None

    def contrast(network: nn.Module, batch: Batch) -> tuple[Tensor, None]:
        first, second = network(batch.images).float().chunk(2)
        return nt_xent(first, second, fit.temperature), None

    return {"mae": Objective(1, rebuild), "simclr": Objective(2, contrast)}[fit.method]
