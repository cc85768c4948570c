"""The scores of single images, in a run's folder at a site. They name patients, and never leave it."""

from pathlib import Path

import pandas as pd

from ocufed.study.classes import head_rows, head_sizes
from ocufed.study.plan import FINAL
from ocufed.study.schema import Task
from site_data_prep.tables import read_csv, write_csv

SCORES = "scores"
CHANGED_DECISIONS = "changed-decisions.csv"


class ScoreFiles:
    """A table for each model and fold, with each image's probabilities as `p_0`, `p_1`, ...

    Several findings' classes lie side by side, and each has its own column of targets.
    """

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / SCORES

    def write(self, arm: str, model: str, fold: int, table: pd.DataFrame) -> None:
        path = self._path(arm, model, fold)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_csv(path, table)

    def write_changed_decisions(self, table: pd.DataFrame) -> None:
        write_csv(self._folder.with_name(CHANGED_DECISIONS), table)

    def read(self, arm: str, model: str, fold: int) -> pd.DataFrame:
        return _read(self._path(arm, model, fold))

    def read_all(self) -> pd.DataFrame:
        """Return all the tables as one. An external site has none if every model stayed at its own site."""
        tables = [_read(path) for path in sorted(self._folder.glob("*/*.csv"))]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def _path(self, arm: str, model: str, fold: int) -> Path:
        ending = "final" if fold == FINAL else f"fold-{fold}"
        return self._folder / arm / f"{model.replace(':', '-')}-{ending}.csv"


def probability_columns(classes: int) -> list[str]:
    return [f"p_{target}" for target in range(classes)]


def probabilities_in(table: pd.DataFrame, task: Task, finding: str) -> pd.DataFrame:
    """Return one finding's probabilities from a table of scores, as `p_0`, `p_1`, ..."""
    own = probability_columns(sum(head_sizes(task)))[head_rows(task)[finding]]
    return table[own].set_axis(probability_columns(len(own)), axis=1)


def _read(path: Path) -> pd.DataFrame:
    table = read_csv(path)
    whole = ["fold", "case", *(name for name in table if name.startswith("target"))]
    return table.astype(dict.fromkeys(whole, int) | {name: float for name in table if name.startswith("p_")})
