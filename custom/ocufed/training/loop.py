"""The one training loop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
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
    # It stays on the device, since reading a card's loss would make each step wait for the one before.
    total, images = parameters[0].new_zeros((), dtype=torch.float64), 0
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
        total += loss.detach().double() * step.images
        images += step.images
        if total.is_cpu and not total.isfinite():
            break
    if not total.isfinite():
        raise NotFinite
    return total.item() / images
