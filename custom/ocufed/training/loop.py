"""The one training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn, optim

from ocufed.methods.local_steps import Correction
from ocufed.training.optimizers import RATE_SHARE


class NotFinite(Exception):
    """Training diverged."""


@dataclass(frozen=True)
class Step:
    loss: Callable[[], Tensor]
    """Computes the batch's mean loss."""
    images: int
    rate: float
    share: float = 1.0
    """Its share of the batch, where a batch is computed in parts."""
    ends_batch: bool = True


def optimize(
    steps: Iterable[Step], optimizer: optim.Optimizer, correction: Correction, clip_norm: float | None = None
) -> float:
    """Take the steps, and return the mean loss of an image. A batch's gradient is clipped, then corrected."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    total, images = 0.0, 0
    for step in steps:
        for group in optimizer.param_groups:
            group["lr"] = step.rate * group.get(RATE_SHARE, 1)
        loss = step.loss()
        (loss * step.share).backward()
        if step.ends_batch:
            if clip_norm:
                nn.utils.clip_grad_norm_(parameters, clip_norm)
            correction.correct(step.rate)
            optimizer.step()
            optimizer.zero_grad()
        total += loss.item() * step.images
        images += step.images
        if not math.isfinite(total):
            raise NotFinite
    return total / images
