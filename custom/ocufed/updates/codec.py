"""The one road of every update: encoded at the site, then combined and decoded at the server."""

from collections.abc import Mapping
from dataclasses import dataclass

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


class Codec:
    """This one sends an update as it is."""

    def encoded_layout(self, layout: Layout) -> Layout:
        return layout

    def encode(self, question: Question, kind: str, update: Arrays, images: int) -> Arrays:
        return update

    def combine(self, updates: Mapping[str, Arrays], sizes: Mapping[str, int]) -> Arrays:
        return weighted_sum(updates, sizes)

    def decode(self, question: Question, kind: str, combined: Arrays, images: int) -> Arrays:
        """The sites' size-weighted mean. `images` is the sum of the sizes."""
        return combined
