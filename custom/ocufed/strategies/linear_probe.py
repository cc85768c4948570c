"""A linear head on fixed features, solved by L-BFGS.

The loss is a sum over images, so the sites' gradients add up to that of the pooled images, and a federation
reaches the very optimum that pooling does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ocufed.strategies.baselines import Local, Pooled
from ocufed.strategies.head import WEIGHT, solve_head
from ocufed.strategies.strategy import Strategy
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays

if TYPE_CHECKING:
    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm, FitSettings, Personalize

_USUAL_ROUNDS = 100
_OF_STEPS = ("local_epochs", "batch_size", "lr", "momentum", "weight_decay", "augment", "keep", "patience")
_OF_SCHEDULE = ("schedule", "min_lr", "warmup_epochs", "warmup_start")


class LinearProbe(Strategy):
    reads_features = True
    sends = {"moments": ("moments",), "gradient": ("gradient",)}
    defaults = {"model": {"trainable": "head"}, "train": {"optimizer": "lbfgs", "rounds": 200}}
    ignores = (
        *(f"train.{name}" for name in _OF_STEPS + _OF_SCHEDULE),
        *("model.dropout", "personalize.epochs", "personalize.lr"),
    )

    def sentence(self, arm: Arm) -> str:
        return (
            f"{self._where(arm)}; a linear head on standardised features, without augmentation, was "
            f"solved by L-BFGS in at most {arm.train.rounds} round{'s' * (arm.train.rounds > 1)}, "
            f"with an L2 penalty of {arm.train.penalty:g} on the summed loss"
        )

    def _where(self, arm: Arm) -> str:
        return (
            "the sites' gradients were summed in each round, which gives the gradient of their pooled images"
        )

    def problems(self, arm: Arm) -> Iterator[tuple[str, bool]]:
        train = arm.train
        for wrong, remedy in (
            (arm.model.trainable != "head", "trains a head alone. Set model.trainable to head."),
            (self.place == "sites" and arm.pretrain, "needs one encoder for all sites. Remove pretrain."),
            (arm.model.ensemble > 1, "would find the same head for each member. Remove model.ensemble."),
            (train.balance == "oversample", "draws no batches. Set train.balance to class_weights."),
            (train.loss == "ordinal", "needs a smooth loss. Set train.loss to cross_entropy or focal."),
            (train.arriving, "needs all images in every round. Remove train.arriving."),
        ):
            if wrong:
                yield f"the optimizer lbfgs {remedy}", False
        if train.rounds < _USUAL_ROUNDS:
            yield f"lbfgs may not converge in {train.rounds} rounds. Allow {_USUAL_ROUNDS}.", True

    def identity(self) -> list[object]:
        return [{"federation": "fedavg", "pool": "pooled", "sites": "local"}[self.place], 0.0]

    def layout(self, kind: str, parameters: Layout) -> Layout:
        if kind != "moments":
            return parameters
        classes, width = parameters[WEIGHT][0]
        return dict.fromkeys(("mean", "square"), ((width,), "float64")) | {"classes": ((classes,), "float64")}

    def personalization(self, fit: FitSettings, settings: Personalize) -> dict[str, object]:
        return {"penalty": settings.penalty}

    def fit(self, server: PhaseServer) -> None:
        """Every site is needed in every round: without one, the rounds would minimise another loss."""
        pooled, images = server.mean("moments")
        # Class weights must be those of the pooled images too.
        classes = {"counts": np.rint(pooled["classes"] * images)}

        def objective(head: Arrays) -> tuple[float, Arrays]:
            return server.next_round("gradient", {"weights": head, "classes": classes})

        train = server.train
        server.finish(
            *solve_head(objective, server.first_weights(), pooled, train.penalty, images, train.rounds)
        )


class PooledProbe(LinearProbe):
    place = "pool"

    def _where(self, arm: Arm) -> str:
        return Pooled().sentence(arm)


class LocalProbe(LinearProbe):
    place = "sites"

    def _where(self, arm: Arm) -> str:
        return Local().sentence(arm)

    def fit(self, server: PhaseServer) -> None:
        server.leave_to_sites()
