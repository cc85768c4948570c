"""The one training loop."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn, optim

from ocufed.methods.local_steps import Correction
from ocufed.training.optimizers import RATE_SHARE
from ocufed.training.side_by_side import side_by_side


class NotFinite(Exception):
    """Training diverged."""


@dataclass(frozen=True)
class Step:
    losses: Sequence[Callable[[], Tensor]]
    """One for each slice of its images. What they compute adds up to the mean loss."""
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
        loss = _add_gradients(step, parameters)
        if step.ends_batch:
            if clip_norm:
                nn.utils.clip_grad_norm_(parameters, clip_norm)
            correction.correct(step.rate)
            optimizer.step()
            optimizer.zero_grad()
        total += loss.double() * step.images
        images += step.images
        if total.is_cpu and not total.isfinite():
            break
    if not total.isfinite():
        raise NotFinite
    return total.item() / images


def _add_gradients(step: Step, parameters: Sequence[Tensor]) -> Tensor:
    """Add the step's gradient to the parameters', and return its loss."""
    if len(step.losses) == 1:
        loss = step.losses[0]()
        (loss * step.share).backward()
        return loss.detach()

    def of_slice(compute: Callable[[], Tensor]) -> tuple[Tensor, Sequence[Tensor | None]]:
        loss = compute()
        return loss.detach(), torch.autograd.grad(loss * step.share, parameters, allow_unused=True)

    slices = side_by_side(of_slice, step.losses)
    # Added here and in order, so that the sum's bits do not hang on which slice ended first.
    for _, gradients in slices:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is None:
                continue
            if parameter.grad is None:
                # Fused optimizers need the gradient in the parameter's own memory layout.
                parameter.grad = torch.empty_like(parameter).copy_(gradient)
            else:
                parameter.grad += gradient
    return torch.stack([loss for loss, _ in slices]).sum()
