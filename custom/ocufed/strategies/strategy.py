"""What a strategy is, and what it may ask of the server."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ocufed.settings import Settings
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays, Losses, Tensors

if TYPE_CHECKING:
    from torch import Tensor

    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm, FitSettings, Personalize

    TensorsByKind = Mapping[str, Mapping[str, Tensor]]

PERSONALIZE_LR_SHARE = 0.1


class Correction:
    """A site's part in one round: a remedy for its drift away from the federation."""

    def correct(self, rate: float) -> None:
        """Change the gradients, just before the optimizer's step."""

    def state(self) -> TensorsByKind:
        """What the site keeps for its next round."""
        return {}

    def update(self) -> TensorsByKind:
        """What the site sends beside its weights."""
        return {}


class Strategy(Settings):
    """Its fields are settings of an arm. It holds no state: that is handed in and out, and so is saved."""

    place: ClassVar[Literal["federation", "pool", "sites", "nowhere"]] = "federation"
    """Where its model is trained. In `sites`, each keeps a model of its own, and the server none."""
    reads_features: ClassVar[bool] = False
    """Whether it solves a head on cached features, in place of taking steps on batches of images."""
    sends: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The kinds of tensor that answer each task. The gate lets out no others."""
    broadcasts: ClassVar[tuple[str, ...]] = ()
    """The parts of the server's state that go to the sites with the model."""
    over_enrolled: ClassVar[tuple[str, ...]] = ()
    """The kinds of tensor whose mean is over all enrolled sites, and not over those that answered."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own, for an arm's `model` and `train`."""
    ignores: ClassVar[tuple[str, ...]] = ("train.penalty", "personalize.penalty")

    def sentence(self, arm: Arm) -> str:
        """For the report's methods, without its capital and full stop."""
        raise NotImplementedError

    def problems(self, arm: Arm) -> Iterator[tuple[str, bool]]:
        """What it cannot do for this arm, with the remedy, and whether that is only a warning."""
        if arm.train.optimizer == "lbfgs":
            yield "the optimizer lbfgs has no drift to correct. Use strategy fedavg.", False

    def identity(self) -> list[object]:
        """Its part in a phase's key, by which stored runs know their phases."""
        return [type(self).__name__.lower(), *(self.model_dump().values() or [0.0])]

    def personalization(self, fit: FitSettings, settings: Personalize) -> dict[str, object]:
        """The changes to `fit` with which a site tunes the finished model."""
        lr = settings.lr or fit.lr * PERSONALIZE_LR_SHARE
        once = {"local_epochs": 1, "warmup_epochs": 0.0, "arriving": False}
        return once | {"rounds": settings.epochs, "lr": lr, "min_lr": min(lr, fit.min_lr)}

    def layout(self, kind: str, parameters: Layout) -> Layout:
        """Of a kind of tensor that it sends, other than weights."""
        return parameters

    # At a site.

    def correction(
        self, parameters: Mapping[str, Tensor], received: TensorsByKind, state: TensorsByKind, mu: float
    ) -> Correction:
        """`parameters` hold the global model. `state` is empty before the site's first round."""
        return Correction()

    # At the server.

    def fit(self, server: PhaseServer) -> None:
        """Lead one phase to its end."""
        raise NotImplementedError

    def first_state(self, parameters: Arrays) -> Tensors:
        return {}

    def next_mu(self, losses: Sequence[Losses]) -> float | None:
        """The strength of the sites' correction, from the training losses so far. None if it has none."""
        return None

    def step(
        self, weights: Arrays, means: Tensors, state: Tensors, parameters: Collection[str]
    ) -> tuple[Arrays, Tensors]:
        """The next model and state, from the means of what the sites sent.

        `parameters` name the weights that gradients train. The others are statistics and counters.
        """
        return means["weights"], state


class LocalSteps(Strategy):
    """In each round the sites train the global model on batches of their images, and send its weights."""

    sends: ClassVar[Mapping[str, tuple[str, ...]]] = {"train": ("weights",)}

    def fit(self, server: PhaseServer) -> None:
        server.scatter_and_gather()
