"""Seeded federations with normal scores, whose true figures have closed forms, and trials on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr
from sklearn.metrics import roc_auc_score

from ocufed.data.folds import split_patients
from ocufed.evaluation.bins import bin_scores
from ocufed.evaluation.delong import area
from ocufed.evaluation.operating_point import choose_operating_point, shared_operating_point
from ocufed.evaluation.overall import SitePart, heterogeneity, overall_auc, rank_among
from ocufed.evaluation.private import NoisedCounts, histogram, private_operating_point
from ocufed.evaluation.scores import Sample, SiteScores
from ocufed.study.schema import EvaluationSettings

SENSITIVE = EvaluationSettings(operating_point="sensitivity", target=0.9)


@dataclass(frozen=True)
class Clinic:
    """Log-odds are `scale` times a unit normal, whose mean is `shift`, and `skill` apart between classes."""

    patients: int
    prevalence: float = 0.4
    eyes: int = 1
    skill: float = 1.8
    shift: float = 0.0
    scale: float = 2.0

    @property
    def positives(self):
        return round(self.prevalence * self.patients)

    def draw(self, rng):
        patient = np.repeat(np.arange(self.patients), self.eyes)
        truth = patient < self.positives
        noise = 0.8 * rng.normal(size=self.patients)[patient] + 0.6 * rng.normal(size=len(patient))
        return truth, expit(self.scale * (self.skill * (truth - 0.5) + self.shift + noise)), patient

    def rates(self, threshold):
        """The true sensitivity and specificity."""
        cut = logit(threshold) / self.scale - self.shift
        return ndtr(self.skill / 2 - cut), ndtr(cut + self.skill / 2)


def true_auc(clinics):
    """With images as the unit. The clinics share their skill and scale."""
    positives = np.array([c.positives * c.eyes for c in clinics])
    negatives = np.array([(c.patients - c.positives) * c.eyes for c in clinics])
    shifts = np.array([c.shift for c in clinics])
    ordered = ndtr((clinics[0].skill + shifts[:, None] - shifts) / np.sqrt(2))
    return positives @ ordered @ negatives / (positives.sum() * negatives.sum())


def random_clinics(rng):
    """2 to 20 sites of 10 to 500 patients: even or lopsided, shifted or not, some lacking a class."""
    sites, size = int(np.exp(rng.uniform(np.log(2), np.log(21)))), np.exp(rng.uniform(*np.log([10, 500])))
    skill, scale = rng.choice([0, 1, 1.8, 2.5, 4, 8]), rng.choice([0.05, 0.5, 2, 2, 6])
    lopsided, spread, prevalence = rng.choice([0, 1]), rng.choice([0, 0.5, 2]), rng.choice([0.15, 0.3, 0.5])
    return [
        Clinic(
            int(np.clip(size * np.exp(lopsided * rng.normal()), 10, 500)),
            rng.choice([prevalence, 0, 1], p=[0.9, 0.07, 0.03]) if k else prevalence,
            int(rng.integers(1, 3)),
            skill,
            spread * rng.normal(),
            scale,
        )
        for k in range(sites)
    ]


def split_scores(drawn, folds, seed=0):
    """A site's scores of the model `fedavg/global`, split as a study splits them."""
    truth, score, patient = drawn
    cases = pd.DataFrame({"patient": patient.astype(str), "target": truth.astype(int)})
    classes = {who: frozenset([k]) for who, k in zip(cases["patient"], cases["target"], strict=True)}
    rows = pd.DataFrame(
        {"p_0": 1 - score, "p_1": score, "case": cases.index, "arm": "fedavg", "model": "global"}
    )
    frames = [
        rows.assign(fold=fold, split=cases["patient"].map(split_patients(classes, folds, fold, seed)))
        for fold in range(folds)
    ]
    return SiteScores(cases, pd.concat(frames, ignore_index=True))


def covers(estimate, value):
    return estimate.low - 1e-9 <= value <= estimate.high + 1e-9


def overall_trial(clinics, rng):
    """The AUC over all sites where every patient is tested, and that of the gathered scores."""
    drawn = [clinic.draw(rng) for clinic in clinics]
    bins, parts = [bin_scores(*each, 5, cut=0) for each in drawn], {}
    for k, (truth, score, patient) in enumerate(drawn):
        both = np.column_stack([1 - score, score])
        sample = Sample(patient, 0 * patient, patient, truth.astype(int), both, 0 * score + 0.5, (1,))
        finest = bins[k].split(0.5, int((score[~truth] < 0.5).sum()), int((score[truth] < 0.5).sum()))
        ranking = rank_among(sample, bins[k], bins[:k] + bins[k + 1 :], 5)
        parts[str(k)] = SitePart(bins[k], sample.area and sample.area.value, ranking, finest)
    gathered = roc_auc_score(*(np.concatenate([each[i] for each in drawn]) for i in (0, 1)))
    return overall_auc(parts), gathered


def overall_trials(trials, rng):
    rows = []
    for _ in range(trials):
        clinics = random_clinics(rng)
        found, gathered = overall_trial(clinics, rng)
        row = {"smallest": min(c.patients for c in clinics), "given": found.auc.value is not None}
        if row["given"]:
            row |= {
                "error": abs(found.auc.value - gathered),
                "bound": found.error_bound,
                "holds_gathered": covers(found.auc, gathered),
                "holds_truth": float(covers(found.auc, true_auc(clinics))),
            }
        rows.append(row)
    return pd.DataFrame(rows)


def heterogeneity_trials(clinics, trials, rng):
    """The p of each trial in which there is one."""
    found = []
    for _ in range(trials):
        areas = [area(*clinic.draw(rng)) for clinic in clinics]
        found.append(heterogeneity(np.array([a.value for a in areas]), np.array([a.variance for a in areas])))
    return np.array([each.p for each in found if each])


def threshold_trials(clinics, trials, rng):
    """The first clinic's true rates at each threshold that was chosen. The clinics are validation sets."""
    points = []
    for _ in range(trials):
        drawn = [clinic.draw(rng) for clinic in clinics]
        own = [choose_operating_point([bin_scores(*each, 1, None)], SENSITIVE) for each in drawn]
        points.append(
            shared_operating_point(
                [(bin_scores(*d, 5), p) for d, p in zip(drawn, own, strict=True)], SENSITIVE
            )
        )
    return _rates(clinics[0], points)


def noised(clinic, sigma, rng, threshold=None):
    exact = histogram(*clinic.draw(rng), threshold)
    return exact + sigma * rng.normal(size=len(exact))


def private_threshold_trials(clinics, sigma, trials, rng):
    sigmas = [sigma] * len(clinics)
    return _rates(
        clinics[0],
        [
            private_operating_point([noised(c, sigma, rng) for c in clinics], sigmas, SENSITIVE)
            for _ in range(trials)
        ],
    )


def _rates(clinic, points):
    return np.array([clinic.rates(point.threshold) for point in points if not point.problem]).reshape(-1, 2)


def private_trials(clinics, sigma, trials, rng, threshold=0.5):
    """By metric: the share given, and of those the coverage and mean width."""
    rates = np.array([c.rates(threshold) for c in clinics])
    truth = {
        "auc": true_auc(clinics),
        "sensitivity": np.average(rates[:, 0], weights=[c.positives for c in clinics]),
        "specificity": np.average(rates[:, 1], weights=[c.patients - c.positives for c in clinics]),
    }
    rows = []
    for _ in range(trials):
        counts = NoisedCounts.of([noised(c, sigma, rng, threshold) for c in clinics], [sigma] * len(clinics))
        for name, found in counts.figures().items():
            given = found.value is not None
            held = (covers(found, truth[name]), found.high - found.low) if given else (np.nan, np.nan)
            rows.append((name, given, *map(float, held)))
    return pd.DataFrame(rows, columns=["metric", "given", "coverage", "width"]).groupby("metric").mean()
