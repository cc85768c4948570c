"""Comparing a grader's or a vendor's column with the labels and with each model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ocufed.data.compared import Reading
from ocufed.evaluation.estimates import Bools, Estimate, Floats, Ints, Note
from ocufed.evaluation.messages import ComparedFigures, Difference, Figures, Pairing, Size
from ocufed.evaluation.metrics import METRICS, kappa
from ocufed.evaluation.scores import Sample

RELIABLE_DISAGREEMENTS = 10


@dataclass(frozen=True)
class _Column(Sample):
    """A model's sample, with the column's answers in place of the model's."""

    cells: pd.DataFrame

    @cached_property
    def score(self) -> Floats:
        return self.cells["score"].to_numpy()

    @cached_property
    def called(self) -> Bools:
        return self.cells["called"].to_numpy()

    @cached_property
    def predicted(self) -> Ints:
        return self.cells["predicted"].to_numpy()


def compare_column(
    reading: Reading, index: pd.Index, samples: Mapping[str, Sample], size: Size, hides_positives: bool
) -> ComparedFigures:
    """Return the column's figures against the labels, and its differences from each model.

    `samples` holds each model's predictions for the images that have a value in the column. `index` maps a
    case's position to its row in the reading's table.
    """
    layout = next(iter(samples.values()))
    cells = reading.table.loc[index[layout.case]]
    # The column is the same in every fold, so all its values may be compared with each other.
    same = {each.name: getattr(layout, each.name) for each in fields(layout)}
    column = replace(_Column(**same, cells=cells), one_model=True)
    names = ["auc"] if layout.positive else []
    if "called" in cells:
        names += ["sensitivity", "specificity"]
    if "predicted" in cells:
        names.append("accuracy")
    paired = [name for name in names if name != "accuracy"] or names
    hidden = Estimate(note=Note.SMALL_CLASS)

    def measure(sample: Sample, wanted: list[str]) -> dict[str, Estimate]:
        return {
            name: hidden if hides_positives and METRICS[name].by_outcome else METRICS[name].compute(sample)
            for name in wanted
        }

    def agreement(classes: Ints, calls: Bools) -> Estimate:
        if hides_positives:
            return hidden
        if "predicted" in cells:
            return kappa(column.predicted, classes, column.patient, ordered=bool(column.positive))
        if "called" in cells:
            return kappa(column.called.astype(int), calls.astype(int), column.patient)
        return Estimate(note=Note.NO_THRESHOLD)

    own = measure(column, [*names, "precision", "npv"] if "called" in cells else names)
    own["kappa"] = agreement(column.target, column.truth)
    models = {
        key: Pairing(
            metrics=measure(sample, paired),
            differences={
                name: Difference(note=own[name].note)
                if own[name].value is None
                else paired_difference(name, sample, column)
                for name in paired
            },
            kappa=agreement(sample.predicted, sample.called),
        )
        for key, sample in samples.items()
    }
    return ComparedFigures(
        kind=reading.kind, threshold=reading.threshold, figures=Figures(size=size, metrics=own), models=models
    )


def paired_difference(metric: str, model: Sample, column: Sample) -> Difference:
    """Return a metric of `model` minus that of a column or another model, with the variance of that."""
    if metric == "accuracy":
        return mcnemar(model.predicted == model.target, column.predicted == model.target, model.patient)
    if metric != "auc":
        among = model.truth == (metric == "sensitivity")
        right = [(each.called == each.truth)[among] for each in (model, column)]
        return mcnemar(right[0], right[1], model.patient[among])
    if not (model.area and column.area):
        return Difference(note=Note.MISSING_CLASS)
    influence = model.area.influence - column.area.influence
    return Difference(
        value=model.area.value - column.area.value,
        variance=float(influence @ influence),
        note=model.area.estimate().note or column.area.estimate().note,
    )


def mcnemar(first: Bools, second: Bools, patient: Ints) -> Difference:
    """Return the first's share of right answers minus the second's, with its variance.

    The variance is that under the null hypothesis, summed by patient (Obuchowski 1998). With one image for
    each patient, z squared is McNemar's statistic.
    """
    gains = np.bincount(patient, first.astype(int) - second) / len(first)
    few = np.count_nonzero(gains) < RELIABLE_DISAGREEMENTS
    return Difference(
        value=float(gains.sum()), variance=float(gains @ gains), note=Note.FEW_DISAGREE if few else None
    )
