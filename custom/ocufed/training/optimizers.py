"""Optimizers, their state as plain tensors, and the learning rate across a stage's rounds."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, empty_like, nn, optim

from ocufed.recipe import Finetune, FitSettings

RATE_SHARE = "rate_share"
"""In a group of parameters: the multiple of the schedule's rate at which it trains, if that is not 1."""

_OPTIMIZERS: dict[str, Callable[[list[dict[str, Any]], FitSettings], optim.Optimizer]] = {
    "adamw": lambda groups, fit: optim.AdamW(groups, weight_decay=fit.weight_decay, fused=True),
    "adam": lambda groups, fit: optim.Adam(groups, weight_decay=fit.weight_decay, fused=True),
    "sgd": lambda groups, fit: optim.SGD(groups, momentum=fit.momentum, weight_decay=fit.weight_decay),
}


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def build_optimizer(network: nn.Module, fit: FitSettings, state: Mapping[str, Tensor]) -> optim.Optimizer:
    """Return an optimizer that goes on from a copy of `state`. The loop sets its rate at each step."""
    groups = _groups(trainable(network), fit)
    parameters = [parameter for group in groups for parameter in group["params"]]
    optimizer = _OPTIMIZERS[fit.optimizer](groups, fit)
    saved = optimizer.state_dict()
    for key, tensor in state.items():
        index, name = key.split(".")
        parameter = parameters[int(index)]
        # Fused kernels walk a parameter and its state in step, so both need the same memory layout.
        own = empty_like(parameter if tensor.shape == parameter.shape else tensor)
        saved["state"].setdefault(int(index), {})[name] = own.copy_(tensor)
    optimizer.load_state_dict(saved)
    return optimizer


def _groups(parameters: Mapping[str, nn.Parameter], fit: FitSettings) -> list[dict[str, Any]]:
    if not isinstance(fit, Finetune):
        return [{"params": list(parameters.values())}]
    backbone = [each for name, each in parameters.items() if name.startswith("encoder.")]
    head = [each for name, each in parameters.items() if not name.startswith("encoder.")]
    return [{"params": backbone}, {"params": head, RATE_SHARE: fit.head_lr / fit.lr}]


def optimizer_state(optimizer: optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index in state for name, value in state[index].items()}


def learning_rate(fit: FitSettings, epoch: float) -> float:
    """Return the rate after `epoch` epochs. Counting epochs, not steps, keeps unequal sites in step."""
    if epoch < fit.warmup_epochs:
        return fit.lr * (fit.warmup_start + (1 - fit.warmup_start) * epoch / fit.warmup_epochs)
    if fit.schedule == "constant":
        return fit.lr
    progress = (epoch - fit.warmup_epochs) / (fit.rounds * fit.local_epochs - fit.warmup_epochs)
    return fit.min_lr + (fit.lr - fit.min_lr) * (1 + math.cos(math.pi * progress)) / 2
