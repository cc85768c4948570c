"""The tensors that a network has only while it is fine-tuned: low-rank adapters, and the grades' outputs.

An adapter (Hu et al. 2022) adds the product of two thin factors to a frozen layer's weight. The mean of the
sites' products is not the product of their means, so one factor is fixed (Sun et al. 2024). Averaging the
other is then exactly averaging the weights.
"""

import math
import zlib

import numpy as np

from ocufed.updates.weighting import Arrays

_ADAPTER = ".adapter.weight"
GRADE_OUTPUTS = "grade_outputs."


def fixed_factor(layer: str, rank: int, inputs: int) -> np.ndarray:
    """Return the fixed factor of a layer's adapter, (rank, inputs).

    It follows from the layer's name, so it neither travels nor is stored. At this scale, a step of Adam
    moves the layer's output about as far as it would on the whole weight, at the same rate.
    """
    # Unlike a `Generator`, a `RandomState` draws the same numbers in every release of NumPy.
    signs = 2 * np.random.RandomState(zlib.crc32(layer.encode())).randint(2, size=(rank, inputs)) - 1
    return (signs * math.sqrt(inputs) / rank).astype(np.float32)


def as_plain_classifier(weights: Arrays) -> Arrays:
    """Return a network's weights with any adapters merged into their layers, and no grades' outputs."""
    plain = {name: array for name, array in weights.items() if not name.startswith(GRADE_OUTPUTS)}
    for layer in [name.removesuffix(_ADAPTER) for name in plain if name.endswith(_ADAPTER)]:
        trained, frozen = plain.pop(layer + _ADAPTER), plain[f"{layer}.weight"]
        change = trained.astype(np.float64) @ fixed_factor(layer, trained.shape[1], frozen.shape[1])
        plain[f"{layer}.weight"] = (frozen + change).astype(frozen.dtype)
    return plain
