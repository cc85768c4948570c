"""Keeping together the few patients by whom two findings differ, such as those who lack one's label.

Spread over the folds, they would be the small difference between the findings' counts or sums in each. In one
fold they are one group, and they are still tested.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from ocufed.groups.search import Bools, Ints, Sums


def gaps_in(outcomes: Sequence[Ints]) -> Iterator[Bools]:
    """Yield the photographs that lack a finding's label, and those by which two findings' groups just differ.

    `outcomes` has each photograph's for each finding, with -1 where it is unknown.
    """
    yield from (outcome < 0 for outcome in outcomes if (outcome < 0).any())
    groups = [[outcome == each for each in np.unique(outcome)] for outcome in outcomes]
    for first, second in (pair for findings in combinations(groups, 2) for pair in product(*findings)):
        if 0 < (first ^ second).sum() < min((first & second).sum(), (~first & ~second).sum()):
            yield first ^ second


def with_gaps_together(
    splits: np.ndarray, patient: Ints, gaps: Sequence[Bools], min_cell: int
) -> tuple[np.ndarray, Bools]:
    """Return the splits, (patients, folds), with a gap's patients tested in one fold where it needs that.

    With a single split, they all train. Whether each patient was placed so comes second.
    """
    splits, folds = splits.copy(), np.arange(splits.shape[1])
    groups: list[Bools] = []
    for gap in sorted(gaps, key=np.count_nonzero):
        if not _is_scattered(splits, patient, gap, min_cell):
            continue
        group = np.bincount(patient, gap) > 0
        # Gaps that share a patient must share the fold.
        touching = [each for each in groups if (each & group).any()]
        group = np.any([group, *touching], axis=0)
        groups = [*(each for each in groups if not (each & group).any()), group]
        smallest = (splits[~group] == "test").sum(axis=0).argmin()
        splits[group] = np.where((folds == smallest) & (len(folds) > 1), "test", "train")
    return splits, np.any([np.zeros(len(splits), dtype=bool), *groups], axis=0)


def _is_scattered(splits: np.ndarray, patient: Ints, gap: Bools, min_cell: int) -> bool:
    """Return whether the gap's parts in the folds' training sets, or in their test sets, give away a few."""
    parts = ([gap, *((splits[patient] == name).T & gap)] for name in ("train", "test"))
    sums = (Sums.over(patient).including(np.array(rows)) for rows in parts)
    return any(each.small_group(min_cell) is not None for each in sums)
