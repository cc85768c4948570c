"""Compare a simulated run's AUCs over all sites with those of the gathered scores.

Usage: python tests/evaluation/compare_gathered.py RUN
"""

import sys
from pathlib import Path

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
            exact = roc_auc_score(rows["target"].isin(run.classes.positive), score)
            error = abs(overall.auc.value - exact)
            yield model.key, overall.auc.value, exact, error, overall.error_bound


if __name__ == "__main__":
    table = pd.DataFrame(
        compare(Path(sys.argv[1])), columns=["model", "reported", "gathered", "error", "bound"]
    )
    print(table.round(5).to_string(index=False))
    print(f"Largest error {table['error'].max():.5f}, largest bound {table['bound'].max():.4f}")
    sys.exit(int((table["error"] > table["bound"] + 1e-12).any()))
