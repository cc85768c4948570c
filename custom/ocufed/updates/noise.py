"""Differential privacy: sums of clipped patients, and discrete Gaussian noise on them.

The sampler and the accountant are OpenDP's. A release of sensitivity 1 with noise sigma costs
rho = 1 / (2 sigma^2) in zero-concentrated privacy, and the rhos of releases about the same patients add up.
"""

import math
from functools import cache
from typing import Any

import numpy as np

# Values are rounded to this grid, on which the noise is drawn and masks add up exactly.
_GRID = 2.0**-24


def _gaussian(scale: float) -> Any:
    import opendp.prelude as dp  # It takes seconds to import.

    dp.enable_features("contrib")
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float), scale)


@cache
def sigma_for(epsilon: float, delta: float) -> float:
    """Return the least noise that makes one release of sensitivity 1 (epsilon, delta)-private."""
    import opendp.prelude as dp

    def is_enough(sigma: float) -> bool:
        return bool(dp.c.make_zCDP_to_approxDP(_gaussian(sigma)).map(1.0).epsilon(delta) <= epsilon)

    low, high = 1e-3, 1e6
    while high > low * (1 + 1e-6):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def add_noise(values: np.ndarray, sigma: float) -> np.ndarray:
    """Return `values`, which must have sensitivity 1, with discrete Gaussian noise added.

    The randomness comes from the operating system's secure source, so it cannot be seeded.
    """
    # Rounding can move two neighbouring sums a step further apart in each entry.
    scale = sigma * (1 + 2 * _GRID * math.sqrt(values.size)) / _GRID
    steps = np.rint(values.reshape(-1) / _GRID).astype(np.int64)
    return np.reshape(_gaussian(scale)(steps.tolist()), values.shape) * _GRID


def clipped_sum(factors: np.ndarray, vectors: np.ndarray, patient: np.ndarray, limit: float) -> np.ndarray:
    """Return a sum over patients that has sensitivity 1, with shape (k, width).

    Each patient contributes the mean of outer(factor, vector) over their images, clipped to a norm of `limit`
    and divided by `limit`. `factors` is (images, k), and `vectors` is (images, width).
    """
    from scipy.sparse import csr_array

    _, who, images = np.unique(patient, return_inverse=True, return_counts=True)
    # A model that makes one patient's numbers overflow must not single that patient out.
    factors, vectors = (
        np.clip(np.nan_to_num(np.asarray(each, np.float64)), -1e9, 1e9) for each in (factors, vectors)
    )
    rows, shape = np.arange(len(who)), (len(images), len(who))
    means = [csr_array((column / images[who], (who, rows)), shape) @ vectors for column in factors.T]
    weight = 1 / np.maximum(np.sqrt(sum(np.square(mean).sum(axis=1) for mean in means)), limit)
    return np.stack([weight @ mean for mean in means])
