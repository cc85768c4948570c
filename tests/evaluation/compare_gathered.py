"""Compare a simulated run's AUCs over all sites with those of the gathered scores.

Usage: python tests/evaluation/compare_gathered.py RUN
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from ocufed.report.run import open_run


def compare(folder):
    run = open_run(folder)
    for model in run.models:
        overall = run.evaluation.overall.get(model.key)
        if overall and overall.error_bound is not None:
            files = f"scores/{model.arm}/{model.name.replace(':', '-')}-fold-*.csv"
            rows = pd.concat(
                pd.read_csv(path)
                for site in overall.sites
                for path in (run.folder / "sites" / site).glob(files)
            ).query("split == 'test'")
            score = sum(rows[f"p_{k}"] for k in run.classes.positive)
            rows = rows.assign(ill=rows["target"].isin(run.classes.positive), score=score)
            # A given model is the same in every fold, and an earlier version pooled the folds.
            by_fold = run.evaluation.within_folds and model.arm in run.study.trained_arms
            folds = [fold for _, fold in rows.groupby(rows["fold"].to_numpy() * by_fold)]
            pairs = [fold["ill"].sum() * (~fold["ill"]).sum() for fold in folds]
            exact = np.average([roc_auc_score(fold["ill"], fold["score"]) for fold in folds], weights=pairs)
            error = abs(overall.auc.value - exact)
            yield model.key, overall.auc.value, exact, error, overall.error_bound


if __name__ == "__main__":
    table = pd.DataFrame(
        compare(Path(sys.argv[1])), columns=["model", "reported", "gathered", "error", "bound"]
    )
    print(table.round(5).to_string(index=False))
    print(f"Largest error {table['error'].max():.5f}, largest bound {table['bound'].max():.4f}")
    sys.exit(int((table["error"] > table["bound"] + 1e-12).any()))
