"""What each of a site's patients does in a study, and the counts and sums that would follow from it."""

from functools import cached_property

import numpy as np
import pandas as pd

from ocufed.data.site import SiteData
from ocufed.data.targets import NO_CLASS, class_members, targets_of
from ocufed.groups.head_sums import HeadSums, has_sums, only_totals_leave
from ocufed.groups.history import History, SumName, digest
from ocufed.groups.overlap import Overlap
from ocufed.groups.register import Register, main_counts
from ocufed.groups.search import QUICK, Bools, Ints, Sums
from ocufed.study.classes import head_sizes
from ocufed.study.plan import FINAL
from ocufed.study.planner import folds_of

_STEPS_AMONG_FINDINGS = 60
"""Several findings have hundreds of counts. A search that is cut short only withholds one of them."""


def task_of(data: SiteData) -> str:
    """Return a digest of all that decides the classes."""
    return digest(data.study.task.model_dump_json(), data.external)


def design_of(data: SiteData) -> str:
    """Return a digest of all that decides the classes and the splits."""
    study = data.study
    return digest(task_of(data), study.seed, study.evaluation.folds, study.evaluation.split)


class Assignment:
    """It covers the labelled patients, and begins as the study's own draw."""

    def __init__(self, data: SiteData, history: History, min_cell: int) -> None:
        self.data, self.history, self.min_cell = data, history, min_cell
        self.earlier_counts = history.counts()
        labelled = data.rows[data.is_labelled]
        patient, ids = pd.factorize(labelled["patient"])
        self.ids: list[str] = list(ids)
        self.patient: Ints = patient
        """Each photograph's patient, as a position in `ids`."""
        targets, sizes = targets_of(labelled), head_sizes(data.study.task)
        self.classes: Bools = class_members(targets, sizes).T
        """(classes, photographs), with every finding's classes."""
        self.outcomes: list[Ints] = [
            np.where(target == NO_CLASS, NO_CLASS, each.classes.outcomes(target))
            for each, target in zip(data.by_finding.values(), targets.T, strict=True)
            if each.has_any
        ]
        """Each photograph's outcome, for each finding that the site has labels of."""
        self.overlap = Overlap(targets, sizes) if len(sizes) > 1 else None

        folds, whole = range(data.study.evaluation.folds), data.setting_aside(())
        drawn = [whole.split_of_patient(fold) for fold in folds]
        self.splits = np.array([[each[id_] for each in drawn] for id_ in ids], object).reshape(-1, len(folds))
        """(patients, folds)."""
        self.held: Bools = np.zeros(len(ids), dtype=bool)
        self.seen: Bools = np.zeros(len(ids), dtype=bool)
        """Whether each patient may not be tested."""

    @property
    def testable(self) -> Bools:
        """Whether each patient's splits have them tested in some fold."""
        return ~self.held & (self.splits == "test").any(axis=1)

    @property
    def aside(self) -> Bools:
        """Whether each patient would be tested, and is set aside."""
        return self.testable & self.seen

    @cached_property
    def sends_sums(self) -> bool:
        return not self.data.external and has_sums(self.data.study)

    def register(self) -> Register:
        """Return a register over the labelled photographs that knows what earlier studies counted."""
        steps = _STEPS_AMONG_FINDINGS if len(self.outcomes) > 1 else QUICK
        return Register(self.patient, self.min_cell, self.earlier_counts, steps)

    def head_sums(self) -> HeadSums | None:
        if not self.sends_sums:
            return None
        data, task, design, rows = self.data, task_of(self.data), design_of(self.data), {}
        for fold in folds_of(data.study):
            trains = ~self.held if fold == FINAL else self.splits[:, fold] == "train"
            # With one finding, the sum over everyone is that of its classes.
            for target, members in enumerate([*self.classes, True] if self.overlap else self.classes):
                rows[SumName(task if fold == FINAL else design, fold, target)] = (
                    trains[self.patient] & members
                )
        return HeadSums(rows, task, self.history, self.min_cell, only_totals_leave(data.study), self.overlap)

    def small_group(self) -> Bools | None:
        """Return the photographs of a small group that the study's indispensable sums would describe."""
        for find in (self.small_count, self._few_without_a_label):
            if (group := find()) is not None:
                return group
        sums = self.head_sums()
        return sums.small_group() if sums else None

    def small_count(self) -> Bools | None:
        """Return the photographs of a small group that follows from the main counts and earlier ones."""
        # An external site's cohort is its test set.
        everyone, tested = ~self.held & ~(self.aside & self.data.external), self.testable & ~self.seen
        register = self.register()
        # The site's description counts the photographs that have a label of any finding.
        for outcome in [np.zeros_like(self.patient), *self.outcomes] if self.overlap else self.outcomes:
            photographs = Sums.over(self.patient)
            for counts in main_counts(everyone[self.patient], tested[self.patient], outcome):
                more = photographs.including(np.array([each.members for each in counts]))
                # Holding patients back does not help a small test set or class. Its counts are withheld.
                if more.small_group(self.min_cell) is None:
                    if (group := register.refusal(*counts)) is not None:
                        return group
                    photographs = more
        return None

    def _few_without_a_label(self) -> Bools | None:
        """Return the photographs of the patients who have no label at all of some finding, if they are few.

        Two findings' numbers of patients would differ by them, and one would lose its figures by patient.
        """
        for outcome in self.outcomes:
            lacking = ~self.held & (np.bincount(self.patient, outcome != NO_CLASS) == 0)
            if 0 < lacking.sum() < self.min_cell:
                return lacking[self.patient]
        return None

    def patients_in(self, group: Bools) -> Ints:
        """Return those of today's patients who have a photograph in a group, which may have earlier ones."""
        return np.unique(self.patient[group[: len(self.patient)]])
