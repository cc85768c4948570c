"""No group under the minimum cell size is described or scored, not even by subtraction."""

import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evaluation.synthetic_scores import make_sites, make_study, run_exchanges, scores_from
from ocufed.evaluation.bins import GRID, LAST_STEP, bin_scores
from ocufed.evaluation.columns import column_values
from ocufed.evaluation.disclosure import Disclosure, leave_small_remainder
from ocufed.evaluation.estimates import Note

KEY = "fedavg/global"
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def one_site(target, patient=None, allowed=None, sent=None, min_cell=5, **columns):
    study = make_study(sites=["north"], external=[], arms=FEDAVG, evaluation={"subgroups": list(columns)})
    score = expit(np.asarray(target) + np.random.default_rng(0).normal(size=len(target)))
    sites = {"north": scores_from(target, {KEY: score}, patient, **columns)}
    return run_exchanges(study, sites, min_cell, columns if allowed is None else allowed, sent)


def cells(found):
    return {(cell.column, *cell.values, *["..."] * cell.unnamed): cell.size.patients for cell in found}


def numbers(value):
    if isinstance(value, dict | list):
        return [n for part in (value.values() if isinstance(value, dict) else value) for n in numbers(part)]
    return [value] if isinstance(value, float) else []


def test_no_id_file_name_forbidden_column_or_score_leaves():
    study = make_study(evaluation={"operating_point": "youden", "subgroups": ["sex", "ward", "patient"]})
    sites, sent = make_sites(study), []
    run_exchanges(study, sites, sent=sent)

    assert "Female" in "".join(sent)
    assert "MARKER" not in "".join(sent)
    scores = pd.concat(each.predictions["p_1"] for each in sites.values())
    assert not set(scores[scores.between(1e-9, 1 - 1e-9)]) & set(numbers([json.loads(text) for text in sent]))


def test_a_rare_value_is_not_named_and_takes_a_neighbour_with_it():
    camera = ["Topcon"] * 40 + ["Canon"] * 18 + ["Rare"] * 2
    sent = []
    site = one_site(np.arange(60) % 2, sent=sent, camera=camera).sites["north"]
    assert (
        cells(site.cohort.cells)
        == cells(site.subgroups)
        == {("camera", "Topcon"): 40, ("camera", "Canon", "..."): 20}
    )
    assert "Rare" not in "".join(sent)


def test_the_minimum_counts_patients_and_not_images():
    patient = np.concatenate([np.arange(40), np.repeat([40, 41], 10)])
    site = one_site(patient % 2, patient, camera=["A"] * 40 + ["B"] * 20).sites["north"]
    assert cells(site.cohort.cells) == {("camera", "A", "..."): 42}
    assert site.subgroups == []


def test_a_site_may_raise_its_minimum():
    sex = ["F"] * 48 + ["M"] * 12
    assert len(one_site(np.arange(60) % 2, sex=sex).sites["north"].subgroups) == 2
    evaluation = one_site(np.arange(60) % 2, min_cell=15, sex=sex)
    assert evaluation.sites["north"].subgroups == []
    assert min(evaluation.bins["north"][KEY].patients) >= 15


def test_few_positives_in_one_subgroup_hide_the_split_of_the_other_too():
    target = np.concatenate([np.arange(30) < 15, np.arange(30) < 2])
    site = one_site(target, sex=["F"] * 30 + ["M"] * 30).sites["north"]
    assert [cell.by_outcome for cell in site.cohort.cells + site.subgroups] == [None] * 4
    for figures in site.models[KEY].subgroups:
        assert figures.metrics["sensitivity"].note == figures.metrics["auc"].note == Note.SMALL_CLASS
        assert figures.metrics["accuracy"].value is not None


def test_a_column_within_another_is_withheld_if_few_are_left_over():
    target, camera = np.arange(80) % 2, ["A"] * 40 + ["B"] * 40
    site = one_site(target, camera=camera, clinic=["x"] * 38 + ["y"] * 42).sites["north"]
    assert {cell.column for cell in site.cohort.cells + site.subgroups} == {"camera"}
    site = one_site(target, camera=camera, clinic=["x"] * 26 + ["y"] * 54).sites["north"]
    assert {cell.column for cell in site.subgroups} == {"camera", "clinic"}


def test_the_search_for_remainders_agrees_with_trying_every_subtraction():
    rng, found_some = np.random.default_rng(0), 0
    for _ in range(150):
        first = np.repeat(np.arange(3), rng.integers(6, 12, 3))
        second = np.where(
            rng.random(len(first)) < rng.choice([0.1, 0.5]), rng.integers(3, size=len(first)), first
        )
        patient = np.arange(len(first)) // rng.integers(1, 3)
        if min(len(set(patient[table == k])) for table in (first, second) for k in range(3)) < 3:
            continue
        unions = [
            [np.isin(table, chosen) for size in (1, 2) for chosen in combinations(range(3), size)]
            for table in (first, second)
        ]
        expected = any(
            0 < len(set(patient[a ^ b])) < 3 for a, b in product(*unions) if (a <= b).all() or (b <= a).all()
        )
        assert leave_small_remainder(first, second, patient, 3) == expected
        found_some += expected
    assert 20 < found_some < 130


def test_a_site_with_three_positives_hides_them():
    evaluation = one_site(np.arange(50) < 3, label=["3"] * 3 + ["0"] * 30 + ["1"] * 17)
    site = evaluation.sites["north"]
    assert site.cohort.by_outcome is None
    assert [(cell.classes, cell.size.patients) for cell in site.cohort.classes] == [([0, 1], 50)]
    assert cells(site.cohort.cells) == {("label", "0"): 30, ("label", "1", "..."): 20}
    assert evaluation.bins["north"] == {}
    figures = site.models[KEY]
    assert (figures.confusion, figures.covariance) == (None, {})
    assert [name for name, found in figures.pooled.metrics.items() if found.value is not None] == ["accuracy"]


def test_a_site_of_four_patients_tells_nothing():
    sent = []
    site = one_site([0, 1, 0, 1], sent=sent, sex=list("FMFM")).sites["north"]
    assert (site.cohort, site.subgroups, site.models[KEY].pooled.size) == (None, [], None)
    assert numbers([json.loads(text) for text in sent]) == []


def test_a_tiny_group_gets_no_calibration_fit():
    study = make_study(sites=["north"], external=[], arms=FEDAVG, evaluation={"folds": 5})
    figures = run_exchanges(study, make_sites(study, patients=40)).sites["north"].models[KEY]
    assert figures.pooled.metrics["calibration_slope"].value is not None
    assert {fold.metrics["calibration_slope"].note for fold in figures.folds} == {Note.TOO_TELLING}


def test_a_small_fold_takes_another_with_it():
    study = make_study(sites=["north"], external=[], arms=FEDAVG, evaluation={"folds": 5})
    figures = run_exchanges(study, make_sites(study, patients=24)).sites["north"].models[KEY]
    assert [fold.size and fold.size.patients for fold in figures.folds] == [None, 5, 5, 5, None]


def test_bins_and_the_counts_at_the_threshold_leave_no_sliver():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, cut = int(rng.integers(5, 120)), int(rng.integers(-100, 100))
        patient, truth = rng.integers(size, size=size), rng.random(size) < 0.4
        score = expit(rng.normal(size=size) * rng.choice([0, 1, 30]) + rng.normal() * 2)
        bins = bin_scores(truth, score, patient, 5, cut=cut)
        if len(set(patient)) < 5:
            assert bins is None
            continue
        index = np.searchsorted(bins.edges[1:-1], score, "right")
        assert bins.patients == [len(set(patient[index == k])) for k in range(len(bins.patients))]
        assert bins.positives == np.bincount(index, truth).tolist()
        assert min(bins.patients) >= 5
        called = score >= GRID[cut + LAST_STEP]
        # A whole side of the threshold may be small: that is a count of right and wrong calls.
        for side in (side for side in (called, ~called) if len(set(patient[side])) >= 5):
            assert all(len(set(patient[side & (index == k)])) >= 5 for k in set(index[side]))


def test_the_test_bins_end_at_the_threshold():
    evaluation = one_site(np.arange(83) % 2)
    bins, confusion = evaluation.bins["north"][KEY], evaluation.sites["north"].models[KEY].confusion
    edge = bins.edges.tolist().index(0.5)
    assert [bins.below(False)[edge], bins.below(True)[edge]] == [confusion[0], confusion[2]]


@pytest.mark.parametrize("labels", ["referable", "grades"])
def test_no_group_and_no_difference_of_two_groups_is_small(labels):
    study = make_study(sites=["north"], external=[], arms=FEDAVG, task={"images": "fundus", "labels": labels})
    allowed, seen = ["label", "sex", "age"], 0
    for seed in range(25):
        scores = make_sites(study, seed, 25 + 8 * seed)["north"]
        disclosure, patient = Disclosure(study, scores, 5), scores.patient
        tested, positive = patient % 5 == 0, scores.cases["label"].astype(int).to_numpy() >= 2
        tables = [(row, tested) for row in disclosure.subgroups(allowed, tested)]
        tables += [
            (row, tested | True) for rows in disclosure.cohort_tables(allowed).values() for row in rows
        ]
        groups = [tested, tested | True]
        for row, among in tables:
            members = row.group.members & among
            groups += [members, *([members & positive, members & ~positive] if row.by_outcome else [])]
        groups += [group.members & tested for group in disclosure.classes(tested)]
        groups += [group.members for group in disclosure.classes()]
        seen += len(groups)
        for a, b in product(groups, [*groups, tested & False]):
            # The test set's own positives and negatives are its right and wrong counts.
            if (b <= a).all() and not any(
                ((a & ~b) == (tested & side)).all() for side in (positive, ~positive)
            ):
                assert not 0 < len(set(patient[a & ~b])) < 5, seed
    assert seen > 500


def test_values_are_tidied_and_ages_banded():
    cases = pd.DataFrame({" Sex": ["Male", "male ", "Male", None], "AGE": ["39", "053Y", "70,5", "40-49"]})
    assert column_values(cases, "sex").tolist() == ["Male", "Male", "Male", ""]
    assert column_values(cases, "age").tolist() == ["under 40", "50 to 59", "70 and over", "40-49"]
    assert column_values(cases, "camera") is None
