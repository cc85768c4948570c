"""Means over sites, weighted by their images."""

from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Arrays]
"""Arrays by their kind, such as `weights` or `gradient`."""


class Loss(Protocol):
    loss: float
    images: int


Losses = Mapping[str, Loss]
"""Each site's loss in one round."""


def weighted_sum(updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
    """Return the sum of each site's update times its share of `sizes`, in the update's own types.

    With the sizes of the sites that answered, this is their weighted mean. A site that has a size and no
    update adds nothing.
    """
    total = sum(sizes.values())
    # A fixed order makes the sum the same whichever site answers first.
    sites = sorted(updates)
    result = {}
    for name, first in updates[sites[0]].items():
        mean, part = np.zeros(first.shape), np.empty(first.shape)
        for site in sites:
            mean += np.multiply(updates[site][name], sizes[site] / total, out=part, dtype=np.float64)
        result[name] = np.asarray(np.rint(mean) if first.dtype.kind in "iub" else mean).astype(first.dtype)
    return result


def mean_loss(parts: Iterable[Loss]) -> float | None:
    """Return the mean of the losses, weighted by their images, or None if there are none."""
    parts = list(parts)
    images = sum(part.images for part in parts)
    return sum(part.loss * part.images for part in parts) / images if images else None


def loss_change(before: Losses, after: Losses) -> float | None:
    """Return how much the mean loss rose between two rounds, or None if they share no site.

    Only sites that are in both rounds count, because losses differ more between sites than between rounds.
    """
    old, new = (mean_loss(each[site] for site in before if site in after) for each in (before, after))
    return None if old is None or new is None else new - old
