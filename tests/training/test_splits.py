from collections import Counter

import numpy as np
import pandas as pd
import pytest

from ocufed.data.folds import split_patients
from ocufed.training.batches import arrival, cut_into_batches, epoch_order


@pytest.mark.parametrize("seed", range(15))
def test_each_patient_is_tested_once_and_folds_are_stratified(seed):
    rng = np.random.default_rng(seed)
    folds, kinds = int(rng.integers(2, 11)), [frozenset(k) for k in ({0}, {1}, {0, 1}, ())]
    classes = {f"p{i}": kinds[k] for i, k in enumerate(rng.choice(4, 200, p=[0.6, 0.2, 0.1, 0.1]))}
    splits = [split_patients(classes, folds, fold, seed) for fold in range(folds)]
    for patient, found in classes.items():
        assert [each[patient] for each in splits].count("test") == bool(found)
    for kind in kinds[:3]:
        sizes = [sum(each[p] == "test" for p in classes if classes[p] == kind) for each in splits]
        assert max(sizes) - min(sizes) <= 1


def test_one_fold_holds_out_a_fifth_and_validates_on_an_eighth_of_the_rest():
    classes = {f"p{i}": frozenset({i % 2}) for i in range(200)}
    splits = split_patients(classes, 1, 0, seed=0)
    assert Counter(splits.values()) == {"test": 40, "validation": 20, "train": 140}
    assert splits == split_patients(dict(reversed(classes.items())), 1, 0, seed=0)
    assert splits != split_patients(classes, 1, 0, seed=1)


@pytest.mark.parametrize(("images", "sizes"), [(33, [33]), (34, [32, 2]), (64, [32, 32]), (3, [3]), (0, [])])
def test_no_image_is_dropped_and_no_batch_holds_one(images, sizes):
    assert [len(batch) for batch in cut_into_batches(np.arange(images), 32)] == sizes


def test_oversampling_evens_the_classes():
    targets = np.array([0] * 1900 + [1] * 100)
    assert targets[epoch_order(targets, True, seed=0)].mean() == pytest.approx(0.5, abs=0.04)
    assert sorted(epoch_order(targets, False, seed=0)) == list(range(2000))


def test_arriving_subsets_share_out_every_image_once():
    rows = pd.DataFrame({"target": [0] * 28 + [1] * 12})
    subsets = [arrival(rows, rows["target"].to_numpy(), 4, index, seed=0) for index in range(4)]
    assert sorted(pd.concat(subsets).index) == list(range(40))
    assert [subset["target"].sum() for subset in subsets] == [3] * 4
