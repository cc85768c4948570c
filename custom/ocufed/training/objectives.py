"""What a network learns from a batch: labels, hidden patches, or two views of each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ocufed.study.schema import PretrainSettings, TrainSettings
from ocufed.training.losses import classification_loss, nt_xent


@dataclass(frozen=True)
class Objective:
    views: int
    """Augmented copies of each image. A batch holds all the first views, then all the second."""
    loss: Callable[[nn.Module, Tensor, Tensor], tuple[Tensor, Tensor | None]]
    """(network, images, targets) to the mean loss, and the logits where there are any."""


def build_objective(fit: TrainSettings | PretrainSettings, class_counts: Sequence[int]) -> Objective:
    if isinstance(fit, TrainSettings):
        criterion = classification_loss(fit, class_counts)

        def classify(network: nn.Module, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
            logits = network(images).float()
            return criterion(logits, targets), logits

        return Objective(1, classify)

    def rebuild(network: nn.Module, images: Tensor, targets: Tensor) -> tuple[Tensor, None]:
        return network(images, fit.mask_ratio), None

    def contrast(network: nn.Module, images: Tensor, targets: Tensor) -> tuple[Tensor, None]:
        first, second = network(images).float().chunk(2)
        return nt_xent(first, second, fit.temperature), None

    return {"mae": Objective(1, rebuild), "simclr": Objective(2, contrast)}[fit.method]
