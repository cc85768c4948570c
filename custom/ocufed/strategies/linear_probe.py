"""A linear head on fixed features, solved by L-BFGS.

The loss is a sum over images, so the sites' gradients add up to that of the pooled images, and a federation
reaches the very optimum that pooling does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ocufed.strategies.baselines import Local, Pooled
from ocufed.strategies.strategy import Strategy
from ocufed.updates.codec import Layout
from ocufed.updates.weighting import Arrays

if TYPE_CHECKING:
    from ocufed.server.phases import PhaseServer
    from ocufed.study.schema import Arm, FitSettings, Personalize

WEIGHT, BIAS = "head.weight", "head.bias"
_LARGEST_GRADIENT_AT_THE_END = 1e-4
_SMALLEST_VARIANCE = 1e-10
_USUAL_ROUNDS = 100
_OF_STEPS = ("local_epochs", "batch_size", "lr", "momentum", "weight_decay", "augment", "keep", "patience")
_OF_SCHEDULE = ("schedule", "min_lr", "warmup_epochs", "warmup_start")

Objective = Callable[[Arrays], tuple[float, Arrays]]
"""From a head to the mean loss of an image, and its gradient."""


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


def moments(features: np.ndarray) -> Arrays:
    """Their size-weighted means over sites are the moments of the pooled features."""
    features = features.astype(np.float64)
    return {"mean": features.mean(axis=0), "square": np.square(features).mean(axis=0)}


def blank_head(classes: int, width: int) -> Arrays:
    return {WEIGHT: np.zeros((classes, width), np.float32), BIAS: np.zeros(classes, np.float32)}


@dataclass(frozen=True)
class _Coordinates:
    """The search moves a head on standardised features, added to `origin`. Heads outside take raw ones."""

    origin: Arrays
    mean: np.ndarray
    scale: np.ndarray

    def head(self, point: np.ndarray) -> Arrays:
        """`point` is (classes, width + 1), with the bias last."""
        weight = point[:, :-1] / self.scale
        shift = {WEIGHT: weight, BIAS: point[:, -1] - weight @ self.mean}
        return {name: (self.origin[name] + shift[name]).astype(np.float32) for name in shift}

    def gradient(self, of_head: Arrays) -> np.ndarray:
        weight = (of_head[WEIGHT] - np.outer(of_head[BIAS], self.mean)) / self.scale
        return np.column_stack([weight, of_head[BIAS]])


class _OutOfRounds(Exception):
    pass


def solve_head(
    objective: Objective,
    origin: Arrays,
    pooled: Mapping[str, np.ndarray],
    penalty: float,
    images: int,
    rounds: int,
) -> tuple[Arrays, int, bool]:
    """The head of the lowest summed loss + penalty / 2 ||w - origin||^2, its round, and whether it converged.

    A round is one call of `objective`, and there are at most `rounds`. `pooled` holds the features' moments.
    """
    from scipy.optimize import minimize  # Reading a study file should not wait for it.

    variance = pooled["square"] - pooled["mean"] ** 2
    space = _Coordinates(
        origin, pooled["mean"], np.sqrt(np.where(variance > _SMALLEST_VARIANCE, variance, 1))
    )
    classes, width = origin[WEIGHT].shape
    # Two softmax rows are -w/2 and w/2 of a logistic regression, and the penalty is meant for its w.
    strength = penalty / images * (2 if classes == 2 else 1)
    tried: list[tuple[float, int, np.ndarray]] = []

    def penalised(flat: np.ndarray) -> tuple[float, np.ndarray]:
        if len(tried) == rounds:
            raise _OutOfRounds
        point = flat.reshape(classes, width + 1).copy()
        loss, gradient = objective(space.head(point))
        total = space.gradient(gradient)
        total[:, :-1] += strength * point[:, :-1]
        value = loss + strength / 2 * float(np.square(point[:, :-1]).sum())
        tried.append((value, len(tried) + 1, point))
        return value, total.reshape(-1)

    options, converged = {"gtol": _LARGEST_GRADIENT_AT_THE_END, "ftol": 1e-7, "maxcor": 20}, False
    with suppress(_OutOfRounds):
        minimize(penalised, np.zeros(classes * (width + 1)), jac=True, method="L-BFGS-B", options=options)
        converged = True
    _, number, best = min(tried, key=lambda each: each[:2])
    return space.head(best), number, converged
