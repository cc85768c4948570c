"""Statistics under differential privacy: a site's noised counts, and the figures that follow from them.

Each patient weighs 1, shared equally among their images. The weights are counted by outcome on three nested
grids of scores (Hay et al. 2010), since a range of scores then takes few entries, and so little noise.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Bools, Estimate, Floats, Note, Z
from ocufed.evaluation.messages import ClassFigures, Figures, ModelFigures, SiteFigures
from ocufed.evaluation.metrics import metrics_for
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.evaluation.overall import OverallAuc
from ocufed.evaluation.record import Evaluation
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.study.classes import classes_of
from ocufed.study.records import GLOBAL
from ocufed.study.schema import EvaluationSettings, Study

BINS = 32
# In log-odds from the threshold. Near it they are close, so that scores of a narrow range still spread.
# They reach 19, since clipped gradients leave a head far too sure of itself.
_EDGES = 0.5 * np.sinh(0.29 * np.arange(1 - BINS // 2, BINS // 2))
# Each grid's share of a patient's squared norm, by its number of bins. They must add up to 1.
_SHARES = {2: 0.25, 8: 0.45, BINS: 0.3}
_DESIGN = np.vstack([np.sqrt(share) * np.eye(n).repeat(BINS // n, axis=1) for n, share in _SHARES.items()])
HISTOGRAM_LENGTH = 2 * len(_DESIGN)
# Of the least-squares counts in the finest bins, where the noise has a variance of 1.
_COVARIANCE = np.linalg.inv(_DESIGN.T @ _DESIGN)
# The share of pairs in the right order, by the positive's bin and the negative's.
_ORDER = np.tri(BINS) - np.eye(BINS) / 2
_UPPER = (np.arange(BINS) >= BINS // 2).astype(float)
# A count is told from noise where it is this many standard deviations.
_CLEAR = 3
_MOST_TIES = 0.5
_SHARE_GRID = np.linspace(0, 1, 2001)
_PRIVATE = Estimate(note=Note.PRIVATE)


def histogram(truth: Bools, score: Floats, patient: ArrayLike, threshold: float | None = None) -> Floats:
    """Return the counts that a site sends, before the noise is added.

    Adding or removing one patient moves them by at most 1, in L2 norm.
    """
    _, who, images = np.unique(patient, return_inverse=True, return_counts=True)
    cell = np.searchsorted(_edges(threshold), score, "right") + BINS * np.asarray(truth, dtype=bool)
    counts = np.bincount(cell, 1 / images[who], minlength=2 * BINS).reshape(2, BINS)
    return (counts @ _DESIGN.T).reshape(-1)


def _edges(threshold: float | None) -> Floats:
    middle = DEFAULT_THRESHOLD if threshold is None else threshold
    return np.where(_EDGES == 0, middle, expit(logit(middle) + _EDGES))


@dataclass(frozen=True)
class NoisedCounts:
    """Unbiased estimates of the counts in the finest bins. Noise can make a count negative."""

    negatives: Floats
    positives: Floats
    variance: float
    """The variance of the noise on one entry of the summed histograms."""
    covariance: Floats = field(default_factory=lambda: _COVARIANCE)
    """Of one outcome's counts, where that variance is 1."""

    @classmethod
    def of(cls, histograms: Sequence[Floats], sigmas: Sequence[float]) -> "NoisedCounts":
        """Return the least-squares counts from the sites' noised histograms, and each one's noise."""
        if any(np.shape(each) != (HISTOGRAM_LENGTH,) or not np.isfinite(each).all() for each in histograms):
            raise OcufedError(f"A site's noised histogram is not {HISTOGRAM_LENGTH} finite numbers.")
        total = sum(histograms, np.zeros(HISTOGRAM_LENGTH))
        negatives, positives = total.reshape(2, -1) @ _DESIGN @ _COVARIANCE
        return cls(negatives, positives, float(np.square(np.broadcast_to(sigmas, len(histograms))).sum()))

    def noise(self, weights: Floats) -> Floats:
        """Return the variance of a weighted sum of one outcome's counts, for each row of `weights`."""
        return self.variance * ((weights @ self.covariance) * weights).sum(axis=-1)

    @property
    def least_total(self) -> float:
        """The smallest count of one outcome that can be told from noise."""
        return max(_CLEAR * float(np.sqrt(self.noise(np.ones_like(self.positives)))), 1e-6)

    def stands_out(self, counts: Floats) -> bool:
        """Return whether the total of one outcome's counts can be told from noise."""
        return bool(counts.sum() > self.least_total)

    def _relative_noise(self, weights: Floats, total: float) -> Floats:
        # A total that barely stands out was likely lifted by its noise, so it gets up to twice the variance.
        return self.noise(weights) / total**2 * (1 + (self.least_total / total) ** 4)

    def share(self, counts: Floats, chosen: Floats) -> Estimate:
        """Return the share of one outcome's counts that lies in the chosen bins, with its interval."""
        if not self.stands_out(counts):
            return Estimate(note=Note.NOISE)
        total = counts.sum()
        return _score_interval(
            counts @ chosen / total, total, lambda x: self._relative_noise(chosen - x, total)
        )

    def auc(self) -> Estimate:
        """Return the AUC with its interval, or a note if noise or coarse bins hide it."""
        if not (self.stands_out(self.positives) and self.stands_out(self.negatives)):
            return Estimate(note=Note.NOISE)
        positives, negatives = self.positives.sum(), self.negatives.sum()
        p, n = self.positives / positives, self.negatives / negatives
        # A pair within one bin counts half, and may in truth count 0 or 1.
        ties = max(float(p @ n), 0.0)
        if ties > _MOST_TIES:
            return Estimate(note=Note.COARSE_BINS)

        def noise(x: Floats) -> Floats:
            of_positives = self._relative_noise(_ORDER @ n - x, positives)
            return of_positives + self._relative_noise(p @ _ORDER - x, negatives)

        # An AUC varies no more than a share of the smaller class does (Birnbaum and Klose 1957).
        return _score_interval(p @ _ORDER @ n, min(positives, negatives), noise, ties / 2)

    def figures(self) -> dict[str, Estimate]:
        return {
            "auc": self.auc(),
            "sensitivity": self.share(self.positives, _UPPER),
            "specificity": self.share(self.negatives, 1 - _UPPER),
        }


def _score_interval(
    estimate: float, patients: float, noise: Callable[[Floats], Floats], grid_error: float = 0.0
) -> Estimate:
    """Return the estimate with Wilson's interval, widened by the noise's variance.

    The interval holds every true value under which the estimate would be no surprise.
    """
    value, x = float(np.clip(estimate, 0, 1)), _SHARE_GRID
    reach = Z * np.sqrt(x * (1 - x) / patients + noise(x[:, None])) + grid_error + x[1]
    inside = x[np.abs(x - value) <= reach]
    return Estimate(value=value, low=min(float(inside[0]), value), high=max(float(inside[-1]), value))


def private_operating_point(
    histograms: Sequence[Floats], sigmas: Sequence[float], settings: EvaluationSettings
) -> OperatingPoint:
    """Return a threshold from the training sites' noised validation histograms.

    It aims at the study's target, but the noise means that it cannot assure it.
    """
    rule = settings.operating_point
    if rule == "default":
        return OperatingPoint()
    found = NoisedCounts.of(histograms, sigmas)
    if not (found.stands_out(found.positives) and found.stands_out(found.negatives)):
        return OperatingPoint(problem="no_validation")
    specificity, missed = (
        np.clip(isotonic_regression(np.cumsum(counts)[:-1] / counts.sum()).x, 0, 1)
        for counts in (found.negatives, found.positives)
    )
    # Far out, noise alone can seem to meet the target, at a threshold that gives everyone one answer.
    below = np.tri(BINS)[:-1]
    some_cleared = specificity * found.negatives.sum() > Z * np.sqrt(found.noise(below))
    some_found = (1 - missed) * found.positives.sum() > Z * np.sqrt(found.noise(1 - below))
    useful = some_cleared & some_found & (specificity > missed)
    if rule == "sensitivity":
        best = np.flatnonzero(useful & (1 - missed >= settings.target))[-1:]
    elif rule == "specificity":
        best = np.flatnonzero(useful & (specificity >= settings.target))[:1]
    else:
        youden = specificity - missed
        best = np.flatnonzero(useful & (youden == youden[useful].max(initial=0)))
    if not len(best):
        return OperatingPoint(problem="unreachable")
    return OperatingPoint(threshold=float(_edges(None)[best[(len(best) - 1) // 2]]))


def private_evaluation(
    study: Study,
    histograms: Mapping[str, Mapping[str, Floats]],
    sigmas: Mapping[str, float],
    points: Mapping[str, OperatingPoint],
) -> Evaluation:
    """Return a private study's evaluation, from the noised histograms of the test images.

    `histograms` is keyed by site and then by global model. Each is centred on the model's threshold in
    `points`.
    """
    classes = classes_of(study.task)
    absent = dict.fromkeys(metrics_for(classes), _PRIVATE)
    by_class = []
    if len(classes.names) > 2:
        by_class = [ClassFigures(accuracy=_PRIVATE, auc=_PRIVATE) for _ in classes.names]

    def measured(key: str, sites: Sequence[str]) -> dict[str, Estimate]:
        return NoisedCounts.of([histograms[s][key] for s in sites], [sigmas[s] for s in sites]).figures()

    def at(site: str, key: str) -> ModelFigures:
        figures = Figures(size=None, metrics=absent | measured(key, [site]), classes=by_class)
        return ModelFigures(pooled=figures, folds=[figures])

    overall = {}
    for key in points:
        if len(sites := [site for site in study.sites if key in histograms[site]]) > 1:
            overall[key] = OverallAuc.model_validate({"sites": sites, **measured(key, sites)})
    return Evaluation(
        sites={
            site: SiteFigures(cohort=None, subgroups=[], models={k: at(site, k) for k in histograms[site]})
            for site in study.all_sites
        },
        bins={site: {} for site in study.all_sites},
        operating_points={key: {GLOBAL: [point]} for key, point in points.items()},
        overall=overall,
        noise={site: float(sigmas[site]) for site in study.all_sites},
    )
