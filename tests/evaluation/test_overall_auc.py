"""The AUC over all sites, against the AUC of the gathered scores."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import make_study, run_exchanges, scores_from
from ocufed.evaluation.delong import area

KEY = "fedavg/global"


def overall(sites):
    """`sites` holds (truth, score, patient) for each."""
    names = [f"site{i}" for i in range(len(sites))]
    study = make_study(sites=names, external=[], arms={"fedavg": {"strategy": "fedavg"}})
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
    rng = np.random.default_rng(1)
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
        assert abs(found.auc.value - gathered_auc(sites)) <= found.error_bound + 1e-12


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
    assert overall(sites[:2]) is None
