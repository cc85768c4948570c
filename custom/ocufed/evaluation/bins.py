"""Score bins: the only form in which a site's scores leave it, and the curves that are drawn from them."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, Strict, model_validator
from scipy.integrate import trapezoid
from scipy.special import expit

from ocufed.evaluation.estimates import Bools, Count, Floats, Ints, Share, Summary, count_patients

# Edges are steps of a fixed grid of log-odds, so an edge is never a patient's score.
STEPS_PER_LOGIT = 64
LAST_STEP = 16 * STEPS_PER_LOGIT
GRID = expit(np.arange(-LAST_STEP, LAST_STEP + 1) / STEPS_PER_LOGIT)
MOST_BINS = 100
MEAN_DECIMALS = 4
_CROWDED_PATIENTS = 15
_MOST_GROUPS = 10
# A share of fewer images is mostly noise.
_IMAGES_A_GROUP = 25
_FEWEST_BINS_A_CURVE = 4
_MOST_AREA_LOST = 0.05


class Bins(Summary):
    """A histogram of one model's scores at one site, from the lowest scores to the highest.

    A score that lies on an edge belongs to the bin above it.
    """

    steps: list[Annotated[int, Strict(), Field(ge=-LAST_STEP, le=LAST_STEP)]]
    """The edges between the bins, as steps of the grid."""
    positives: list[Count]
    negatives: list[Count]
    means: list[Share]
    crowded: bool
    """Whether one bin holds far more patients than another, because their scores are alike."""

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        columns = (self.positives, self.negatives, self.means)
        if any(len(column) != len(self.steps) + 1 for column in columns):
            raise ValueError("every bin needs one entry in each list")
        if any(a >= b for a, b in pairwise(self.steps)):
            raise ValueError("the edges must rise")
        return self

    @property
    def images(self) -> int:
        return sum(self.positives) + sum(self.negatives)

    @property
    def edges(self) -> Floats:
        """The edges of the bins as scores, including 0 and 1."""
        return _layout(tuple(self.steps), tuple(self.means))[0]

    @property
    def spans(self) -> Floats:
        """The range over which each bin's scores are assumed to be evenly spread, as start, end, start, ...

        It is the widest part of the bin that is centred on the bin's mean score. That matters most in the
        outer bins, which reach to 0 and 1.
        """
        return _layout(tuple(self.steps), tuple(self.means))[1]

    def below(self, positive: bool) -> Ints:
        """Return the number of positive, or of negative, images below each edge."""
        return np.cumsum([0, *(self.positives if positive else self.negatives)])

    def split(self, threshold: float, negatives: int, positives: int) -> "Bins":
        """Return these bins with one more edge, at `threshold`.

        `negatives` and `positives` count the images below the threshold. Both halves of the bin that is cut
        keep its mean.
        """
        step = step_of(threshold)
        if step is None or step in self.steps:
            return self
        k = int(np.searchsorted(self.steps, step))

        def counts(positive: bool, below: int) -> list[int]:
            return np.diff(np.insert(self.below(positive), k + 1, below)).tolist()

        return Bins(
            steps=sorted([*self.steps, step]),
            crowded=self.crowded,
            positives=counts(True, positives),
            negatives=counts(False, negatives),
            means=self.means[: k + 1] + self.means[k:],
        )


@lru_cache(maxsize=256)
def _layout(steps: tuple[int, ...], means: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Return the edges and the spans of some bins. They are cached, since every other site reads them."""
    edges = np.concatenate([[0.0], GRID[np.array(steps, dtype=int) + LAST_STEP], [1.0]])
    low, high = edges[:-1], edges[1:]
    mean = np.clip(means, low, high)
    half = np.minimum(mean - low, high - mean) + 10.0**-MEAN_DECIMALS
    return edges, np.column_stack([np.maximum(mean - half, low), np.minimum(mean + half, high)]).reshape(-1)


def count_below(all_bins: Sequence[Bins], positive: bool, points: Floats) -> Floats:
    """Return how many positive, or negative, images lie below each point, with shape (3, points).

    The three rows are the fewest possible, the estimate from the spans, and the most possible.
    """
    counts = np.zeros((3, len(points)))
    for bins in all_bins:
        edges, below = bins.edges, bins.below(positive)
        holding = np.searchsorted(edges[1:-1], points, "right")
        estimate = np.interp(points, bins.spans, np.repeat(below, 2)[1:-1])
        counts += [below[holding], estimate, below[holding + 1]]
    return counts


def bin_scores(
    truth: Bools,
    score: Floats,
    patient: Ints,
    min_cell: int,
    most: int | None = MOST_BINS,
    cut: int | None = None,
) -> Bins | None:
    """Return the narrowest bins that hold `min_cell` patients each, or None if there are fewer in all.

    `most` limits the number of bins. `cut` is the grid step of a threshold whose counts the site also sends.
    Each side of it is binned alone: otherwise, subtracting those counts from the bins' would describe the few
    patients between the threshold and the next edge.
    """
    if len(np.unique(patient)) < min_cell:
        return None
    cell = np.searchsorted(GRID, score, "right") - LAST_STEP - 1
    fewest_images = len(score) / most if most else 0
    sides = [np.ones(len(cell), dtype=bool)] if cut is None else [cell < cut, cell >= cut]
    sides = [side for side in sides if count_patients(patient[side]) >= min_cell]
    steps = [step for side in sides for step in _edges(cell[side], patient[side], min_cell, fewest_images)]
    if cut is not None and len(sides) == 2:
        steps = sorted([*steps, cut])

    index = np.searchsorted(steps, cell, "right")
    sizes = np.bincount(index)
    positives = np.bincount(index[truth], minlength=len(sizes))
    span = int(patient.max()) + 1
    patients = np.bincount(np.unique(index * span + patient) // span)
    return Bins(
        steps=steps,
        crowded=bool(patients.max() > max(3 * patients.min(), _CROWDED_PATIENTS)),
        positives=positives.tolist(),
        negatives=(sizes - positives).tolist(),
        means=np.round(np.bincount(index, score) / sizes, MEAN_DECIMALS).tolist(),
    )


def blurred(bins: Bins, exact_positives: bool, min_cell: int) -> Bins:
    """Return bins of patients in the form that leaves for a threshold, from which no group's size follows.

    One class keeps its count of wrong answers at each edge. The other's count of right answers, and both
    totals, are rounded down to a multiple of `min_cell`, which errs against any target. No mean is told.
    """

    def counts(positive: bool) -> list[int]:
        below = bins.below(positive)
        wrong = below if positive else below[-1] - below
        total = below[-1] // min_cell * min_cell
        if positive != exact_positives:
            wrong = total - (below[-1] - wrong) // min_cell * min_cell
        return np.abs(np.diff(np.minimum(wrong, total))).tolist()

    middles = np.round((bins.edges[:-1] + bins.edges[1:]) / 2, MEAN_DECIMALS).tolist()
    return Bins(
        steps=bins.steps, positives=counts(True), negatives=counts(False), means=middles, crowded=False
    )


def step_of(threshold: float) -> int | None:
    """Return the step of the grid on which a threshold lies, or None if it lies between two."""
    step = int(np.abs(GRID - threshold).argmin())
    # Processors can differ in the last digit of the grid.
    return step - LAST_STEP if abs(GRID[step] - threshold) <= 1e-15 else None


def _edges(cell: Ints, patient: Ints, min_cell: int, fewest_images: float) -> list[int]:
    """Return the grid steps that part the scores into bins of enough patients and images."""
    order = np.argsort(cell, kind="stable")
    cells, starts = np.unique(cell[order], return_index=True)
    steps: list[int] = []
    inside: set[int] = set()
    images = 0
    for position, members in enumerate(np.split(patient[order], starts[1:])):
        if len(inside) >= min_cell and images >= fewest_images:
            steps.append(_roundest(int(cells[position - 1]) + 1, int(cells[position])))
            inside, images = set(), 0
        inside.update(members.tolist())
        images += len(members)
    return steps if len(inside) >= min_cell else steps[:-1]


def _roundest(first: int, last: int) -> int:
    """Return the step from `first` to `last` that the highest power of two divides.

    As an edge, it reveals the least about the scores on either side of the gap.
    """
    size = LAST_STEP
    while last // size * size < first:
        size //= 2
    return last // size * size


def roc_points(*folds: Bins) -> tuple[Floats, Floats]:
    """Return 1 - specificity and the sensitivity at each edge, where both are exact.

    With the bins of several folds, each point sums their counts where every fold's model clears the same
    share of its images (Millard et al. 2014), so no two models' scores are compared. It is then interpolated.
    """
    cleared = [(each.below(False) + each.below(True)) / each.images for each in folds]
    shares = np.unique(np.concatenate(cleared))

    def share_called(positive: bool) -> Floats:
        parts = [
            np.interp(shares, own, each.below(positive)) for own, each in zip(cleared, folds, strict=True)
        ]
        below = np.sum(parts, axis=0)
        return 1 - below / below[-1]

    return share_called(False), share_called(True)


def calibration_points(*folds: Bins) -> tuple[Floats, Floats]:
    """Return the mean score and the share of positive images, in groups of about equal size."""
    table = np.hstack([np.array([each.means, each.positives, each.negatives]) for each in folds])
    means, positives, negatives = table[:, np.argsort(table[0], kind="stable")]
    sizes = positives + negatives
    groups = int(np.clip(sizes.sum() // _IMAGES_A_GROUP, 3, _MOST_GROUPS))
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    group = np.unique((middles * groups).astype(int), return_inverse=True)[1]
    images = np.bincount(group, sizes)
    return np.bincount(group, sizes * means) / images, np.bincount(group, positives) / images


def net_benefit(bins: Bins, thresholds: Floats) -> Floats:
    """Return the net benefit at each threshold (Vickers and Elkin 2006).

    It is exact at the edges of the bins, and estimated between them.
    """
    true, false = (
        bins.below(positive)[-1] - count_below([bins], positive, thresholds)[1] for positive in (True, False)
    )
    return (true - false * thresholds / (1 - thresholds)) / bins.images


def can_join(bins: Bins | Sequence[Bins], auc: float) -> bool:
    """Return whether straight lines between the bins' points follow the true curves closely enough.

    With a single bin, any model's ROC curve would look like chance.
    """
    folds = [bins] if isinstance(bins, Bins) else bins
    area = -trapezoid(*roc_points(*folds)[::-1])
    enough = sum(len(each.means) for each in folds) >= _FEWEST_BINS_A_CURVE
    return enough and bool(abs(area - auc) <= _MOST_AREA_LOST)
