"""The columns of a site's rows that hold each image's class, one for each finding."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

NO_CLASS = -1
"""Stands for the class of an image whose label is unknown."""


def target_columns(findings: Sequence[str]) -> list[str]:
    return ["target"] if len(findings) == 1 else [f"target:{name}" for name in findings]


def only_targets(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.filter(regex="^target(:|$)")


def targets_of(rows: pd.DataFrame) -> np.ndarray:
    """Return the classes, (images, findings)."""
    return only_targets(rows).to_numpy(int)


def is_labelled(rows: pd.DataFrame) -> pd.Series:
    """Return whether each image has a class of any finding."""
    return (only_targets(rows) != NO_CLASS).any(axis=1)


def class_members(targets: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Return whether each image is of each class, (images, classes), with the findings' side by side."""
    return np.hstack([targets[:, [at]] == np.arange(size) for at, size in enumerate(sizes)])


def strata_of(targets: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Return one class for each labelled image: the rarest of those that it has."""
    members = class_members(targets, sizes)
    return np.where(members, members.sum(axis=0), np.inf).argmin(axis=1)
