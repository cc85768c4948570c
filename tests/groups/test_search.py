"""The search for a small group, against trying every few patients."""

import numpy as np
import pandas as pd

from groups.curious_reader import isolated
from ocufed.groups.search import Sums


def sums(*rows, patient=None):
    return Sums.over(np.arange(len(rows[0])) if patient is None else patient).including(np.array(rows))


def test_a_difference_of_two_sums_is_a_group():
    place = np.arange(40)
    assert np.flatnonzero(sums(place < 40, place < 36).small_group(5)).tolist() == [36, 37, 38, 39]
    assert sums(place < 40, place < 35).small_group(5) is None
    # Ten photographs, but of two patients.
    assert sums(place < 40, place < 30, patient=np.minimum(place, 30 + place % 2)).small_group(5) is not None


def test_three_sums_isolate_what_no_two_do():
    place = np.arange(60)
    first, second, nearly_both = place < 20, (place >= 20) & (place < 40), place < 41
    assert np.flatnonzero(sums(first, second, nearly_both).small_group(5)).tolist() == [40]
    for pair in ((first, second), (first, nearly_both), (second, nearly_both)):
        assert sums(*pair).small_group(5) is None


def test_a_search_that_is_cut_short_clears_nobody():
    rows = np.random.default_rng(0).random((9, 24)) < 0.5
    assert sums(*rows).small_group(4) is None
    assert sums(*rows).small_group(4, steps=3) is not None


def test_the_search_agrees_with_trying_every_group():
    rng, found = np.random.default_rng(0), 0
    for _ in range(300):
        terms, min_cell = rng.integers(8, 26), rng.integers(2, 6)
        patient = pd.factorize(rng.integers(terms * 2, size=terms))[0]
        rows = rng.random((rng.integers(1, 7), terms)) < rng.choice([0.3, 0.6])
        group = sums(*rows, patient=patient).small_group(min_cell)
        assert (group is None) == (isolated(rows, pd.Series(patient), min_cell) is None)
        if group is not None:
            found += 1
            assert 0 < len(set(patient[group])) < min_cell
            assert np.linalg.matrix_rank(rows[:, ~group] * 1.0) < np.linalg.matrix_rank(rows * 1.0)
    assert 60 < found < 240
