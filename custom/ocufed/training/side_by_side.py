"""Slices of a batch, each computed on its own share of a processor's cores.

Threads that share one operation wait for each other after each of a step's thousands, and a sleeping thread
is slow to wake. Threads with a slice each meet only once.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from timm.layers import DropPath, PatchDropout
from torch import nn

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return each item's result, in order. Their number must divide that of PyTorch's threads."""
    if len(items) == 1:
        return [work(items[0])]
    cores, gradients = torch.get_num_threads(), torch.is_grad_enabled()

    def set_up_thread() -> None:
        torch.set_num_threads(cores // len(items))
        torch.set_grad_enabled(gradients)

    try:
        with ThreadPoolExecutor(len(items), initializer=set_up_thread) as pool:
            return list(pool.map(work, items))
    finally:
        # Later threads would start with the last number that was set.
        torch.set_num_threads(cores)


def draws_at_random(network: nn.Module) -> bool:
    """Return whether it does so in training. Slices side by side would draw in another order each time."""
    return any(
        isinstance(layer, DropPath | PatchDropout) or (isinstance(layer, nn.Dropout) and layer.p > 0)
        for layer in network.modules()
    )
