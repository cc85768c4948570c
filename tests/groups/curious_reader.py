"""A reader who takes all that left some sites as linear equations, and tries every few patients in turn.

The reader knows who belongs to each group that a message names. Each equation is checked against the number
that really left, so none can be left out or mistaken. Nothing here uses the product's search.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from ocufed.evaluation.columns import column_values


def isolated(rows, patients, min_cell):
    """Return under `min_cell` patients whom some combination of the rows covers alone, or None.

    `rows` are Series over the index of `patients`, which gives each term's patient.
    """
    matrix = np.array([pd.Series(row).astype(float).reindex(patients.index, fill_value=0) for row in rows])
    if not matrix.any():
        return None
    projection = np.pad(np.linalg.pinv(matrix, 1e-9) @ matrix, (0, 1))
    codes, names = pd.factorize(patients)
    terms = np.full((len(names), np.bincount(codes).max()), -1)
    terms[codes, pd.Series(codes).groupby(codes).cumcount()] = np.arange(len(codes))
    # The row space has a vector on these terms alone if the projection onto it leaves one unchanged.
    own = np.diag(projection)[terms].sum(axis=1)
    for size in range(1, min_cell):
        groups = np.array(list(combinations(range(len(names)), size)), dtype=int).reshape(-1, size)
        groups = groups[own[groups].sum(axis=1) > 0.999]
        at = terms[groups].reshape(len(groups), size * terms.shape[1])
        found = np.linalg.eigvalsh(projection[at[:, :, None], at[:, None, :]])[:, -1] > 1 - 1e-8
        if found.any():
            return list(names[groups[found.argmax()]])
    return None


class Reader:
    """Reads one study after another. Photographs are known by `source`, which is unique over all sites."""

    def __init__(self):
        self.patients = pd.Series(dtype=object)
        self.photograph_counts, self.patient_counts, self.feature_sums, self.results = {}, {}, [], []

    def small_group(self, min_cell):
        """Return what kind of equations isolates a few patients, and those patients; or None."""
        systems = [("features", self.feature_sums, self.patients)]
        for site, rows in self.photograph_counts.items():
            patients = self.patients[pd.concat(rows).index.unique()]
            by_patient = [row.groupby(patients[row.index]).sum() for row in rows] + self.patient_counts[site]
            systems.append(("photographs", rows, patients))
            systems.append(("patients", by_patient, pd.Series(patients.unique(), patients.unique())))
        systems += [("results", rows, self.patients[rows[0].index]) for rows in self.results if rows]
        for kind, rows, patients in systems:
            if found := isolated(rows, patients, min_cell):
                return kind, found
        return None

    def read_sums(self, training, masked):
        """`training` has each site's training rows by fold. The first gradient gives each class's sum."""
        for sites in [list(training)] if masked else [[site] for site in training]:
            for fold in training[sites[0]]:
                rows = pd.concat([training[site][fold] for site in sites]).set_index("source")
                self._meet(rows)
                self.feature_sums += [rows["target"] == k for k in rows["target"].unique()]

    def read_figures(self, site, figures, cases, tested, splits, positive):
        """`cases` are those that the site did not hold back, and `tested` has one model's predictions."""
        cases = cases.assign(outcome=cases["target"].isin(positive) * 1).set_index("source", drop=False)
        self._meet(cases)
        self._cases, self._site, everyone = cases, site, pd.Series(True, cases.index)
        self.photograph_counts.setdefault(site, [everyone & False])
        self.patient_counts.setdefault(site, [])
        if cohort := figures.cohort:
            self._count(everyone, cohort.size, cohort.by_outcome)
            for cell in cohort.classes:
                self._count(cases["target"].isin(cell.classes), cell.size, cell.by_outcome)
            self._cells(cohort.cells, everyone)
        for cells, split in zip(figures.splits, splits, strict=False):
            for cell in cells:
                self._count(split[cases.index].isin(cell.values), cell.size, cell.by_outcome)
        (model,) = figures.models.values()
        in_test = cases["source"].isin(tested["source"])
        self._figures(model.pooled, in_test)
        for k, fold in enumerate(model.folds):
            self._figures(fold, cases["source"].isin(tested["source"][tested["fold"] == k]))
        for row in model.class_confusion:
            self._count(in_test & cases["target"].isin(row.classes))
        groups = self._cells(figures.subgroups, in_test)
        self._results(model, groups, tested.set_index("source")["called"].reindex(cases.index) == 1, in_test)

    def _meet(self, rows):
        self.patients = (
            self.patients.combine_first(rows["patient"]) if len(self.patients) else rows["patient"]
        )

    def _count(self, members, size=None, by_outcome=None):
        self.photograph_counts[self._site].append(members)
        assert size is None or size.images == members.sum()
        if size and size.patients is not None:
            assert size.patients == self._count_patients(members)
        for k, part in enumerate(by_outcome or []):
            self._count(members & (self._cases["outcome"] == k), part)

    def _count_patients(self, members):
        row = members.groupby(self._cases["patient"]).any()
        self.patient_counts[self._site].append(row)
        return row.sum()

    def _cells(self, cells, among):
        groups = []
        for cell in cells:
            values = column_values(self._cases, cell.column)
            named = [value for other in cells if other.column == cell.column for value in other.values]
            members = values.isin(cell.values) | (cell.unnamed & ~values.isin(named))
            members &= among & (self._cases["target"].isin(cell.classes) if cell.classes else True)
            self._count(members, cell.size, cell.by_outcome)
            groups.append(members)
        return groups

    def _figures(self, figures, members):
        if figures.size is None:
            assert all(each.value is None for each in figures.metrics.values())
            return
        self._count(members, figures.size)
        ill = self._cases["outcome"] == 1
        if any(figures.metrics[name].value is not None for name in ("auc", "sensitivity", "specificity")):
            self._count(members & ill)
        if figures.metrics["patient_accuracy"].value is not None:
            self._count_patients(members)
            self._count_patients(members & ill)
        for k, of_class in enumerate(figures.classes):
            if of_class.accuracy.value is not None:
                self._count(members & (self._cases["target"] == k))

    def _results(self, model, groups, called, in_test):
        """The whole test set's right and wrong answers count only where subgroups divide them."""
        ill, rows = self._cases["outcome"] == 1, []
        shares = {"sensitivity": ill, "specificity": ~ill} | (
            {} if model.class_confusion else {"accuracy": True}
        )
        for name, among in shares.items():
            for members, figures in zip(groups, model.subgroups, strict=True):
                if (value := figures.metrics[name].value) is not None:
                    assert np.isclose(value, (called == ill)[members & among].mean())
                    rows += [
                        g & among & ((called == ill) == right) for g in (members, in_test) for right in (0, 1)
                    ]
        self.results.append(rows)
