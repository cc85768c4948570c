"""Changes in 8 bits, both ways. What rounding loses is added to the next change (Seide et al. 2014).

Only parameters are rounded: a rounded change could make one of BatchNorm's variances negative.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from ocufed.updates.codec import Codec, Layout, Question
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import Arrays, Tensors, weighted_sum

CHANGE, CARRIED, RANGE, HELD = "change", "carried", "range", "held"
"""Tags before a kind of tensor: its packed change, what rounding lost, its public ranges, a site's copy."""

_BLOCK, _LARGEST = 256, 127
_SCALES = "{}.scales"
# Under masks, a tensor's range is this many times its last mean change, since sites' changes partly cancel.
_HEADROOM = 32
_FIRST_RANGE, _SMALLEST_RANGE, _FASTEST_FALL = 2.0, 2.0**-16, 8
# A first range holds so many steps at the full rate. What it cuts off is carried to the next round.
_FIRST_STEPS = 1024
# Each site's rounding can add half a step to the sum.
_MASKED_STEPS = 2**15 - 2**9


def tagged(tag: str, tensors: Tensors) -> Tensors:
    """Return the tensors with the tag put before each kind's name."""
    return {f"{tag} {kind}": arrays for kind, arrays in tensors.items()}


def with_tag(tag: str, tensors: Tensors) -> Tensors:
    """Return the tensors that have this tag, with the tag taken off each kind's name."""
    return {kind.partition(" ")[2]: arrays for kind, arrays in tensors.items() if kind.startswith(f"{tag} ")}


def _each(scales: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return each block's scale repeated for each of its values, in the shape of `like`."""
    return np.repeat(scales, _BLOCK)[: like.size].reshape(like.shape)


def _value(packed: Arrays, name: str) -> np.ndarray:
    """Return a packed array as numbers again. An array without scales was never rounded."""
    scales = packed.get(_SCALES.format(name))
    return packed[name] if scales is None else packed[name] * _each(scales, packed[name])


def pack(old: Arrays, new: Arrays, carried: Arrays, parameters: Collection[str]) -> tuple[Arrays, Arrays]:
    """Return the change from `old` to `new` in 8 bits, and what the rounding lost.

    `carried` is what the last rounding lost. Each block of values is scaled by its largest.
    """
    packed, lost = dict(new), {}
    for name in new.keys() & set(parameters):
        change = new[name] - old.get(name, 0) + carried.get(name, 0)
        peaks = np.maximum.reduceat(np.abs(change).reshape(-1), np.arange(0, change.size, _BLOCK))
        scales = np.maximum(peaks / np.float32(_LARGEST), np.finfo(np.float32).tiny)
        packed[name] = np.asarray(np.rint(change / _each(scales, change)), np.int8)
        packed[_SCALES.format(name)] = scales
        lost[name] = np.asarray(change - _value(packed, name))
    return packed, lost


def unpack(old: Arrays, packed: Arrays) -> Arrays:
    """Return `old` plus a packed change. Only plain float32 steps are used, so all machines agree."""
    return {
        name: np.asarray(array + _value(packed, name)) if _SCALES.format(name) in packed else packed[name]
        for name, array in old.items()
    }


@dataclass(kw_only=True)
class Compressing(Codec):
    """The base of both compressing codecs. It packs the global model's change for the sites."""

    parameters: Collection[str]
    carried: Tensors = field(default_factory=dict)
    """What the site's last round lost to rounding. `encode` replaces it."""

    def publish(self, old: Tensors, new: Tensors, means: Tensors, kept: Tensors) -> tuple[Tensors, Tensors]:
        changes, lost, carried = {}, {}, with_tag(CARRIED, kept)
        for kind in new:
            changes[kind], lost[kind] = pack(old[kind], new[kind], carried.get(kind, {}), self.parameters)
        rounded = {kind: unpack(old[kind], changes[kind]) for kind in new}
        return rounded, tagged(CHANGE, changes) | tagged(CARRIED, lost)


class Int8(Compressing):
    """Sends each site's change in 8 bits, without masks."""

    def encoded_layout(self, layout: Layout) -> Layout:
        encoded = dict(layout)
        for name in layout.keys() & set(self.parameters):
            shape, _ = layout[name]
            encoded[name] = shape, "int8"
            encoded[_SCALES.format(name)] = (math.ceil(math.prod(shape) / _BLOCK),), "float32"
        return encoded

    def encode(self, question: Question, kind: str, update: Arrays, images: int) -> Arrays:
        origin, carried = question.tensors.get(kind, {}), self.carried.get(kind, {})
        packed, self.carried[kind] = pack(origin, update, carried, self.parameters)
        return packed

    def combine(self, updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
        names = next(iter(updates.values())).keys() - set(map(_SCALES.format, self.parameters))
        means: Arrays = {}
        for name in names:
            means |= weighted_sum({site: {name: _value(each, name)} for site, each in updates.items()}, sizes)
        return means

    def decode(self, question: Question, kind: str, combined: Arrays, images: int) -> Arrays:
        origin = question.tensors.get(kind, {})
        return {
            name: np.asarray(combined[name] + (origin.get(name, 0) if name in self.parameters else 0)).astype(
                dtype
            )
            for name, (_, dtype) in question.layouts[kind].items()
        }


@dataclass(kw_only=True)
class ShortMasks(Compressing, Masks):
    """Sends parameters under masks in 16 bits.

    Masked values can be summed only on one scale, so the server sets a range for each tensor in each round.
    """

    rate: float = math.inf
    """A fine-tuning's rate. The usual first range would round its small changes away."""

    def publish(self, old: Tensors, new: Tensors, means: Tensors, kept: Tensors) -> tuple[Tensors, Tensors]:
        ranges: Tensors = {kind: {} for kind in means}
        for kind, mean in means.items():
            for name in self.parameters:
                peak = float(np.abs(mean[name] - old.get(kind, {}).get(name, 0)).max())
                floor = max(self._range(kept, kind, name) / _FASTEST_FALL, _SMALLEST_RANGE)
                ranges[kind][name] = np.array(max(_HEADROOM * peak, floor))
        rounded, kept = super().publish(old, new, means, kept)
        return rounded, kept | tagged(RANGE, ranges)

    def _bits(self, name: str) -> int:
        return 16 if name in self.parameters else self.bits

    def _frame(self, question: Question, kind: str, name: str) -> tuple[np.ndarray, np.ndarray | float, int]:
        origin, limit, steps = super()._frame(question, kind, name)
        if name in self.parameters:
            return origin, self._range(question.tensors, kind, name), _MASKED_STEPS
        return origin, limit, steps

    def _steps(self, question: Question, kind: str, name: str, array: np.ndarray, images: int) -> np.ndarray:
        if name not in self.parameters:
            return super()._steps(question, kind, name, array, images)
        carried = self.carried.setdefault(kind, {})
        wanted = np.add(array, carried.get(name, 0), dtype=np.float64)
        steps = super()._steps(question, kind, name, wanted, images)
        origin, limit, most = self._frame(question, kind, name)
        carried[name] = np.asarray(
            wanted - origin - steps * (limit / most * question.images / images), np.float32
        )
        return steps

    def _range(self, tensors: Tensors, kind: str, name: str) -> float:
        """Return the range that the server set for a tensor, forced to be finite and positive."""
        first = min(_FIRST_RANGE, _FIRST_STEPS * self.rate) if kind == "weights" else _FIRST_RANGE
        given = tensors.get(f"{RANGE} {kind}", {}).get(name, first)
        return float(np.clip(np.nan_to_num(given), _SMALLEST_RANGE, 1 / _SMALLEST_RANGE))
