"""The one road of every update: encoded at the site, then combined and decoded at the server."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ocufed.updates.weighting import Arrays, Tensors, weighted_sum

Layout = dict[str, tuple[tuple[int, ...], str]]
"""Each array's shape and type."""


@dataclass(frozen=True)
class Question:
    """What the server and every site know of the task that an update answers."""

    text: bytes
    """The task, with all its settings."""
    tensors: Tensors
    """What came with it."""
    layouts: Mapping[str, Layout]
    """Of each kind of tensor that answers it, before encoding."""
    parameters: Collection[str]
    images: int
    """At least those of all sites together."""

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self.text, self.tensors)


def digest_of(text: bytes, tensors: Tensors) -> bytes:
    arrays = {(kind, name): tensors[kind][name] for kind in sorted(tensors) for name in sorted(tensors[kind])}
    digest = hashlib.sha256(repr((text, [(k, a.shape, a.dtype.str) for k, a in arrays.items()])).encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


class Codec:
    """This one sends an update as it is."""

    clipped = 0
    """How many values `encode` has found too large to send whole."""

    def encoded_layout(self, layout: Layout) -> Layout:
        return layout

    def encode(self, question: Question, kind: str, update: Arrays, images: int) -> Arrays:
        return update

    def combine(self, updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
        return weighted_sum(updates, sizes)

    def decode(self, question: Question, kind: str, combined: Arrays, images: int) -> Arrays:
        """The sites' size-weighted mean. `images` is the sum of the sizes."""
        return combined

    def publish(self, old: Tensors, new: Tensors, means: Tensors, kept: Tensors) -> tuple[Tensors, Tensors]:
        """The way down: what the sites will hold in place of `new`, and the next round's `kept`.

        They hold `old`, and `means` were their answer to it.
        """
        return new, {}
