"""Which images go into which batch."""

import numpy as np
import pandas as pd


def cut_into_batches(order: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """A last batch of one joins the one before it, since BatchNorm cannot train on a single image."""
    return np.split(order, range(batch_size, len(order) - 1, batch_size)) if len(order) else []


def epoch_order(targets: np.ndarray, oversample: bool, seed: int) -> np.ndarray:
    """Positions in `targets`. Oversampling draws as many, with the same chance for each class."""
    rng = np.random.default_rng(seed)
    if not oversample:
        return rng.permutation(len(targets))
    chances = 1 / np.bincount(targets)[targets]
    return rng.choice(len(targets), size=len(targets), p=chances / chances.sum())


def arrival(rows: pd.DataFrame, subsets: int, index: int, seed: int) -> pd.DataFrame:
    """The images that arrive for one round. The subsets are disjoint, and equal in size and label mix."""
    shuffled = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    return shuffled.sort_values("target", kind="stable").iloc[index::subsets]
