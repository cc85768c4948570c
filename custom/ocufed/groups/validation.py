"""Adding to a small class's validation patients, who are all that lies between some of a head's sums.

With two folds, the final model's sum minus both folds' is that of the validation patients alone. With one
fold it is that of the validation and test patients. A few more of them make that a group, and cost no test.
"""

import math

import numpy as np

from ocufed.groups.head_sums import fewest_patients
from ocufed.groups.search import Bools, Ints, Sums


def with_more_validation(
    splits: np.ndarray, patient: Ints, of_class: Bools, line: Ints, final: bool, min_cell: int, sites: int
) -> np.ndarray:
    """Return the splits, (patients, folds), with up to `min_cell` of the class moved to validation in a fold.

    The fewest are moved that make the class's sums safe alone; failing that, the fewest with which it lends
    its share among `sites`; failing that, none. They are taken from `line`, in its order.
    """
    tried, has_others = [splits], np.bincount(patient, ~of_class) > 0
    lends = []
    while True:
        trains = tried[-1] == "train"
        rows = [*(trains[patient].T & of_class), *([of_class] if final else [])]
        sums = Sums.over(patient).including(np.array(rows))
        if sums.small_group(min_cell) is None:
            return tried[-1]
        lends.append(fewest_patients(sums, len(rows), min_cell))
        fold = int(trains[~has_others].sum(axis=0).argmax())
        free = trains[:, fold] & ~has_others & ~(tried[-1] == "validation").any(axis=1)
        if len(tried) > min_cell or free[line].sum() < 2:
            break
        tried.append(tried[-1].copy())
        tried[-1][line[free[line]][0], fold] = "validation"
    share = math.ceil(min_cell / sites)
    return next((each for each, count in zip(tried, lends, strict=True) if count >= share), splits)
