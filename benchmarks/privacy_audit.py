"""Lower bounds on a private head's epsilon, at 95% confidence, from synthetic planted patients in one run.

Usage: python benchmarks/privacy_audit.py. It fails unless the product comes out under the claimed epsilon,
and each planted bug over it. The noise is secret, so the figures vary.

A coin decides whether each planted patient trains. The auditor sees every round's noised sum, and guesses the
coins of which it is surest. Two bounds follow from how many guesses are right:

- `any` assumes nothing of the mechanism (Steinke, Nasr and Jagielski 2023). It is too weak for a verdict.
- `Gaussian` rejects Gaussian trade-off curves (Mahloujifar, Melis and Chaudhuri 2024), and is the epsilon of
  the least private one rejected. It bounds epsilon only if the true curve is Gaussian, as that of Gaussian
  noise is. The verdict is by this one.

It covers one site's training rounds with the whole noise: not the histograms, the ledger or the masks.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binom

from ocufed.methods import private_head
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.methods.head_method import GRADIENT, MOMENTS
from ocufed.recipe import TrainSettings
from ocufed.training.head import HeadFitter
from ocufed.updates.noise import add_noise, clipped_sum, sigma_for

EPSILON, DELTA, SIGNIFICANCE = 3.0, 1e-6, 0.05
# The number of guesses is fixed beforehand: choosing it by the result would spoil the confidence.
PLANTED, PHOTOGRAPHS, GUESSES = 5000, 3, 500

Clipping = Callable[[np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]


def unclipped(factors: np.ndarray, vectors: np.ndarray, patient: np.ndarray, limit: float) -> np.ndarray:
    return clipped_sum(factors, vectors, patient, limit * 1e6) * 1e6


def by_image(factors: np.ndarray, vectors: np.ndarray, patient: np.ndarray, limit: float) -> np.ndarray:
    return clipped_sum(factors, vectors, np.arange(len(patient)), limit)


def right_guesses(clipping: Clipping, noise: float) -> int:
    """The worst case: each patient has a feature of their own, and all their photographs are alike."""
    method, trains = private_head.PrivateHead(), np.random.default_rng().random(PLANTED) < 0.5
    patient = np.flatnonzero(trains).repeat(PHOTOGRAPHS)
    features, targets = 4 * np.eye(PLANTED, dtype=np.float32)[patient], np.zeros_like(patient)
    rows = pd.DataFrame({"target": targets, "patient": patient})
    images = HeadFitter(TrainSettings(), [2], rows, SimpleNamespace(of=lambda _: features))
    # The server sends the same in every round, so each task's sum before the noise is the same too.
    sent = {
        "frame": {"centre": np.zeros(PLANTED), "spread": np.array(1.0)},
        "weights": {WEIGHT: np.zeros((2, PLANTED), np.float32), BIAS: np.zeros(2, np.float32)},
    }
    with patch.object(private_head, "clipped_sum", clipping):
        exact = {task: method.answer(task, sent, images).update["sum"] for task in (MOMENTS, GRADIENT)}
    evidence = np.zeros(PLANTED)
    # The server asks for a gradient in every round that pays for one, since a calibration would tell it less.
    for task in [MOMENTS] * private_head.CENTRING_ROUNDS + [GRADIENT] * method.steps:
        sigma = noise * sigma_for(EPSILON, DELTA) / method.share(task) ** 0.5
        evidence += add_noise(exact[task], sigma).ravel()[:PLANTED] / sigma**2
    ranked = trains[np.argsort(evidence)]
    return int(np.sum(~ranked[: GUESSES // 2]) + np.sum(ranked[-(GUESSES // 2) :]))


def last_true(holds: Callable[[float], bool]) -> float:
    """The point up to which `holds` does, or 0."""
    low, high = 0.0, 30.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def bound_for_any(right: int) -> float:
    def is_rejected(epsilon: float) -> bool:
        """Guesses are no better than randomised response's, but for a term in delta."""
        fewer = np.arange(1, right + 1)
        guesses = binom(GUESSES, expit(epsilon))
        slope = np.max(np.cumsum(guesses.pmf(right - fewer)) / fewer)
        return bool(guesses.sf(right - 1) + 2 * PLANTED * DELTA * slope < SIGNIFICANCE)

    return last_true(is_rejected)


def bound_for_gaussian(right: int) -> float:
    def is_rejected(mu: float) -> bool:
        """Were so many right not rare, the curve would force more probability on fewer than there is."""
        hits, misses = SIGNIFICANCE * right / PLANTED, SIGNIFICANCE * (GUESSES - right) / PLANTED
        for fewer in reversed(range(right)):
            forced = max(misses, ndtr(ndtri(min(hits, 1)) - mu))
            hits, misses = hits + fewer / (GUESSES - fewer) * (forced - misses), forced
        return bool(hits + misses > GUESSES / PLANTED)

    mu = last_true(is_rejected)
    # Balle and Wang 2018, theorem 8.
    return mu and last_true(lambda e: ndtr(mu / 2 - e / mu) - np.exp(e) * ndtr(-mu / 2 - e / mu) > DELTA)


def main() -> int:
    print(f"Claimed: epsilon {EPSILON:g}, delta {DELTA:g}. {PLANTED} patients of {PHOTOGRAPHS} photographs.")
    print(f"{'Mechanism':18} {'Right guesses':>13} {'any':>5} {'Gaussian':>8}  Verdict")
    failed = False
    for name, clipping, noise in (
        ("product", clipped_sum, 1.0),
        ("no clipping", unclipped, 1.0),
        ("clipping by image", by_image, 1.0),
        ("half the noise", clipped_sum, 0.5),
    ):
        right = right_guesses(clipping, noise)
        bound = bound_for_gaussian(right)
        wrong = (bound > EPSILON) == (name == "product")
        verdict = ("over" if bound > EPSILON else "under") + ", on the wrong side" * wrong
        print(f"{name:18} {f'{right} of {GUESSES}':>13} {bound_for_any(right):5.2f} {bound:8.2f}  {verdict}")
        failed |= wrong
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
