"""The tensors of a linear head, and the one solver that finds its optimum, by L-BFGS."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ocufed.methods.method import Solution
from ocufed.updates.weighting import Arrays

WEIGHT, BIAS = "head.weight", "head.bias"
_LARGEST_GRADIENT_AT_THE_END = 1e-4
_SMALLEST_VARIANCE = 1e-10

Objective = Callable[[Arrays], tuple[float, Arrays]]
"""A function from a head to the mean loss of an image, and its gradient."""


def moments(features: np.ndarray) -> Arrays:
    """Return each feature's mean and mean square. Averaged over sites by size, they are the pooled ones."""
    features = np.asarray(features, np.float64)
    return {
        "mean": features.mean(axis=0),
        "square": np.einsum("if,if->f", features, features) / len(features),
    }


def blank_head(classes: int, width: int) -> Arrays:
    return {WEIGHT: np.zeros((classes, width), np.float32), BIAS: np.zeros(classes, np.float32)}


@dataclass(frozen=True)
class _Coordinates:
    """The search moves a head on standardised features, added to `origin`. Heads outside take raw ones."""

    origin: Arrays
    mean: np.ndarray
    scale: np.ndarray

    def head(self, point: np.ndarray) -> Arrays:
        """Return the head on raw features for a point, which is (classes, width + 1) with the bias last."""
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
) -> Solution:
    """Return the head that minimises the summed loss + penalty / 2 ||w - origin||^2.

    A round is one call of `objective`, and there are at most `rounds`. `pooled` holds the features' moments.
    """
    from scipy.optimize import minimize  # Reading a study file should not wait for it.
    from threadpoolctl import threadpool_limits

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
    # On vectors this short, BLAS threads only spin, beside PyTorch's and the sites' own work.
    with suppress(_OutOfRounds), threadpool_limits(1, "blas"):
        minimize(penalised, np.zeros(classes * (width + 1)), jac=True, method="L-BFGS-B", options=options)
        converged = True
    _, number, best = min(tried, key=lambda each: each[:2])
    return Solution(space.head(best), number, converged)
