"""How well the figures that come from summaries hold, on synthetic scores.

Usage: PYTHONPATH=tests python benchmarks/intervals.py [overall] [heterogeneity] [thresholds] [private]
"""

import sys

import numpy as np
import pandas as pd

from evaluation import random_federations as trials
from evaluation.random_federations import Clinic


def overall(rng: np.random.Generator) -> None:
    found = trials.overall_trials(1000, rng)
    smallest = pd.cut(found["smallest"], [9, 19, 49, 99, 500])
    print(found.groupby(smallest, observed=True)["given"].agg(["size", "mean"]).round(3))
    given = found[found["given"]]
    beyond = given[given["bound"] > 0.02]
    print(f"Given {len(given)} of {len(found)}; largest error {given['error'].max():.4f}")
    print(f"{len(beyond)} with a bound over 0.02: largest error {beyond['error'].max():.4f}")
    print(given[["holds_gathered", "holds_truth"]].astype(float).mean().round(3))


def heterogeneity(rng: np.random.Generator) -> None:
    small = [(3, 100, 1.8), (3, 20, 1.2), (12, 30, 1.2), (20, 15, 0.5)]
    for sites, patients, skill in [
        *small,
        (4, 60, 1.8),
        (6, 60, 2.2),
        (6, 200, 2.2),
        (6, 200, 2.6),
        (6, 200, 3.2),
    ]:
        p = trials.heterogeneity_trials([Clinic(patients, skill=skill, eyes=2)] * sites, 1000, rng)
        print(f"{sites} sites of {patients}, skill {skill}: Q rejects {(p < 0.05).mean():.1%} of {len(p)}")


def _print_rates(title: str, rates: np.ndarray, of: int) -> None:
    spread = np.round(np.quantile(rates, [0.05, 0.5, 0.95], axis=0).T, 2).tolist() if len(rates) else []
    print(f"{title}: chosen {len(rates) / of:.0%}; true sensitivity and specificity (5, 50, 95%) {spread}")


def thresholds(rng: np.random.Generator) -> None:
    for sites, patients in [(1, 6), (3, 6), (3, 10), (12, 6), (3, 50)]:
        rates = trials.threshold_trials([Clinic(patients)] * sites, 500, rng)
        _print_rates(f"{sites} sites of {patients} validation patients", rates, 500)


def private(rng: np.random.Generator) -> None:
    cases = {
        "60 patients": [Clinic(60)],
        "60, AUC 0.998": [Clinic(60, skill=4, eyes=2)],
        "60, chance": [Clinic(60, skill=0)],
        "130": [Clinic(130)],
        "130, shifted": [Clinic(130, shift=-2, eyes=2)],
        "3 of 110, shifted": [Clinic(110, shift=shift) for shift in (-1, 0, 1)],
        "12 of 10": [Clinic(10)] * 12,
        "1,200, AUC 0.96": [Clinic(1200, skill=2.5)],
        "1,200, AUC 0.998": [Clinic(1200, skill=4)],
        "1,200, chance": [Clinic(1200, skill=0)],
        "1,200, narrow and shifted": [Clinic(1200, skill=2.5, scale=0.2, shift=-8)],
    }
    for sigma in (1.5, 3):
        found = {name: trials.private_trials(clinics, sigma, 1000, rng) for name, clinics in cases.items()}
        print(f"sigma {sigma}\n{pd.concat(found).unstack().round(3).to_string()}")
        for patients in (50, 200):
            rates = trials.private_threshold_trials([Clinic(patients)] * 3, sigma, 500, rng)
            _print_rates(f"3 sites of {patients} validation patients", rates, 500)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overall, heterogeneity, thresholds, private)}
    for name in sys.argv[1:] or parts:
        parts[name](np.random.default_rng(0))
