"""The patients whom a new model decides on otherwise than the old one. The list stays at the site."""

import numpy as np
import pandas as pd

from ocufed.evaluation.scores import Sample
from ocufed.study.classes import Classes


def changed_decisions(old: Sample, new: Sample, cases: pd.DataFrame, classes: Classes) -> pd.DataFrame:
    """Return a row for each test patient whose decision changes, with the newly missed first.

    Where the task has no score of disease, the rows are photographs, and the decisions are classes.
    """
    table = cases.iloc[old.case][["patient", "source"]].reset_index(drop=True)
    if classes.positive:
        table = table.assign(ill=old.truth, old_score=old.score, new_score=new.score)
        table = _by_patient(table.assign(was=old.called, now=new.called))
        words = np.array(["no referral", "refer"])
        truth, was, now = (words[table.pop(column).astype(int)] for column in ("ill", "was", "now"))
    else:
        truth, was, now = (
            np.array(classes.names)[each] for each in (old.target, old.predicted, new.predicted)
        )
    outcome = np.select([now == truth, was == truth], ["now right", "now wrong"], "still wrong")
    table = table.assign(by_label=truth, old_decision=was, new_decision=now, outcome=outcome)[was != now]
    return table.sort_values(
        ["outcome", "by_label", "patient"], ascending=[False, False, True], kind="stable"
    )


def _by_patient(photographs: pd.DataFrame) -> pd.DataFrame:
    """Return each patient's highest values, with the photograph for which a model refers them."""
    referring = photographs["old_score"] * photographs["was"] + photographs["new_score"] * photographs["now"]
    patients = photographs.iloc[np.argsort(-referring.to_numpy(), kind="stable")].groupby("patient")
    highest = dict.fromkeys(photographs.columns.drop(["patient", "source"]), "max")
    return patients.agg({"source": "first"} | highest).reset_index()
