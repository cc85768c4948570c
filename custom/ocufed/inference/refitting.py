"""The arithmetic of adapting: a head pulled towards the given one, its calibration, and its threshold.

Features are (members, images, width), logits (members, images, classes), and heads
(members, classes, width + 1), with the bias last.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, logsumexp, softmax, stdtrit
from torch.nn.functional import cross_entropy

from ocufed.evaluation.delong import Area, area, mean_area
from ocufed.evaluation.estimates import Bools, Floats, Ints, Z, count_patients
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.methods.head import BIAS, WEIGHT, blank_head, solve_head
from ocufed.study.classes import disease_score
from ocufed.training.head import head_gradient, head_logits
from ocufed.updates.weighting import Arrays

FOLDS = 5
# Cross-validation within cross-validation must leave one patient of each side to fit on.
FEWEST_PATIENTS = 3
# Half the width of the sensitivity's 95% interval, for a threshold to be called trustworthy.
HALF_WIDTH = 0.05
# The pull for each feature, so that it holds a narrow head as firmly as a wide one.
_PULL = 1 / 7
# Keeps a bias finite, also that of a class which the site lacks.
_BIAS_PULL = 0.1
# The pull on the logarithm of the calibration's slope, which well-separated patients would drive up.
_SLOPE_PULL = 4.0
_ROUNDS = 200


@dataclass(frozen=True)
class Labels:
    target: Ints
    patient: Ints
    positive: tuple[int, ...]

    def __getitem__(self, rows: Bools) -> "Labels":
        return Labels(self.target[rows], self.patient[rows], self.positive)

    @property
    def truth(self) -> Bools:
        return np.isin(self.target, self.positive)

    def score(self, probabilities: Floats) -> Floats:
        return disease_score(probabilities, self.positive)

    def area(self, probabilities: Floats, fold: Ints | None = None) -> Area:
        """Return the AUC of the score or, where there is none, the mean AUC of the classes that occur.

        With each image's `fold`, only images of one fold are compared.
        """
        if self.positive:
            found = area(self.truth, self.score(probabilities), self.patient, fold)
        else:
            present, target = np.unique(self.target, return_inverse=True)
            found = mean_area(target, probabilities[:, present], self.patient, fold)
        if not found and fold is not None:
            return self.area(probabilities)  # A rare class has its folds to itself.
        assert found
        return found

    def folds(self) -> Iterator[Bools]:
        """Yield each fold's images. Patients are lined up by side and class, and dealt out in turn."""
        _, of_image, images = np.unique(self.patient, return_inverse=True, return_counts=True)
        means = [np.bincount(of_image, key) / images for key in (self.target, self._side)]
        line = np.lexsort((np.random.default_rng(0).random(len(images)), *means))
        for fold in range(min(FOLDS, len(line))):
            yield np.isin(of_image, line[fold::FOLDS])

    def suffice(self) -> bool:
        sides = (self._side, ~self._side)
        return min(count_patients(self.patient[side]) for side in sides) >= FEWEST_PATIENTS

    @property
    def _side(self) -> Bools:
        """Whether each image is diseased or, where there is no score, of another class than the commonest."""
        return self.truth if self.positive else self.target != np.bincount(self.target, minlength=1).argmax()


@dataclass(frozen=True)
class Adapted:
    heads: Floats
    refitted: bool
    """False if the given heads were only recalibrated."""
    threshold: float


def logits_of(heads: Floats, features: Floats) -> Floats:
    """Return each member's logits, from its head and its features."""
    return np.stack(
        [
            head_logits(
                {WEIGHT: head[:, :-1], BIAS: head[:, -1]}, torch.tensor(own, dtype=torch.float64)
            ).numpy()
            for head, own in zip(heads, features, strict=True)
        ]
    )


def probabilities_of(logits: Floats) -> Floats:
    return softmax(logits, axis=2).mean(axis=0)


class Refitter:
    """A site's labelled images, in coordinates in which a head is solved in milliseconds.

    A head's change is a combination of the images' standardised features. So with fewer images than features,
    a basis of those images holds it exactly.
    """

    def __init__(self, heads: Floats, features: Floats, labels: Labels, sensitivity: float) -> None:
        self._heads, self._labels, self._sensitivity = heads.astype(float), labels, sensitivity
        self._mean, spread = features.mean(axis=1, dtype=float), features.std(axis=1, dtype=float)
        self._scale = np.where(spread > 1e-5, spread, 1)
        self._penalty = _PULL * features.shape[2]
        self.given = logits_of(self._heads, features)
        standard = (features - self._mean[:, None]) / self._scale[:, None]
        self._axes = np.stack([np.linalg.qr(each.T)[0] for each in standard])
        self._points = standard @ self._axes
        self._shape = (*heads.shape[:2], self._points.shape[2] + 1)

    def adapt(self) -> Adapted:
        """Return the heads and the threshold that all the images give."""
        slope, change, refitted, threshold = self._adapt(np.ones(len(self._labels.target), bool))
        weight = change[..., :-1] @ self._axes.swapaxes(1, 2) / self._scale[:, None]
        bias = change[..., -1:] - weight @ self._mean[..., None]
        return Adapted(slope * self._heads + np.concatenate([weight, bias], axis=2), refitted, threshold)

    def cross_validate(self) -> tuple[Floats, Bools]:
        """Return each image's probabilities and answer, from an adaptation made without its patient."""
        probabilities, called = np.empty(self.given.shape[1:]), np.empty(self.given.shape[1], bool)
        for held in self._labels.folds():
            slope, change, _, threshold = self._adapt(~held)
            probabilities[held] = probabilities_of(self._logits(slope, change, held))
            called[held] = self._labels.score(probabilities[held]) >= threshold
        return probabilities, called

    def _adapt(self, rows: Bools) -> tuple[float, Floats, bool, float]:
        """Return the given heads' factor, the change to add, whether that is a refit, and the threshold."""
        labels, given = self._labels[rows], self.given[:, rows]
        unseen = np.empty_like(given)
        for fold in labels.folds():
            held = np.zeros_like(rows)
            held[rows] = fold
            unseen[:, fold] = self._logits(*self._refit(rows & ~held), held)
        refitted = labels.area(probabilities_of(unseen)).value > labels.area(probabilities_of(given)).value
        logits = unseen if refitted else given
        slope, offsets = calibrate(logits, labels.target)
        factor, change = self._refit(rows) if refitted else (1, np.zeros(self._shape))
        change *= slope
        change[..., -1] += offsets
        score = labels.score(probabilities_of(slope * logits + offsets))[labels.truth]
        return slope * factor, change, refitted, threshold_for(score, self._sensitivity)

    def _logits(self, slope: float, change: Floats, rows: Bools) -> Floats:
        return slope * self.given[:, rows] + logits_of(change, self._points[:, rows])

    def _refit(self, rows: Bools) -> tuple[float, Floats]:
        # An overconfident head is toned down first, or the pull would hold on to its errors.
        slope = min(calibrate(self.given[:, rows], self._labels.target[rows])[0], 1)
        classes, width, images = self.given.shape[2], self._points.shape[2], int(rows.sum())
        # The points are standardised already.
        moments, changes = {"mean": np.zeros(width), "square": np.ones(width)}, []
        for given, points in zip(self.given[:, rows], self._points[:, rows], strict=True):
            loss = _mean_loss(slope * given, points, self._labels.target[rows])
            found = solve_head(
                loss, blank_head(classes, width), moments, self._penalty, images, _ROUNDS
            ).weights
            changes.append(np.column_stack([found[WEIGHT], found[BIAS]]))
        return slope, np.array(changes, float)


def _mean_loss(given: Floats, points: Floats, target: Ints) -> Callable[[Arrays], tuple[float, Arrays]]:
    """Return the function from a change of the head to its mean cross-entropy and the gradient."""
    offset, features, classes = (
        torch.tensor(given),
        torch.tensor(points),
        torch.tensor(target, dtype=torch.long),
    )

    def loss(change: Arrays) -> tuple[float, Arrays]:
        value, gradient = head_gradient(
            change, features, lambda logits: cross_entropy(offset + logits, classes)
        )
        bias, pull = change[BIAS].astype(float), _BIAS_PULL / len(target)
        return float(value) + pull / 2 * bias @ bias, gradient | {BIAS: gradient[BIAS] + pull * bias}

    return loss


def calibrate(logits: Floats, target: Ints) -> tuple[float, Floats]:
    """Return a positive slope for the logits and each class's offset. For two classes: Platt scaling."""

    def loss(point: Floats) -> float:
        slope, offsets = point[0], point[1:]
        right = log_softmax(np.exp(slope) * logits + offsets, axis=2)[:, np.arange(len(target)), target]
        return (_SLOPE_PULL * slope**2 + _BIAS_PULL * offsets @ offsets) / 2 - logsumexp(right, axis=0).sum()

    classes = logits.shape[2]
    best = minimize(loss, np.zeros(1 + classes), bounds=[(-8, 3)] + [(None, None)] * classes).x
    return float(np.exp(best[0])), best[1:]


def threshold_for(diseased: Floats, sensitivity: float) -> float:
    """Return the score that a new diseased image reaches with this probability, given `diseased` scores.

    It falls below the k-th lowest of n with probability k / (n + 1). Where even the lowest is too high, the
    log odds are taken to be normal.
    """
    if not (count := len(diseased)):
        return DEFAULT_THRESHOLD
    threshold = np.quantile(diseased, 1 - sensitivity, method="weibull")
    if count > 1 and (1 - sensitivity) * (count + 1) < 1:
        odds = logit(diseased.clip(1e-12, 1 - 1e-12))
        reach = stdtrit(count - 1, sensitivity) * odds.std(ddof=1) * math.sqrt(1 + 1 / count)
        threshold = min(threshold, expit(odds.mean() - reach))
    # The network's float32 may round a score that lies on the threshold to just below it.
    return float(threshold) * (1 - 1e-6)


def patients_needed(sensitivity: float) -> int:
    """Return how many diseased patients a trustworthy threshold needs.

    They give an interval of `HALF_WIDTH`, and make it 95% sure that the lowest score meets the target.
    """
    for_interval = Z**2 * sensitivity * (1 - sensitivity) / HALF_WIDTH**2
    return math.ceil(max(for_interval, math.log(0.05) / math.log(sensitivity)))
