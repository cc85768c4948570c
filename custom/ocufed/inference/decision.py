"""From a model's probabilities, (N, classes), to its score and its answer."""

import numpy as np

from ocufed.models.model_file import ModelInfo

DEFAULT_THRESHOLD = 0.5


def threshold_of(info: ModelInfo) -> float:
    return DEFAULT_THRESHOLD if info.threshold is None else info.threshold


def scores(probabilities: np.ndarray, info: ModelInfo) -> np.ndarray:
    """The summed probability of the positive classes, (N,). NaN where no class is positive."""
    if not info.positive:
        return np.full(len(probabilities), np.nan)
    return probabilities[:, list(info.positive)].astype(float).sum(axis=1)


def predicted_classes(probabilities: np.ndarray, info: ModelInfo) -> np.ndarray:
    """(N,). The threshold decides between two classes; among more, the most probable wins."""
    if len(info.classes) == 2 and len(info.positive) == 1:
        (positive,) = info.positive
        return np.where(scores(probabilities, info) >= threshold_of(info), positive, 1 - positive)
    return probabilities.argmax(axis=1)
