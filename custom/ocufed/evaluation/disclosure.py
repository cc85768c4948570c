"""Which groups of a site's patients may be described or scored. The data alone decide, never a request.

A site sends several tables: outcomes (positive or not), classes, the cohort's cells, and the subgroups of the
test set. Small groups are merged in such a way that subtracting one table from another leaves no small group
either. A column that would leave a small remainder against an earlier column is withheld whole.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ocufed.evaluation.columns import (
    SEVERITY,
    cohort_columns,
    column_name,
    column_values,
    subgroup_columns,
    value_order,
)
from ocufed.evaluation.estimates import Bools, Ints, Note, count_patients
from ocufed.evaluation.messages import MOST_CELLS, Cell, Cohort, Size
from ocufed.evaluation.scores import SiteScores
from ocufed.study.classes import classes_of
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for

# The search tries every choice of up to this many blocks, and so is complete for up to seven.
_MOST_BLOCKS = 3
_DIVISIONS = ((("train",), ("validation",), ("test",)), (("train", "validation"), ("test",)))


@dataclass(frozen=True, eq=False)
class Group:
    """Some of a site's images, such as those of one age band."""

    members: Bools
    """Whether each of the site's cases is in the group."""
    values: tuple[str, ...] = ()
    """The column's values in this group, as far as they are common enough to be named."""
    unnamed: bool = False
    """Whether the group also holds values too rare to name."""
    classes: tuple[int, ...] = ()
    """The classes of the group's images, if the column decides the class, as a grade does."""


@dataclass(frozen=True, eq=False)
class CellRule:
    """The minimum cell size: merges groups of images until neither a group nor a remainder is small."""

    patient: Ints
    min_cell: int
    stratum: Ints
    """Each image's stratum, such as its fold. The minimum must hold within every stratum."""

    def divided_by(self, values: Ints | Bools) -> "CellRule":
        """Return the same rule with each stratum divided further by `values`."""
        return replace(self, stratum=self.stratum * (int(values.max(initial=0)) + 1) + values.astype(int))

    def passes(self, members: Bools) -> bool:
        """Return whether the group has, in every stratum, either no patients or at least the minimum."""
        patient, stratum = self.patient[members], self.stratum[members]
        return all(count_patients(patient[stratum == s]) >= self.min_cell for s in np.unique(stratum))

    def standing_alone(self, groups: Sequence[Group]) -> list[Group]:
        """Return the groups that may be shown singly, given that the total of all is known.

        The groups that are not shown must together pass the minimum, or subtraction would describe them.
        """
        shown = [group for group in groups if self.passes(group.members)]
        rest = np.zeros(len(self.patient), dtype=bool)
        for group in groups:
            if group not in shown:
                rest |= group.members
        for group in sorted(shown, key=lambda group: int(group.members.sum())):
            if self.passes(rest):
                break
            rest |= group.members
            shown.remove(group)
        return shown

    def merge(self, groups: Sequence[Group]) -> list[Group]:
        """Return the groups that may be shown singly, and then the rest merged into one.

        The list is empty if even all the groups together are too small.
        """
        shown = self.standing_alone(groups)
        rest = [group for group in groups if group not in shown]
        if not rest:
            return shown
        merged = Group(
            np.logical_or.reduce([group.members for group in rest]),
            tuple(value for group in rest for value in group.values),
            any(group.unnamed for group in rest),
            tuple(sorted({k for group in rest for k in group.classes})),
        )
        return [*shown, merged] if self.passes(merged.members) else []


@dataclass(frozen=True)
class Row:
    """One row of a table: the group of images that share a column's values."""

    column: str
    group: Group
    by_outcome: bool
    """Whether the row may give its positive and its negative patients separately."""


class Disclosure:
    """Decides which groups of one site's patients may be counted or scored in a study."""

    def __init__(self, study: Study, scores: SiteScores, min_cell: int) -> None:
        self._study, self._scores = study, scores
        classes = classes_of(study.task)
        target = scores.target
        self.rule = CellRule(scores.patient, min_cell, np.zeros(len(target), dtype=int))
        self._has_score = bool(classes.positive)
        self._outcome: Ints = np.isin(target, classes.positive).astype(int) if self._has_score else target
        self._outcomes = 2 if self._has_score else len(classes.names)
        self._everyone = np.ones(len(target), dtype=bool)
        self._shows_outcomes = self.rule.divided_by(self._outcome).passes(self._everyone)
        self.hides_positives = self._has_score and not self._shows_outcomes
        self._positive = () if self.hides_positives else classes.positive
        each = [Group(target == k, classes=(k,)) for k in range(len(classes.names))]
        self._classes = self._merge_classes(each, self.rule)

    def cohort(self, allowed: Collection[str]) -> Cohort | None:
        """Return the table of all labelled images, or None if the site has too few patients."""
        if not self._everyone.any() or not self.rule.passes(self._everyone):
            return None
        rows = [row for table in self.cohort_tables(allowed).values() for row in table]
        return Cohort(
            size=self._size(self._everyone),
            by_outcome=self._by_outcome(self._everyone) if self._shows_outcomes else None,
            classes=[self.cell(Row("", group, False), self._everyone) for group in self._classes],
            cells=[self.cell(row, self._everyone) for row in rows],
        )

    def classes(self, *strata: Ints | Bools) -> list[Group]:
        """Return the classes, with small ones merged until each passes in all of these strata."""
        groups, rule = self._classes, self.rule
        for stratum in strata:
            rule = rule.divided_by(stratum)
            groups = self._merge_classes(groups, rule)
        return groups

    def subgroups(self, allowed: Collection[str], tested: Bools) -> list[Row]:
        """Return the subgroups of the test set that may be scored, from the allowed columns."""
        # The cohort less a subgroup is a group too: its patients outside the test set.
        rule = self.rule.divided_by(tested)
        cohort, tables = self.cohort_tables(allowed), {}
        for column in _permitted(subgroup_columns(self._study), cohort):
            groups = [row.group for row in cohort[column]]
            if column == SEVERITY:
                groups = [
                    merged
                    for parent in self.classes(tested)
                    for merged in rule.merge([g for g in groups if set(g.classes) <= set(parent.classes)])
                ]
            else:
                groups = rule.merge(groups)
            tables[column] = self._rows(column, groups, rule)
        rows = []
        for table in self._compatible(tables, self.classes(tested), [tested, ~tested]).values():
            found = [row for row in table if (row.group.members & tested).any()]
            rows += found if len(found) > 1 else []
        return rows

    def splits(self, allowed: Collection[str]) -> list[list[Cell]]:
        """Return each fold's split sizes in as much detail as all folds allow, or an empty list.

        All folds get the same detail, because a count withheld in one fold would follow from the others.
        """
        told = [self._cell_of(rows) for rows in self.cohort_tables(allowed).values()]
        told.append(self._cell_of([Row("", group, False) for group in self._classes]))
        for by_outcome, division in product([True, False] if self._shows_outcomes else [False], _DIVISIONS):
            rule = self.rule.divided_by(self._outcome) if by_outcome else self.rule
            folds = [
                [Row("split", Group(split.isin(names).to_numpy(), names), by_outcome) for names in division]
                for split in self._scores.splits
            ]
            if all(rule.passes(row.group.members) for rows in folds for row in rows) and not any(
                leave_small_remainder(self._cell_of(rows), other, rule.patient, rule.min_cell)
                for rows in folds
                for other in told
            ):
                return [[self.cell(row, self._everyone) for row in rows] for rows in folds]
        return []

    def why_not_by_patient(self, groups: Sequence[Bools]) -> Note | None:
        """Return the reason to withhold figures by patient, or None if they may leave.

        Counts by image minus counts by patient describe just the patients who have several images, so there
        must be enough of those.
        """
        patient = self.rule.patient
        positive = np.bincount(patient, self._outcome)[patient] > 0
        if self.hides_positives or not self.rule.divided_by(positive).passes(self._everyone):
            return Note.SMALL_CLASS
        several = np.bincount(patient)[patient] > 1
        sides = (group & side for group in groups for side in (positive, ~positive))
        if all(several[side].all() or self.rule.passes(side & several) for side in sides):
            return None
        return Note.FEW_WITH_SEVERAL

    def set_apart(self, members: Bools, told: Sequence[Bools]) -> Bools:
        """Return `members` with patients dropped until it differs from no told group by only a few.

        `told` holds the groups whose figures leave the site already. Patients are dropped in an order that
        follows from their ids, not from their results. If too few remain, the result is empty.
        """
        members, patient, ids = members.copy(), self.rule.patient, self._scores.cases["patient"]
        line = iter(sorted(set(ids[members]), key=lambda each: (seed_for("apart", each), each)))
        while count_patients(patient[members]) >= self.rule.min_cell:
            if all(self.rule.passes(members ^ other) for other in told):
                return members
            members &= (ids != next(line)).to_numpy()
        return ~self._everyone

    def cell(self, row: Row, among: Bools) -> Cell:
        """Return the message that names and counts a row's images within `among`."""
        members = row.group.members & among
        return Cell(
            column=row.column,
            values=list(row.group.values),
            unnamed=row.group.unnamed,
            classes=list(row.group.classes),
            size=self._size(members),
            by_outcome=self._by_outcome(members) if row.by_outcome else None,
        )

    def cohort_tables(self, allowed: Collection[str]) -> dict[str, list[Row]]:
        """Return the rows of each allowed column that may be shown, by the column's name."""
        tables = {
            column: self._rows(column, self._cohort_groups(column), self.rule)
            for column in _permitted(cohort_columns(self._study), allowed)
        }
        return self._compatible(tables, self._classes, [self._everyone])

    def _compatible(
        self, tables: dict[str, list[Row]], classes: list[Group], strata: Sequence[Bools]
    ) -> dict[str, list[Row]]:
        """Return the tables that leave no small remainder against the classes or an earlier table."""
        patient, min_cell = self.rule.patient, self.rule.min_cell
        told, kept = [self._cell_of([Row("", group, False) for group in classes])], {}
        for column, rows in tables.items():
            cell = self._cell_of(rows)
            if rows and not any(
                leave_small_remainder(cell[inside], earlier[inside], patient[inside], min_cell)
                for earlier in told
                for inside in strata
            ):
                told.append(cell)
                kept[column] = rows
        return kept

    def _cell_of(self, rows: list[Row]) -> Ints:
        """Return, for each image, the number of the table's finest cell that holds it."""
        cell = np.full(len(self._outcome), -1)
        for position, row in enumerate(rows):
            members = row.group.members
            cell[members] = position * self._outcomes + self._outcome[members] * row.by_outcome
        return cell

    def _merge_classes(self, groups: list[Group], rule: CellRule) -> list[Group]:
        """Return the classes with small ones merged, positive and negative classes separately.

        The totals of positives and negatives are known, and would undo a merge of the two.
        """
        return [
            merged
            for side in (False, True)
            for merged in rule.merge([g for g in groups if (g.classes[0] in self._positive) == side])
        ]

    def _cohort_groups(self, column: str) -> list[Group]:
        values = column_values(self._scores.cases, column)
        if values is None:
            return []
        if column != SEVERITY:
            return self._value_groups(values, Group(self._everyone))
        # The classes' totals are known, so grades are merged within a class.
        return [group for parent in self._classes for group in self._value_groups(values, parent)]

    def _value_groups(self, values: pd.Series, parent: Group) -> list[Group]:
        inside = parent.members
        patients = pd.Series(self.rule.patient[inside]).groupby(values.to_numpy()[inside]).nunique()
        common = patients[patients >= self.rule.min_cell].nlargest(MOST_CELLS - 1).index
        groups = [
            replace(parent, members=inside & (values == value).to_numpy(), values=(value,))
            for value in sorted(common, key=value_order)
        ]
        rare = inside & ~values.isin(common).to_numpy()
        if rare.any():
            groups.append(replace(parent, members=rare, unnamed=True))
        return self.rule.merge(groups)

    def _rows(self, column: str, groups: list[Group], rule: CellRule) -> list[Row]:
        split = rule.divided_by(self._outcome).standing_alone(groups) if self._shows_outcomes else []
        return [Row(column, group, group in split) for group in groups]

    def _size(self, members: Bools) -> Size:
        return Size(images=int(members.sum()), patients=count_patients(self.rule.patient[members]))

    def _by_outcome(self, members: Bools) -> list[Size]:
        return [self._size(members & (self._outcome == k)) for k in range(self._outcomes)]


def _permitted(wanted: Iterable[str], allowed: Collection[str]) -> list[str]:
    names = {column_name(column) for column in allowed}
    return [column for column in wanted if column in names]


def leave_small_remainder(first: Ints, second: Ints, patient: Ints, min_cell: int) -> bool:
    """Return whether subtracting groups of one table from the other's describes a few patients.

    If a camera took 40 patients, and a clinic that uses no other camera has 38, the two tables describe the
    other 2. `first` and `second` give each image's group in the two tables.
    """
    if not len(patient):
        return False
    left = np.unique(first, return_inverse=True)[1]
    right = np.unique(second, return_inverse=True)[1] + left.max() + 1
    shared: dict[tuple[int, int], set[int]] = {}
    of_group: dict[int, set[int]] = {}
    for a, b, who in zip(left.tolist(), right.tolist(), patient.tolist(), strict=True):
        for patients in (shared.setdefault((a, b), set()), *(of_group.setdefault(g, set()) for g in (a, b))):
            patients.add(who)

    # Two groups that share many patients are on the same side of any small remainder: they form a block.
    ties = np.array([pair for pair in shared if len(shared[pair]) >= min_cell], dtype=int).reshape(-1, 2)
    graph = coo_array((np.ones(len(ties)), tuple(ties.T)), shape=(len(of_group),) * 2)
    count, block = connected_components(graph, directed=False)
    links: list[list[tuple[int, bool, set[int]]]] = [[] for _ in range(count)]
    for (a, b), patients in shared.items():
        if block[a] != block[b]:
            links[block[a]].append((int(block[b]), True, patients))
            links[block[b]].append((int(block[a]), False, patients))

    for size in range(1, min(_MOST_BLOCKS, count // 2) + 1):
        for chosen in combinations(range(count), size):
            cut = [link for one in chosen for link in links[one] if link[0] not in chosen]
            # Where the cut runs one way, one table's groups hold the other's.
            if len({from_first for _, from_first, _ in cut}) == 1:
                remainder = set.union(*(patients for _, _, patients in cut))
                if len(remainder) < min_cell and remainder not in of_group.values():
                    return True
    return False
