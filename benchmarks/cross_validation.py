"""Whether cross-validated intervals cover the truth, and whether a threshold's figures flatter it.

The models are logistic regressions, fitted in each fold on synthetic features.

Usage: PYTHONPATH=tests python benchmarks/cross_validation.py [auc] [paired] [overall] [thresholds]
"""

import sys

import numpy as np
import pandas as pd

from evaluation import trained_folds as trials
from evaluation.trained_folds import Design

DESIGNS = {
    "3 sites of 30": Design(3, 30),
    "3 of 100, two eyes": Design(3, 100, eyes=2),
    "3 of 100, unlike calibrations": Design(3, 100, miscalibration=2),
    "3 of 100, AUC 0.98": Design(3, 100, auc=0.98),
    "3 of 100, ten folds": Design(3, 100, folds=10),
    "3 of 300, 10% diseased": Design(3, 300, prevalence=0.1),
    "1 of 30": Design(1, 30),
    "1 of 100": Design(1, 100),
    "1 of 100, AUC 0.7": Design(1, 100, auc=0.7),
    "1 of 100, 50 features": Design(1, 100, features=50),
    "1 of 100, no signal": Design(1, 100, auc=0.5),
    "1 of 500, no signal": Design(1, 500, auc=0.5),
}


def _print(rows: dict) -> None:
    print(pd.DataFrame(rows).T.round(3).to_string(), flush=True)


def auc(rng: np.random.Generator) -> None:
    _print({name: trials.auc_trials(design, 1000, rng) for name, design in DESIGNS.items()})


def paired(rng: np.random.Generator) -> None:
    names = ["3 sites of 30", "3 of 100, two eyes", "1 of 100"]
    _print({name: {"coverage": trials.paired_trials(DESIGNS[name], 1000, rng)} for name in names})


def overall(rng: np.random.Generator) -> None:
    designs = {"3 of 150": Design(3, 150), "3 of 300, unlike": Design(3, 300, unlike=0.6, miscalibration=2)}
    _print({name: trials.overall_trials(design, 400, rng) for name, design in designs.items()})


def thresholds(rng: np.random.Generator) -> None:
    designs = {
        "3 of 100, two eyes": Design(3, 100, eyes=2),
        "1 of 100": Design(1, 100),
        "6 of 30": Design(6, 30),
    }
    cases = [
        (name, rule, "out_of_fold") for rule in ("sensitivity", "specificity", "youden") for name in designs
    ]
    cases += [("1 of 100", rule, "validation") for rule in ("sensitivity", "youden")]
    _print(
        {
            (name, rule + ("" if chosen_on == "out_of_fold" else ", no margin")): trials.threshold_trials(
                designs[name], rule, 400, rng, chosen_on
            )
            for name, rule, chosen_on in cases
        }
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (auc, paired, overall, thresholds)}
    for name in sys.argv[1:] or parts:
        parts[name](np.random.default_rng(0))
