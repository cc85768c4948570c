"""Hiding a few patients among others: holding more back from a study, or setting more aside from tests."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ocufed.data.site import UNUSED
from ocufed.groups.assignment import Assignment
from ocufed.groups.search import Bools, Ints
from ocufed.study.seeds import seed_for

MOST_HELD_BACK = 8
"""As a multiple of the minimum cell size, for each finding."""
_SPARES_DECOYS_FROM = 4
"""The fewest patients of a class, tested or not, from which decoys are taken, as a multiple likewise."""
_DECOY_ATTEMPTS = 3


def hold_back(who: Assignment) -> bool:
    """Hold patients back until no group is small, and return whether a few were enough."""
    before = who.held.copy()
    if not _hide_small_groups(who, min(MOST_HELD_BACK * who.min_cell * len(who.outcomes), len(who.ids) // 2)):
        return False
    newly_held = (who.held & ~before)[who.patient]
    counted = np.any([each.members[: len(newly_held)] for each in who.earlier_counts.counts], axis=0)
    if (newly_held & counted).any():
        # If one class alone had shrunk, it would be that of the patient who left or was graded anew.
        for members in who.classes[~who.classes[:, newly_held].any(axis=1)]:
            _hold_back_decoys(who, members)
    return True


def _hide_small_groups(who: Assignment, most: int) -> bool:
    most += int(who.held.sum())
    while (group := who.small_group()) is not None:
        patients = who.patients_in(group)
        if len(present := patients[~who.held[patients]]):
            who.held[present], who.splits[present] = True, UNUSED
        else:
            _hold_back_look_alike(who, int(np.flatnonzero(group)[0]))
        if who.held.sum() > most:
            return False
    return True


def _hold_back_decoys(who: Assignment, members: Bools) -> None:
    """Hold back a group of a class as if one of them had left, if the class can spare them."""
    of_class = ~who.held & (np.bincount(who.patient, ~members) == 0)
    sides = (of_class & who.testable, of_class & ~who.testable)
    large = (side for side in sides if side.sum() >= _SPARES_DECOYS_FROM * who.min_cell)
    spare = [patient for side in large for patient in np.flatnonzero(side)]
    for patient in sorted(spare, key=lambda each: seed_for("decoy", who.ids[each]))[:_DECOY_ATTEMPTS]:
        held, splits = who.held.copy(), who.splits.copy()
        who.held[patient], who.splits[patient] = True, UNUSED
        if _hide_small_groups(who, who.min_cell - 1):
            return
        who.held, who.splits = held, splits


def _hold_back_look_alike(who: Assignment, missing: int) -> None:
    """Hold back the patient who was counted most like a photograph that is gone, or held back itself.

    They leave only those folds' sums that it has left, so that the two are never told apart there.
    """
    sums = who.head_sums()
    earlier_sums = sums.earlier_rows() if sums else []
    rows = [each.members for each in who.earlier_counts.counts if each.main]
    rows += [row for row in earlier_sums if row[missing]]
    apart = pd.Series(_differing(rows, missing, len(who.patient))).groupby(who.patient)
    photographs = (who.history.patient == who.history.patient[missing]).sum()
    # The order of the columns is that of their importance.
    candidates = pd.DataFrame(
        {
            "nearest photograph": apart.min(),
            "farthest photograph": apart.max(),
            "number of photographs": (apart.size() - photographs).abs(),
            "lot": [seed_for("held back", id_) for id_ in who.ids],
        }
    )
    patient = candidates[~who.held].sort_values(list(candidates)).index[0]
    keeps_training = who.splits[patient] == "train"
    keeps_training[list(sums.changed_folds(missing)) if sums and earlier_sums else slice(None)] = False
    who.held[patient], who.splits[patient] = True, np.where(keeps_training, "train", UNUSED)


def _differing(rows: Iterable[Bools], missing: int, photographs: int) -> Ints:
    """Return, for each of today's photographs, the number of rows in which it differs from `missing`."""
    return sum((row[:photographs] != row[missing] for row in rows), np.zeros(photographs, dtype=int))


def set_more_aside(who: Assignment) -> int:
    """Set aside patients like those who are, until no few follow from who is tested. Return how many."""
    outcomes = [np.bincount(who.patient, each) / np.bincount(who.patient) for each in who.outcomes]
    lot, most = [seed_for("set aside", id_) for id_ in who.ids], MOST_HELD_BACK * who.min_cell
    for count in range(most):
        few, others = _few_set_aside(who), who.testable & ~who.seen
        if not (len(few) and others.any()):
            return count
        line = np.lexsort((lot, sum(np.abs(each - each[few].mean()) for each in outcomes)))
        who.seen[line[others[line]][0]] = True
    return most


def _few_set_aside(who: Assignment) -> Ints:
    """Return the patients set aside who are in a small group: alone, or beside an earlier test set."""
    aside = np.flatnonzero(who.aside)
    if len(aside) < who.min_cell:
        return aside
    group = who.small_count()
    return aside[:0] if group is None else np.intersect1d(aside, who.patients_in(group))
