"""Dealing patients out to sites of even or skewed size and label mix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from site_data_prep.errors import PrepError
from site_data_prep.partition import MAX_SITES
from site_data_prep.partition.votes import commonest


@dataclass(frozen=True)
class Shares:
    """How to deal patients out to `sites` sites."""

    sites: int
    # The largest site's size over the smallest's. Sizes fall geometrically.
    size_ratio: float = 1.0
    # The concentration of the Dirichlet distribution of each label over the sites (Hsu et al. 2019).
    # Smaller is more skewed; None gives every site the same mix.
    label_alpha: float | None = None
    seed: int = 0


def sites_by_shares(manifest: pd.DataFrame, shares: Shares) -> pd.Series:
    """By patient, the name of their site."""
    labels = commonest(manifest, manifest["label"])
    if not 2 <= shares.sites <= min(len(labels), MAX_SITES):
        raise PrepError(
            f"--sites must be at least 2, and at most {MAX_SITES} or the number of patients, "
            f"which is {len(labels)}."
        )
    if not 1 <= shares.size_ratio < np.inf or not (
        shares.label_alpha is None or 0 < shares.label_alpha < np.inf
    ):
        raise PrepError("--size-ratio must be a number from 1 up, and --label-alpha a number above 0.")
    random = np.random.default_rng(shares.seed)
    photographs = manifest.groupby("patient").size()[labels.index].to_numpy()
    classes = np.unique(labels.to_numpy(dtype=str), return_inverse=True)[1]
    room = _quotas(np.bincount(classes, photographs), shares, random)
    # Patients with many photographs go first, so that those with few can even things out.
    order = random.permutation(len(labels))
    order = order[np.argsort(-photographs[order], kind="stable")]
    chosen, empty = np.empty(len(labels), int), np.ones(shares.sites, bool)
    for dealt, patient in enumerate(order):
        allowed = empty if len(order) - dealt <= empty.sum() else True
        # The second term settles near ties in favour of the site that is furthest below its size.
        need = room[classes[patient]] + 0.5 * np.tanh(room.sum(axis=0) / photographs.max())
        chosen[patient] = np.where(allowed, need, -np.inf).argmax()
        room[classes[patient], chosen[patient]] -= photographs[patient]
        empty[chosen[patient]] = False
    return pd.Series([f"site-{number + 1:0{len(str(shares.sites))}}" for number in chosen], labels.index)


def _quotas(per_class: np.ndarray, shares: Shares, random: np.random.Generator) -> np.ndarray:
    """Classes x sites: photographs to give. Proportional fitting meets the sizes whatever the label skew."""
    sizes = np.geomspace(shares.size_ratio, 1, shares.sites)
    sizes *= per_class.sum() / sizes.sum()
    quotas = np.ones((len(per_class), shares.sites))
    if shares.label_alpha is not None:
        quotas = random.dirichlet([shares.label_alpha] * shares.sites, len(per_class)) + 1e-9
    for _ in range(500):
        quotas *= sizes / quotas.sum(axis=0)
        quotas *= (per_class / quotas.sum(axis=1))[:, None]
    return quotas
