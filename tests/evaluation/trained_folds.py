"""Cross-validated studies on synthetic features, with really fitted models whose true figures are known.

Features are normal, so a linear model's scores are too, and its true AUC, sensitivity and specificity have
closed forms. The folds' models share training patients, as in a study, so their errors are not independent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri, owens_t

from evaluation.random_federations import covers
from ocufed.evaluation.at_site import own_operating_point, threshold_bins
from ocufed.evaluation.bins import bin_scores
from ocufed.evaluation.comparisons import paired_test
from ocufed.evaluation.delong import area
from ocufed.evaluation.estimates import share_over_sites
from ocufed.evaluation.metrics import METRICS
from ocufed.evaluation.operating_point import global_operating_point
from ocufed.evaluation.overall import SitePart, overall_auc, rank_among
from ocufed.evaluation.scores import Sample
from ocufed.study.schema import EvaluationSettings

MIN_CELL = 5
LIKENESS = 0.64
"""The correlation between the features of a patient's two eyes."""


@dataclass(frozen=True)
class Design:
    sites: int
    patients: int
    """At each site."""
    auc: float = 0.9
    """Of the best possible model, within a site."""
    eyes: int = 1
    folds: int = 5
    features: int = 10
    prevalence: float = 0.4
    unlike: float = 0.3
    """The standard deviation of a site's shift in every feature."""
    miscalibration: float = 0.0
    """The standard deviation of a shift in each model's log odds."""


class Trial:
    """One study: a model for each fold, and a final one. Arrays are (sites, images)."""

    def __init__(self, design, rng):
        self.design, self._rng = design, rng
        self.patient = np.repeat(np.arange(design.patients), design.eyes)
        self.truth = self.patient < round(design.prevalence * design.patients)
        self.fold = self.patient % design.folds
        self._gap = np.full(design.features, ndtri(design.auc) * np.sqrt(2 / design.features))
        self._shifts = design.unlike * rng.normal(size=(design.sites, design.features))
        shared = rng.normal(size=(design.sites, design.patients, design.features))[:, self.patient]
        noise = np.sqrt(LIKENESS) * shared + np.sqrt(1 - LIKENESS) * rng.normal(size=shared.shape)
        features = noise + self._shifts[:, None] + self.truth[:, None] * self._gap
        self._features = np.concatenate([features, np.ones((*features.shape[:2], 1))], axis=2)
        self.cross_validate(np.ones(len(self.fold), dtype=bool))

    def cross_validate(self, may_train):
        """Fit each fold's model on these images of the other folds, and score the fold."""
        self.models = np.array([self._fit(may_train & (self.fold != k)) for k in range(self.design.folds)])
        self.scores = expit(np.einsum("sif,if->si", self._features, self.models[self.fold]))

    def _fit(self, trains):
        """A penalised logistic regression, by Newton's method."""
        width = self.design.features
        x = self._features[:, trains].reshape(-1, width + 1)
        y, weights = np.tile(self.truth[trains], self.design.sites), np.zeros(width + 1)
        penalty = np.diag([width / 2] * width + [1e-6])
        for _ in range(5):
            p = expit(x @ weights)
            weights += np.linalg.solve(x.T * (p * (1 - p)) @ x + penalty, x.T @ (y - p) - penalty @ weights)
        weights[-1] += self.design.miscalibration * self._rng.normal()
        return weights

    @cached_property
    def final(self):
        return self._fit(np.ones(len(self.fold), dtype=bool))

    def sample(self, site, threshold=0.5):
        score, case = self.scores[site], np.arange(len(self.fold))
        both, target = np.column_stack([1 - score, score]), self.truth.astype(int)
        return Sample(case, self.fold, self.patient, target, both, np.full(len(case), threshold), (1,))

    def true_auc(self, across_sites=False):
        """The mean of the folds' models' AUCs, on new patients."""
        aucs = []
        for weights in self.models[:, :-1]:
            shifts = self._shifts @ weights * across_sites
            gaps = weights @ self._gap + shifts[:, None] - shifts
            aucs.append(ndtr(gaps / (np.sqrt(2) * np.linalg.norm(weights))).mean())
        return np.mean(aucs)

    def true_rates(self, threshold):
        """The final model's sensitivity and specificity on new patients, who have their highest score."""
        weights, bias = self.final[:-1], self.final[-1]

        def cleared(mean):
            z = (logit(threshold) - bias - (self._shifts + mean) @ weights) / np.linalg.norm(weights)
            other_eye = (
                2 * owens_t(z, np.sqrt((1 - LIKENESS) / (1 + LIKENESS))) if self.design.eyes == 2 else 0
            )
            return (ndtr(z) - other_eye).mean()

        return 1 - cleared(self._gap), cleared(0)


def auc_trials(design, trials, rng):
    """The first site's cross-validated AUC against the truth, beside that of the pooled scores."""
    rows = []
    for _ in range(trials):
        trial = Trial(design, rng)
        sample, truth = trial.sample(0), trial.true_auc()
        found, pooled = sample.area.estimate(), area(sample.truth, sample.score, sample.patient).estimate()
        rows.append(
            {
                "true": truth,
                "error": found.value - truth,
                "coverage": covers(found, truth),
                "pooled error": pooled.value - truth,
                "pooled coverage": covers(pooled, truth),
            }
        )
    return pd.DataFrame(rows).mean()


def paired_trials(design, trials, rng):
    """The share of paired intervals that hold the true difference between two recipes' folds' models."""
    held = []
    for _ in range(trials):
        trial = Trial(design, rng)
        first, truth = trial.sample(0).area, trial.true_auc()
        # The second recipe learns from half of the patients.
        trial.cross_validate(trial.patient % 2 == 0)
        second, truth = trial.sample(0).area, truth - trial.true_auc()
        influence = first.influence - second.influence
        if test := paired_test(first.value - second.value, influence @ influence, 1):
            held.append(test.interval[0] <= truth <= test.interval[1])
    return np.mean(held)


def overall_trials(design, trials, rng):
    """The AUC over all sites, from each fold's bins, against the truth."""
    rows = []
    for _ in range(trials):
        trial, folds = Trial(design, rng), []
        for k in range(design.folds):
            samples = [trial.sample(site).where(trial.fold == k) for site in range(design.sites)]
            bins = [bin_scores(s.truth, s.score, s.patient, MIN_CELL, cut=0) for s in samples]
            ranks = [
                rank_among(s, bins[i], bins[:i] + bins[i + 1 :], MIN_CELL) for i, s in enumerate(samples)
            ]
            folds.append(
                {str(i): SitePart(bins[i], s.area.value, ranks[i], bins[i]) for i, s in enumerate(samples)}
            )
        found, truth = overall_auc(*folds).auc, trial.true_auc(across_sites=True)
        given = found.value is not None
        rows.append(
            {"given": given}
            | ({"error": found.value - truth, "coverage": float(covers(found, truth))} if given else {})
        )
    return pd.DataFrame(rows).mean()


def threshold_trials(design, rule, trials, rng, chosen_on="out_of_fold"):
    """The quoted figures by patient, against the final model's true ones at the threshold that it ships with.

    With `chosen_on="validation"`, the threshold has no margin.
    """
    settings, rows = EvaluationSettings(operating_point=rule, target=0.9), []
    for _ in range(trials):
        trial = Trial(design, rng)
        patients = [trial.sample(site).by_patient for site in range(design.sites)]
        sent = [
            (threshold_bins(p, settings, MIN_CELL), own_operating_point(p, settings, chosen_on))
            for p in patients
        ]
        point = global_operating_point(sent, settings)
        row = {"chosen": not point.problem}
        for name, true in zip(("sensitivity", "specificity"), trial.true_rates(point.threshold), strict=True):
            each = [
                METRICS[f"patient_{name}"].compute(trial.sample(s, point.threshold))
                for s in range(design.sites)
            ]
            quoted = share_over_sites(each)
            if not point.problem:
                row |= {f"true {name}": true, f"{name} flattered by": quoted.value - true}
                row[f"{name} coverage"] = float(covers(quoted, true))
        rows.append(row)
    return pd.DataFrame(rows).mean()
