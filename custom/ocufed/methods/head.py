"""The tensors of a linear head, and the one solver that finds its optimum, by L-BFGS."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from ocufed.lockstep import in_lockstep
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


def rows_by_finding(sizes: Sequence[int]) -> list[slice]:
    """Return each finding's rows in a head, given the number of its classes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def part_of(head: Arrays, rows: slice | Sequence[int]) -> Arrays:
    """Return some rows of a head, or of its gradient."""
    return {name: head[name][rows] for name in (WEIGHT, BIAS)}


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Return the one head that has the rows of these."""
    return {name: np.concatenate([part[name] for part in parts]) for name in (WEIGHT, BIAS)}


def among_labellers(old: Arrays, mean: Arrays, shares: np.ndarray) -> Arrays:
    """Return the sites' mean weights, with each row of the head averaged only over the sites that label it.

    The others sent that row of `old` back unchanged. `shares` are the labellers' weight in the mean, by row.
    """
    diluted, undiluted = (shares > 0) & (shares < 1), {}
    for name in (WEIGHT, BIAS):
        undiluted[name], start = mean[name].copy(), old[name][diluted]
        undiluted[name][diluted] = start + ((mean[name][diluted] - start).T / shares[diluted]).T
    return mean | undiluted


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


def solve_findings(
    objective: Callable[[Arrays], tuple[np.ndarray, Arrays]],
    origin: Arrays,
    pooled: Mapping[str, np.ndarray],
    penalty: float,
    images: int,
    class_counts: np.ndarray,
    sizes: Sequence[int],
    rounds: int,
) -> Solution:
    """Return the head whose rows for each finding are what `solve_head` finds for that finding alone.

    `objective` gives each finding's loss, as a mean over all `images`, and the gradient. The searches share
    its calls. A finding with labels of fewer than two classes keeps its rows of `origin`.
    """
    from threadpoolctl import threadpool_limits

    rows = rows_by_finding(sizes)
    parts, labelled = [part_of(origin, own) for own in rows], [int(class_counts[own].sum()) for own in rows]

    def answer_all(tried: dict[int, Arrays]) -> dict[int, tuple[float, Arrays]]:
        for at, part in tried.items():
            parts[at] = part
        (losses, gradient), answers = objective(joined(parts)), {}
        for at in tried:
            scale = images / labelled[at]
            own = {name: array * scale for name, array in part_of(gradient, rows[at]).items()}
            answers[at] = float(losses[at]) * scale, own
        return answers

    shared = partial(solve_head, pooled=pooled, penalty=penalty, rounds=rounds)
    searches = {
        at: partial(shared, origin=parts[at], images=labelled[at])
        for at, own in enumerate(rows)
        if np.count_nonzero(class_counts[own]) > 1
    }
    # Each search restores the limit that it found, and they do not end in the order in which they began.
    with threadpool_limits(1, "blas"):
        found: dict[int, Solution] = in_lockstep(searches, answer_all)
    head = joined([found[at].weights if at in found else part for at, part in enumerate(parts)])
    last = max((each.round for each in found.values()), default=0)
    return Solution(head, last, all(each.converged for each in found.values()))
