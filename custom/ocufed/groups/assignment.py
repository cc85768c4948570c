"""What each of a site's patients does in a study, and the counts and sums that would follow from it."""

from functools import cached_property

import numpy as np
import pandas as pd

from ocufed.data.site import NO_CLASS, SiteData
from ocufed.groups.head_sums import HeadSums, has_sums, only_totals_leave
from ocufed.groups.history import History, SumName, digest
from ocufed.groups.register import Register, main_counts
from ocufed.groups.search import Bools, Ints, Sums
from ocufed.study.plan import FINAL
from ocufed.study.planner import folds_of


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
        labelled = data.rows[data.rows["target"] != NO_CLASS]
        patient, ids = pd.factorize(labelled["patient"])
        self.ids: list[str] = list(ids)
        self.patient: Ints = patient
        """Each photograph's patient, as a position in `ids`."""
        self.target: Ints = labelled["target"].to_numpy()
        self.outcome: Ints = data.classes.outcomes(self.target)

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
        return Register(self.patient, self.min_cell, self.earlier_counts)

    def head_sums(self) -> HeadSums | None:
        if not self.sends_sums:
            return None
        data, task, design, rows = self.data, task_of(self.data), design_of(self.data), {}
        for fold in folds_of(data.study):
            trains = ~self.held if fold == FINAL else self.splits[:, fold] == "train"
            for target in range(len(data.classes.names)):
                name = SumName(task if fold == FINAL else design, fold, target)
                rows[name] = trains[self.patient] & (self.target == target)
        return HeadSums(rows, task, self.history, self.min_cell, only_totals_leave(data.study))

    def small_group(self) -> Bools | None:
        """Return the photographs of a small group that the study's indispensable sums would describe."""
        if (group := self.small_count()) is not None:
            return group
        sums = self.head_sums()
        return sums.small_group() if sums else None

    def small_count(self) -> Bools | None:
        """Return the photographs of a small group that follows from the main counts and earlier ones."""
        # An external site's cohort is its test set.
        everyone, tested = ~self.held & ~(self.aside & self.data.external), self.testable & ~self.seen
        photographs, register = Sums.over(self.patient), self.register()
        for counts in main_counts(everyone[self.patient], tested[self.patient], self.outcome):
            more = photographs.including(np.array([each.members for each in counts]))
            # Holding patients back does not help a small test set or class. Its counts are withheld.
            if more.small_group(self.min_cell) is None:
                if (group := register.refusal(*counts)) is not None:
                    return group
                photographs = more
        return None

    def patients_in(self, group: Bools) -> Ints:
        """Return those of today's patients who have a photograph in a group, which may have earlier ones."""
        return np.unique(self.patient[group[: len(self.patient)]])
