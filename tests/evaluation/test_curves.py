"""Curves from score bins, against those of the gathered scores."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from evaluation.random_federations import Clinic, random_clinics
from ocufed.evaluation.bins import bin_scores, calibration_points, can_join, net_benefit, roc_points

THRESHOLDS = np.linspace(0.01, 0.8, 80)


def exact_benefit(truth, score, thresholds):
    called = score >= thresholds[:, None]
    return (called & truth).mean(axis=1) - (called & ~truth).mean(axis=1) * thresholds / (1 - thresholds)


def test_every_point_is_exact_and_the_lines_between_them_are_close():
    rng, errors = np.random.default_rng(0), []
    for clinic in (clinic for _ in range(25) for clinic in random_clinics(rng) if 0 < clinic.prevalence < 1):
        truth, score, patient = clinic.draw(rng)
        bins = bin_scores(truth, score, patient, 5, cut=0)
        edges = bins.edges[1:-1]
        false, true = roc_points(bins)
        assert false[1:-1] == pytest.approx((score[~truth] >= edges[:, None]).mean(axis=1))
        assert true[1:-1] == pytest.approx((score[truth] >= edges[:, None]).mean(axis=1))
        assert net_benefit(bins, edges) == pytest.approx(exact_benefit(truth, score, edges))

        # The calibration points are those of consecutive runs of whole bins.
        order, ends = np.argsort(score), (bins.below(True) + bins.below(False)).tolist()
        starts = {0}
        for point in zip(*calibration_points(bins), strict=True):
            runs = [(end, order[start:end]) for start in starts for end in ends if end > start]
            starts = {
                end
                for end, run in runs
                if max(abs(score[run].mean() - point[0]), abs(truth[run].mean() - point[1])) <= 1e-4
            }
        assert len(order) in starts

        if can_join(bins, roc_auc_score(truth, score)):
            errors.append(abs(net_benefit(bins, THRESHOLDS) - exact_benefit(truth, score, THRESHOLDS)).mean())
    assert len(errors) > 60 and np.quantile(errors, 0.95) <= 0.02 and max(errors) <= 0.05


def test_a_perfect_model_in_one_bin_is_not_drawn_as_chance():
    truth, score, patient = Clinic(6, 0.5, skill=12, scale=0.4).draw(np.random.default_rng(0))
    assert not can_join(bin_scores(truth, score, patient, 5, cut=0), 1.0)
