"""No group under the minimum cell size is described or scored, not even by subtraction."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evaluation.synthetic_scores import make_sites, make_study, run_exchanges, scores_from
from ocufed.evaluation.bins import GRID, LAST_STEP, bin_scores
from ocufed.evaluation.columns import column_values
from ocufed.evaluation.estimates import Note

KEY = "fedavg/global"
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def one_site(target, patient=None, allowed=None, sent=None, min_cell=5, **columns):
    study = make_study(sites=["north"], external=[], arms=FEDAVG, evaluation={"subgroups": list(columns)})
    score = expit(np.asarray(target) + np.random.default_rng(0).normal(size=len(target)))
    sites = {"north": scores_from(target, {KEY: score}, patient, **columns)}
    return run_exchanges(study, sites, min_cell, columns if allowed is None else allowed, sent)


def cells(found):
    return {(cell.column, *cell.values, *["..."] * cell.unnamed): cell.size.images for cell in found}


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
    assert site.cohort.cells == site.subgroups == []


def test_a_site_may_raise_its_minimum():
    sex = ["F"] * 48 + ["M"] * 12
    assert len(one_site(np.arange(60) % 2, sex=sex).sites["north"].subgroups) == 2
    evaluation = one_site(np.arange(60) % 2, min_cell=15, sex=sex)
    assert evaluation.sites["north"].subgroups == []
    bins = evaluation.bins["north"][KEY]
    assert min(np.add(bins.positives, bins.negatives)) >= 15


def test_few_positives_in_one_subgroup_hide_the_split_of_the_other_too():
    target = np.concatenate([np.arange(30) < 15, np.arange(30) < 2])
    site = one_site(target, sex=["F"] * 30 + ["M"] * 30).sites["north"]
    assert [cell.by_outcome for cell in site.cohort.cells + site.subgroups] == [None] * 4
    for figures in site.models[KEY].subgroups:
        assert figures.metrics["sensitivity"].note == figures.metrics["auc"].note == Note.SMALL_CLASS


def test_a_column_within_another_is_withheld_if_few_are_left_over():
    target, camera = np.arange(80) % 2, ["A"] * 40 + ["B"] * 40
    site = one_site(target, camera=camera, clinic=["x"] * 38 + ["y"] * 42).sites["north"]
    assert {cell.column for cell in site.cohort.cells + site.subgroups} == {"camera"}
    site = one_site(target, camera=camera, clinic=["x"] * 26 + ["y"] * 54).sites["north"]
    assert {cell.column for cell in site.subgroups} == {"camera", "clinic"}


def test_a_site_with_three_positives_hides_them():
    evaluation = one_site(np.arange(50) < 3, label=["3"] * 3 + ["0"] * 30 + ["1"] * 17)
    site = evaluation.sites["north"]
    assert site.cohort.by_outcome is None
    assert [(cell.classes, cell.size.images) for cell in site.cohort.classes] == [([0, 1], 50)]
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
    assert [fold.size and fold.size.patients for fold in figures.folds] == [5, 5, 5, None, None]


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
        assert bins.positives == np.bincount(index, truth).tolist()
        assert min(len(set(patient[index == k])) for k in range(len(bins.means))) >= 5
        called = score >= GRID[cut + LAST_STEP]
        # A whole side of the threshold may be small: that is a count of right and wrong calls.
        for side in (side for side in (called, ~called) if len(set(patient[side])) >= 5):
            assert all(len(set(patient[side & (index == k)])) >= 5 for k in set(index[side]))


def test_the_test_bins_end_at_the_threshold():
    evaluation = one_site(np.arange(83) % 2)
    bins, confusion = evaluation.bins["north"][KEY], evaluation.sites["north"].models[KEY].confusion
    edge = bins.edges.tolist().index(0.5)
    assert [bins.below(False)[edge], bins.below(True)[edge]] == [confusion[0], confusion[2]]


def test_one_positive_in_the_test_set_leaves_no_count_rank_or_bin():
    study = make_study(sites=["north"], external=[], arms=FEDAVG)
    scores = scores_from(np.arange(200) % 25 == 0, {KEY: np.linspace(0.01, 0.99, 200)})
    tested = replace(
        scores, predictions=scores.predictions[(scores.cases.index % 5 == 1) | (scores.cases.index == 0)][:40]
    )
    evaluation = run_exchanges(study, {"north": tested})
    figures = evaluation.sites["north"].models[KEY]
    assert [size.images for size in evaluation.sites["north"].cohort.by_outcome] == [192, 8]
    assert (figures.pooled.size.images, figures.confusion, figures.ranking) == (40, None, None)
    assert evaluation.bins["north"] == {}
    assert [name for name, found in figures.pooled.metrics.items() if found.value is not None] == ["accuracy"]


def test_the_one_patient_with_two_photographs_is_not_counted_in_both_units():
    sent, patient = [], np.array([*range(60), 7])
    site = one_site(patient % 2, patient, sent=sent, sex=np.where(patient < 30, "F", "M")).sites["north"]
    assert site.cohort.size.images == 61 and cells(site.cohort.cells) == {("sex", "F"): 31, ("sex", "M"): 30}
    assert site.subgroups == []  # Their intervals would show which rows hold the pair.
    assert not re.search(r'"patients":\d', "".join(sent))


def test_the_two_patients_whose_eyes_differ_are_not_counted():
    patient = np.arange(120) // 2
    target = np.where(np.isin(np.arange(120), [0, 2]), 0, patient < 30)
    label = np.where(target, "3", "1")
    site = one_site(target, patient, sex=np.where(patient % 2, "F", "M"), label=label).sites["north"]
    assert site.cohort.size.patients == 60
    # Among pairs, the odd counts by grade, or by sex and outcome, would be theirs.
    assert [(cell.column, cell.by_outcome) for cell in site.cohort.cells] == [("sex", None)] * 2
    assert [(size.images, size.patients) for size in site.cohort.by_outcome] == [(62, None), (58, None)]
    assert site.models[KEY].pooled.metrics["patient_sensitivity"].note == Note.FEW_WITH_SEVERAL


@pytest.mark.parametrize(("missed", "shown"), [(0, True), (1, False), (6, False), (12, True)])
def test_subgroups_do_not_describe_the_few_patients_that_a_model_misses(missed, shown):
    study, place = make_study(sites=["north"], external=[], arms=FEDAVG), np.arange(120)
    score = np.where((place < missed) | ((place >= 60) & (place < 100)), 0.2, 0.8)
    scores = scores_from(place < 60, {KEY: score}, sex=np.where(place % 2, "F", "M"))
    for figures in run_exchanges(study, {"north": scores}).sites["north"].models[KEY].subgroups:
        assert figures.metrics["specificity"].value == pytest.approx(2 / 3)
        for name in ("sensitivity", "accuracy"):
            assert figures.metrics[name].note == (None if shown else Note.FEW_MISTAKES)
        assert (figures.metrics["auc"].value is None) == (missed == 1)


def test_two_models_subgroups_do_not_describe_the_one_patient_on_whom_they_disagree():
    study = make_study(sites=["north"], external=[], arms={"alone": {"strategy": "local"}} | FEDAVG)
    place = np.arange(120)
    score = np.where((place < 12) | ((place >= 60) & (place < 100)), 0.2, 0.8)
    both = {"alone/local:north": np.where(place == 60, 0.8, score), KEY: score}
    scores = scores_from(place < 60, both, sex=np.where(place % 2, "F", "M"))
    local, shared = run_exchanges(study, {"north": scores}).sites["north"].models.values()
    for name in ("specificity", "accuracy"):
        assert [each.metrics[name].note for each in local.subgroups] == [Note.FEW_MISTAKES] * 2
        assert [each.metrics[name].note for each in shared.subgroups] == [None] * 2


def test_values_are_tidied_and_ages_banded():
    cases = pd.DataFrame({" Sex": ["Male", "male ", "Male", None], "AGE": ["39", "053Y", "70,5", "40-49"]})
    assert column_values(cases, "sex").tolist() == ["Male", "Male", "Male", ""]
    assert column_values(cases, "age").tolist() == ["under 40", "50 to 59", "70 and over", "40-49"]
    assert column_values(cases, "camera") is None
