"""The AUC over all sites, against the AUC of the gathered scores."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from evaluation.random_federations import (
    Clinic,
    covers,
    heterogeneity_trials,
    overall_trials,
    random_clinics,
    split_scores,
)
from evaluation.synthetic_scores import auc_within_folds, gathered, make_study, run_exchanges, scores_from
from ocufed.evaluation.delong import area
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.overall import heterogeneity
from ocufed.evaluation.record import StudyEvaluation, read_evaluation
from ocufed.stored.runs import write_figures
from ocufed.study.schema import UNNAMED

KEY = "fedavg/global"
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def overall(sites):
    """`sites` holds (truth, score, patient) for each."""
    names = [f"site{i}" for i in range(len(sites))]
    study = make_study(sites=names, external=[], arms=FEDAVG)
    scores = {name: scores_from(t, {KEY: s}, p) for name, (t, s, p) in zip(names, sites, strict=True)}
    return run_exchanges(study, scores).overall.get(KEY)


def site(rng, patients, prevalence, eyes=1, shift=0.0, scale=2.0, skill=1.7):
    patient = np.repeat(np.arange(patients), eyes)
    truth = (np.arange(patients) < prevalence * patients)[patient]
    noise = 0.8 * rng.normal(size=patients)[patient] + 0.6 * rng.normal(size=len(patient))
    return truth, expit(scale * (skill * (truth - 0.5) + noise) + shift), patient


def gathered_auc(sites):
    return roc_auc_score(*(np.concatenate([each[i] for each in sites]) for i in (0, 1)))


def test_three_unlike_hospitals_are_within_0_005():
    rng, errors = np.random.default_rng(0), []
    for _ in range(10):
        sites = [
            site(rng, 100, 0.6, shift=1),
            site(rng, 130, 0.4, scale=3),
            site(rng, 110, 0.25, 2, shift=-1),
        ]
        found = overall(sites)
        errors.append((abs(found.auc.value - gathered_auc(sites)), found.error_bound))
    print("largest error and bound", np.max(errors, axis=0))
    assert all(error <= min(0.005, bound) for error, bound in errors)


def test_it_is_no_mean_of_aucs():
    # Each site separates its classes, but one's healthy eyes score above the other's diseased ones.
    truth, within = np.arange(40) >= 20, np.linspace(0.05, 0.45, 40)
    found = overall([(truth, within, None), (truth, within + 0.5, None)])
    assert found.auc.value == pytest.approx(0.75, abs=0.005)


def test_the_bound_holds_whatever_the_scores():
    rng, given = np.random.default_rng(1), 0
    for _ in range(60):
        sites = []
        for _ in range(rng.integers(2, 5)):
            patients, scale = int(rng.integers(12, 80)), rng.choice([0, 0.01, 1, 4, 40])
            prevalence = rng.choice([0, 0.45, 0.55, 1]) if sites else 0.5
            truth, score, patient = site(
                rng, patients, prevalence, rng.integers(1, 3), rng.normal() * 2, scale
            )
            sites.append((truth, np.round(score, rng.choice([1, 17])), patient))
        found = overall(sites)
        assert len(found.sites) == len(sites)
        if found.auc.note != Note.COARSE_BINS:
            given += 1
            assert abs(found.auc.value - gathered_auc(sites)) <= min(0.02, found.error_bound + 1e-12)
    assert given >= 8


def test_its_interval_is_that_of_the_gathered_scores():
    rng = np.random.default_rng(2)
    sites = [site(rng, 200, 0.5, 2, shift=1), site(rng, 150, 0.3, 2)]
    patient = np.concatenate([sites[0][2], sites[1][2] + 200])
    expected = area(*(np.concatenate([each[i] for each in sites]) for i in (0, 1)), patient).estimate()
    found = overall(sites).auc
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high), abs=0.002)


def test_a_site_that_withholds_its_bins_is_named_as_left_out():
    rng = np.random.default_rng(3)
    sites = [site(rng, 60, 0.5), site(rng, 60, 0.04), site(rng, 60, 0.5)]
    found = overall(sites)
    assert found.sites == ["site0", "site2"]
    assert abs(found.auc.value - gathered_auc(sites[::2])) <= found.error_bound
    assert overall(sites[:2]).auc == Estimate(note=Note.TOO_FEW_SITES)


def study_of(clinics, folds, seed=0, **evaluation):
    """Whole sites, split as in a study. Returns its evaluation, and each site's test rows."""
    rng, names = np.random.default_rng(seed), [f"site{i}" for i in range(len(clinics))]
    study = make_study(sites=names, external=[], arms=FEDAVG, evaluation={"folds": folds, **evaluation})
    scores = {name: split_scores(c.draw(rng), folds) for name, c in zip(names, clinics, strict=True)}
    rows = {name: gathered(each, "fedavg", "global") for name, each in scores.items()}
    return study, run_exchanges(study, scores, columns=[]), rows


def test_twelve_clinics_of_50_that_the_threshold_separates_have_an_auc_of_1():
    _, evaluation, _ = study_of([Clinic(50, 0.5, skill=12, scale=0.4)] * 12, folds=1)
    found = evaluation.overall[KEY]
    assert (found.auc.value, found.auc.high, found.error_bound) == (1, 1, 0)


@pytest.mark.parametrize(
    "clinics", [[Clinic(50, 0.5, skill=12, scale=1e-4, shift=20100)] * 12, [Clinic(50, 0.5, skill=1.9)] * 6]
)
def test_clinics_of_one_or_two_bins_give_no_figure(clinics):
    assert study_of(clinics, folds=1)[1].overall[KEY].auc == Estimate(note=Note.COARSE_BINS)


def test_clinics_of_30_need_five_folds_for_any_auc():
    clinics = [Clinic(30, 0.5)] * 12
    assert study_of(clinics, folds=1)[1].overall[KEY].auc == Estimate(note=Note.TOO_FEW_SITES)
    assert study_of(clinics, folds=5)[1].overall[KEY].auc.value > 0.8


def test_three_sites_of_40_test_patients_give_a_figure_although_the_bound_is_wide():
    _, evaluation, rows = study_of([Clinic(200, skill=1)] * 3, folds=1)
    found = evaluation.overall[KEY]
    assert found.error_bound > 0.02
    assert found.auc.value == pytest.approx(auc_within_folds(pd.concat(rows.values())), abs=0.005)


def test_over_random_federations_it_is_right_or_withheld_and_covers_the_truth():
    found = overall_trials(100, np.random.default_rng(0))
    given = found[found["given"]]
    assert found.query("smallest >= 100")["given"].mean() >= 0.75 and len(given) >= 50
    assert (given["error"] <= np.minimum(given["bound"] + 1e-9, 0.02)).all()
    assert given["holds_gathered"].all() and given["holds_truth"].mean() >= 0.93


@pytest.mark.parametrize("folds", [1, 5])
def test_in_whole_studies_each_figure_from_summaries_is_that_of_the_gathered_scores(folds):
    rng, seen = np.random.default_rng(folds), Counter()
    for seed in range(6):
        rule = ["default", "sensitivity"][seed % 2]
        clinics = [*random_clinics(rng)[:5], Clinic(10, 0.2)]
        study, evaluation, rows = study_of(clinics, folds, seed, operating_point=rule)
        found, left_out = evaluation.overall[KEY], evaluation.left_out(study, KEY)
        assert sorted(found.sites + left_out) == sorted(study.sites)
        if found.auc.value is None:
            assert found.auc.note in (Note.COARSE_BINS, Note.TOO_FEW_SITES, Note.MISSING_CLASS)
        elif found.mean_of_sites:
            aucs, sizes = zip(
                *((auc_within_folds(rows[site]), len(rows[site])) for site in found.sites), strict=True
            )
            assert found.auc.value == pytest.approx(np.average(aucs, weights=sizes))
            assert all(KEY not in evaluation.sites[site].models[KEY].covariance for site in left_out)
        else:
            bins = evaluation.bins if folds == 1 else evaluation.fold_bins
            assert left_out == [site for site in study.sites if not bins.get(site)]
            exact = auc_within_folds(pd.concat(rows[site] for site in found.sites))
            assert abs(found.auc.value - exact) <= 0.02 and covers(found.auc, exact)
        seen.update(given=found.auc.value is not None, left_out=len(left_out))

        for site, tested in rows.items():
            figures = evaluation.sites[site].models[KEY]
            points = [evaluation.operating_point("fedavg", "global", k, site) for k in range(folds)]
            assert all(0 < p.threshold < 1 and (p.threshold == 0.5 or not p.problem) for p in points)
            called = tested["p_1"] >= tested["fold"].map(dict(enumerate(p.threshold for p in points)))
            assert figures.confusion in (
                None,
                np.bincount(2 * tested["target"] + called, minlength=4).tolist(),
            )
            for k, fold in enumerate(figures.folds):
                if (value := fold.metrics["auc"].value) is not None:
                    assert value == pytest.approx(auc_within_folds(tested[tested["fold"] == k]))
                    seen.update(folds=1)
    assert min(seen["given"], seen["left_out"], seen["folds"]) > 0


def test_a_stored_figure_that_may_be_wrong_is_withheld_on_reading_and_a_right_one_is_kept(tmp_path):
    def reread(evaluation):
        write_figures(tmp_path, StudyEvaluation(findings={UNNAMED: evaluation}))
        return read_evaluation(tmp_path).findings[UNNAMED]

    right = study_of([Clinic(200, skill=1)] * 3, folds=1)[1]
    assert reread(right) == right

    clinics = study_of([Clinic(50, 0.5, skill=1.9)] * 6, folds=1)[1]
    as_released = {"auc": Estimate(value=0.542, low=0.537, high=0.546), "error_bound": 0.458}
    wrong = clinics.model_copy(update={"overall": {KEY: clinics.overall[KEY].model_copy(update=as_released)}})
    assert reread(wrong).overall[KEY].auc == Estimate(note=Note.COARSE_BINS)


def test_cochrans_q_seldom_rejects_like_sites_and_is_flagged_where_it_does():
    rng = np.random.default_rng(0)
    assert (heterogeneity_trials([Clinic(100, eyes=2)] * 3, 600, rng) < 0.05).mean() <= 0.07
    flags = [heterogeneity(np.array([0.9, auc]), np.full(2, 1e-4)).unreliable for auc in (0.93, 0.99)]
    assert flags == [False, True]
