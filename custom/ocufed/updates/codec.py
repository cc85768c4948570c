"""How an update travels: a codec encodes it at the site, then combines and decodes it at the server."""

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
    """The task's name and all its settings."""
    tensors: Tensors
    """The tensors that the server sent with the task."""
    layouts: Mapping[str, Layout]
    """The shapes and types of each kind of tensor in the answer, before encoding."""
    parameters: Collection[str]
    """The names of the arrays that are trained parameters, as against statistics and counters."""
    images: int
    """An upper bound on the number of training images at all sites together."""

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self.text, self.tensors)


def digest_of(text: bytes, tensors: Tensors) -> bytes:
    """Return the SHA-256 of a text and some tensors, with their names, shapes and types."""
    arrays = {(kind, name): tensors[kind][name] for kind in sorted(tensors) for name in sorted(tensors[kind])}
    digest = hashlib.sha256(repr((text, [(k, a.shape, a.dtype.str) for k, a in arrays.items()])).encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


class Codec:
    """The plain codec, which sends an update as it is. Compression and masks override its steps."""

    clipped = 0
    """The number of values that `encode` has cut, because they were too large to send."""

    def encoded_layout(self, layout: Layout) -> Layout:
        """Return the shapes and types that arrays of this layout have after `encode`."""
        return layout

    def encode(self, question: Question, kind: str, update: Arrays, images: int) -> Arrays:
        """Return the arrays that the site sends for its update. `images` is the site's weight."""
        return update

    def combine(self, updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
        """Return the sites' encoded updates combined into one, for `decode`."""
        return weighted_sum(updates, sizes)

    def decode(self, question: Question, kind: str, combined: Arrays, images: int) -> Arrays:
        """Return the mean of the sites' updates, weighted by their images. `images` is their total."""
        return combined

    def publish(self, old: Tensors, new: Tensors, means: Tensors, kept: Tensors) -> tuple[Tensors, Tensors]:
        """Return the new global tensors as the sites will hold them, and this codec's next state.

        The sites hold `old`, and `means` is their mean answer to it. `kept` is the state from the round
        before.
        """
        return new, {}
