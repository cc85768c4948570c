"""Which groups of a site's photographs may be counted or scored. The data alone decide, never a request.

There is one rule. The groups are offered to a register in a fixed order, the most useful first, and each is
admitted unless a few patients would then follow from it and those before it. What is refused is withheld, or
merged with the rest of its table. Tables count photographs alone.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ocufed.evaluation.columns import (
    SEVERITY,
    cohort_columns,
    column_name,
    column_values,
    subgroup_columns,
    value_order,
)
from ocufed.evaluation.estimates import Bools, Note, count_patients
from ocufed.evaluation.messages import MOST_CELLS, Cell, Cohort, Size
from ocufed.evaluation.scores import Sample, SiteScores
from ocufed.groups.register import Admitting, Count, Register, main_counts
from ocufed.study.classes import classes_of
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for

_DIVISIONS = ((("train",), ("validation",), ("test",)), (("train", "validation"), ("test",)))
_STEPS_FOR_MISTAKES = 50
"""A study can have dozens of models, each with dozens of shares, so the search for each is short."""
_MOST_LEFT_OUT = 8
"""Of a compared column's patients, as a multiple of the minimum cell size."""


@dataclass(eq=False)
class Group:
    """Photographs that may be counted, such as a fold or an age band, and what else may be told of them."""

    members: Bools
    """Whether each of the site's cases is in the group."""
    by_outcome: bool = False
    """Whether its positives and negatives may be counted apart, as an AUC or a sensitivity does."""
    column: str = ""
    values: tuple[str, ...] = ()
    """The column's values in this group, as far as they are common enough to be named."""
    unnamed: bool = False
    """Whether the group also holds values too rare to name."""
    classes: tuple[int, ...] = ()
    """The classes of the group's photographs, if the column decides the class, as a grade does."""
    counts_patients: bool = False
    not_by_patient: Note | None = Note.SMALL_CLASS
    """Why its figures by patient are withheld, or None if they may leave."""
    by_class: list["Group"] = field(default_factory=list)
    """Its classes, with small ones merged."""


@dataclass(frozen=True)
class Detail:
    """The groups that may be told of beside the cohort and the test set. None stands for a withheld one."""

    folds: list[Group | None]
    cells: list[Group]
    """The rows of the cohort table."""
    subgroups: list[Group]
    compared: list[Group | None]
    splits: list[list[Group]]
    """Each fold's splits, or an empty list."""


class Disclosure:
    def __init__(self, study: Study, scores: SiteScores, register: Admitting) -> None:
        """Decide on the cohort and the test set. `detail` decides on all the rest."""
        self._study, self._scores, self._register = study, scores, register
        self._classes = classes_of(study.task)
        self._patient, self.min_cell = scores.patient, register.min_cell
        self._outcome = self._classes.outcomes(scores.target)
        self._everyone = ~scores.cases["patient"].isin(scores.held_back).to_numpy()
        self._folds = [scores.tested_in(fold) for fold in range(study.evaluation.folds)]
        tested = np.any(self._folds, axis=0)
        shows_cohort, shows_test, test_by_outcome, cohort_by_outcome = (
            register.admit(*counts) for counts in main_counts(self._everyone, tested, self._outcome)
        )
        self._mistakes: Register | None = None
        self._fold_groups: list[Group | None] = []
        self.cohort = Group(self._everyone, cohort_by_outcome) if shows_cohort else None
        self.test_set = Group(tested, test_by_outcome) if shows_test and tested.any() else None

    def decide_on_patients(self) -> None:
        """Decide whether the test set's and the cohort's patients and classes may be counted."""
        for whole in filter(None, [self.test_set, self.cohort]):
            if not whole.by_class:
                self._add_patients_and_classes(whole)

    def decide_on_folds(self) -> list[Group | None]:
        """Return each fold's test set, or None where it is withheld. The wholes' patients come first."""
        if not self._fold_groups:
            self.decide_on_patients()
            self._fold_groups = [self._part_of_test_set(members) for members in self._folds]
        return self._fold_groups

    def detail(self, allowed: Collection[str]) -> Detail:
        """Decide on every other group, given the columns that the site's policy allows."""
        folds = self.decide_on_folds()
        cells = self._tables(self.cohort, _permitted(cohort_columns(self._study), allowed))
        subgroups = self._tables(self.test_set, _permitted(subgroup_columns(self._study), allowed))
        compared = [self._compared(each.table.index) if each else None for each in self._scores.readings]
        for part in filter(None, [*compared, *folds]):
            self._add_patients_and_classes(part)
        columns = [cell.column for cell in subgroups]
        subgroups = [cell for cell in subgroups if columns.count(cell.column) > 1]
        return Detail(folds, cells, subgroups, compared, self._splits())

    def subgroup_metrics(self, sample: Sample, subgroups: Sequence[Group]) -> Iterator[set[str]]:
        """Yield, for each subgroup, which of one model's figures may leave. Models are asked for in turn.

        Mistakes are groups too. Sensitivity by sex and age would describe one missed patient, and two
        models' accuracies the one patient on whom they disagree.
        """
        self._mistakes = self._mistakes or Register(sample.patient, self.min_cell, steps=_STEPS_FOR_MISTAKES)
        shared, alone = self._mistakes, Register(sample.patient, self.min_cell)
        right, shares = sample.predicted == sample.target, {}
        if sample.positive and self.test_set and self.test_set.by_outcome:
            shares["sensitivity"] = sample.truth, sample.called
            shares["specificity"] = ~sample.truth, ~sample.called
        shares["accuracy"] = np.ones_like(right), right

        def admit(register: Register, name: str, inside: Bools | bool = True) -> bool:
            among, is_right = shares[name]
            return register.admit(Count(inside & among & is_right), Count(inside & among & ~is_right))

        divisible = [name for name in shares if admit(shared, name)]
        # Where mistakes are few, the only subgroups with an AUC under 1 are theirs.
        auc = {"auc"} if all(admit(alone, name) for name in shares) else set()
        for group in subgroups:
            wanted = [name for name in divisible if group.by_outcome or name == "accuracy"]
            yield auc | {name for name in wanted if admit(shared, name, group.members[sample.case])}

    def patients_set_aside(self) -> int | None:
        """Return how many patients were set aside, or None if none were or the number may not leave."""
        members = self._scores.cases["patient"].isin(self._scores.set_aside).to_numpy()
        counts = (Count(members, of_patients, drawn=True) for of_patients in (False, True))
        is_admitted = members.any() and self._register.admit(*counts)
        return count_patients(self._patient[members]) if is_admitted else None

    # As messages.

    def cohort_table(self, detail: Detail) -> Cohort | None:
        """Return the table of all labelled photographs, or None if the site has too few patients."""
        if not (self.cohort and self._everyone.any()):
            return None
        return Cohort(
            size=self.size(self.cohort),
            by_outcome=self.cell(self.cohort).by_outcome,
            classes=[self.cell(group) for group in self.cohort.by_class],
            cells=[self.cell(group) for group in detail.cells],
        )

    def cell(self, group: Group) -> Cell:
        outcomes = range(2 if self._classes.positive else len(self._classes.names))
        by_outcome = [Size(images=int((group.members & (self._outcome == k)).sum())) for k in outcomes]
        return Cell(
            column=group.column,
            values=list(group.values),
            unnamed=group.unnamed,
            classes=list(group.classes),
            size=self.size(group),
            by_outcome=by_outcome if group.by_outcome else None,
        )

    def size(self, group: Group) -> Size:
        patients = count_patients(self._patient[group.members]) if group.counts_patients else None
        return Size(images=int(group.members.sum()), patients=patients)

    # What is offered to the register.

    def _admit(self, *groups: Bools, drawn: bool, of_patients: bool = False) -> bool:
        return self._register.admit(*(Count(members, of_patients, drawn) for members in groups))

    def _is_drawn(self, whole: Group) -> bool:
        return not np.array_equal(whole.members, self._everyone)

    def _outcomes(self, members: Bools) -> list[Bools]:
        return [members & (self._outcome == k) for k in np.unique(self._outcome[members])]

    def _part_of_test_set(self, members: Bools) -> Group | None:
        if not (self.test_set and members.any() and self._admit(members, drawn=True)):
            return None
        return Group(members, self.test_set.by_outcome and self._admit(*self._outcomes(members), drawn=True))

    def _add_patients_and_classes(self, group: Group) -> None:
        members, target, positive = group.members, self._scores.target, self._classes.positive
        drawn = self._is_drawn(group)
        group.counts_patients = self._admit(members, drawn=drawn, of_patients=True)
        if positive and group.by_outcome:
            is_ill = np.bincount(self._patient, self._outcome * members)[self._patient] > 0
            sides = members & is_ill, members & ~is_ill
            if self._admit(*sides, drawn=drawn, of_patients=True):
                group.not_by_patient = None
            elif min(count_patients(self._patient[side]) or self.min_cell for side in sides) >= self.min_cell:
                group.not_by_patient = Note.FEW_WITH_SEVERAL

        each = [Group(members & (target == k), classes=(k,)) for k in range(len(self._classes.names))]
        # The totals of positives and negatives would undo a merge of the two.
        apart = positive if group.by_outcome else ()
        for side in (False, True):
            group.by_class += self._merged([g for g in each if (g.classes[0] in apart) == side], drawn)

    def _merged(self, groups: list[Group], drawn: bool) -> list[Group]:
        """Return those of a counted whole's parts that are admitted, and then all others merged into one."""
        largest_first = sorted(groups, key=lambda group: -int(group.members.sum()))
        admitted = [g for g in largest_first if not g.unnamed and self._admit(g.members, drawn=drawn)]
        shown, rest = [g for g in groups if g in admitted], [g for g in groups if g not in admitted]
        if not rest:
            return shown
        merged = replace(
            rest[0],
            members=np.any([group.members for group in rest], axis=0),
            values=tuple(value for group in rest for value in group.values),
            unnamed=any(group.unnamed for group in rest),
            classes=tuple(sorted({k for group in rest for k in group.classes})),
        )
        return [*shown, merged]

    def _tables(self, whole: Group | None, columns: Iterable[str]) -> list[Group]:
        """Return the rows into which these columns divide a group."""
        if not whole or self._few_have_several(whole) or self._few_are_odd([whole.members]):
            return []
        by_outcome = whole.by_outcome and not self._few_are_odd(self._outcomes(whole.members))
        cells = []
        for column in columns:
            if (values := column_values(self._scores.cases, column)) is None:
                continue
            # The classes' totals are known, so grades are merged within a class.
            parents, drawn = whole.by_class if column == SEVERITY else [whole], self._is_drawn(whole)
            groups = [self._by_value(column, values, each) for each in parents]
            if self._few_are_odd([group.members for each in groups for group in each]):
                continue
            rows = [row for each in groups for row in self._merged(each, drawn)]
            # Everyone in one row of several values says nothing.
            if len(rows) == 1 and (rows[0].unnamed or len(rows[0].values) > 1):
                continue
            for row in rows:
                row.by_outcome = by_outcome and self._admit(*self._outcomes(row.members), drawn=drawn)
            cells += rows
        return cells

    def _few_have_several(self, whole: Group) -> bool:
        """Return whether a few test patients have several photographs. Intervals would show their rows."""
        several = np.bincount(self._patient, whole.members) > 1
        return whole is self.test_set and 0 < several.sum() < self.min_cell

    def _few_are_odd(self, parts: Sequence[Bools]) -> bool:
        """Return whether all but a few patients have pairs in these parts, so odd counts would show them."""
        odd = np.any([np.bincount(self._patient, members) % 2 for members in parts], axis=0)
        return bool(0 < odd.sum() < self.min_cell)

    def _by_value(self, column: str, values: pd.Series, parent: Group) -> list[Group]:
        inside = parent.members
        patients = pd.Series(self._patient[inside]).groupby(values.to_numpy()[inside]).nunique()
        common = patients[patients >= self.min_cell].nlargest(MOST_CELLS - 1).index
        blank = Group(inside, column=column, classes=parent.classes)
        groups = [
            replace(blank, members=inside & (values == value).to_numpy(), values=(value,))
            for value in sorted(common, key=value_order)
        ]
        rare = inside & ~values.isin(common).to_numpy()
        return [*groups, replace(blank, members=rare, unnamed=True)] if rare.any() else groups

    def _compared(self, valued: pd.Index) -> Group | None:
        """Return the tested photographs that have a value in a column, less a few if too few have none.

        Patients are left out in an order that follows from their ids, and not from their results.
        """
        if not self.test_set:
            return None
        ids, by_outcome = self._scores.cases["patient"], self.test_set.by_outcome
        members = self.test_set.members & self._scores.cases.index.isin(valued)
        line = sorted(set(ids[members]), key=lambda each: (seed_for("apart", each), each))
        for with_outcomes in dict.fromkeys([by_outcome, False]):
            for count in range(min(len(line), _MOST_LEFT_OUT * self.min_cell)):
                fewer = members & ~ids.isin(line[:count]).to_numpy()
                if self._admit(*self._outcomes(fewer) if with_outcomes else [fewer], drawn=True):
                    return Group(fewer, with_outcomes)
        return None

    def _splits(self) -> list[list[Group]]:
        """Return each fold's splits by outcome, in as much detail as all folds allow."""
        # Several folds' validation sets would cut the cohort so finely that no later study would fit.
        divisions = _DIVISIONS if len(self._folds) == 1 else _DIVISIONS[1:]
        for division in divisions if self.cohort and self.cohort.by_outcome else ():
            folds = [
                [
                    Group(split.isin(names).to_numpy() & self._everyone, True, "split", names)
                    for names in division
                ]
                for split in self._scores.splits
            ]
            parts = [part for groups in folds for group in groups for part in self._outcomes(group.members)]
            if self._admit(*parts, drawn=True):
                return folds
        return []


def _permitted(wanted: Iterable[str], allowed: Collection[str]) -> list[str]:
    names = {column_name(column) for column in allowed}
    return [column for column in wanted if column in names]
