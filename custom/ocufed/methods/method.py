"""What all methods share. Each is one of three kinds: `LocalSteps`, `HeadMethod` or `Given`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from ocufed.recipe import FitSettings, Personalize, Recipe, Scope
from ocufed.settings import Settings
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays

WITHOUT_FEDERATION: dict[Scope, str] = {
    "local": "each site trained alone",
    "pooled": "one model was trained on all sites' images in one place, for reference",
}
"""What the report says of the scopes in which nothing is exchanged."""


class Solution(NamedTuple):
    """What a stage ends with."""

    weights: Arrays
    round: int
    """The round that gave these weights, counted from 1. It is 0 if nothing was trained."""
    converged: bool = True


class Method(Settings):
    """A way to train. Its fields are settings of an arm.

    It holds no state. That is handed in and out, so that the server and the sites can save it.
    """

    name: ClassVar[str]
    """Stored plans hold it, so it never changes."""
    reads_features: ClassVar[bool] = False
    """Whether it solves a head on cached features, in place of taking steps on batches of images."""
    sends: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """For each of its tasks, the kinds of tensor that a site answers with. The gate lets out no others."""
    ignores: ClassVar[tuple[str, ...]] = ("train.penalty", "personalize.penalty")
    """The settings of an arm that have no effect under this method."""
    largest: ClassVar[Mapping[str, int]] = {}
    """By the name of one of its settings, the value above which a study's number can only be a slip."""

    def sentence(self, arm: Recipe) -> str:
        """Return what the report says of how the arm trained, without a capital or a full stop."""
        raise NotImplementedError

    def problems(self, arm: Recipe) -> Iterator[tuple[str, bool]]:
        """Yield each thing that it cannot do for this arm, with the remedy, and whether that only warns."""
        yield from ()

    def most_answers(self, task: str, fit: FitSettings) -> int:
        """Return how often, at most, a site answers one of the tasks in `sends` in a stage."""
        return fit.rounds

    def personalization(self, fit: FitSettings, settings: Personalize) -> dict[str, object]:
        """Return the changes to `fit` with which a site tunes the finished model on its own images."""
        return {}

    def layout(self, kind: str, parameters: Layout, sizes: Sequence[int]) -> Layout:
        """Return the shapes and types of one kind of tensor that it sends.

        `parameters` are those that train, and `sizes` the numbers of each finding's classes.
        """
        return parameters
