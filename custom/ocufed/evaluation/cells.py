"""The minimum cell size: merging groups of images until neither a group nor a remainder is small."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocufed.evaluation.estimates import Bools, Ints, count_patients


@dataclass(frozen=True, eq=False)
class Group:
    members: Bools
    """One entry a case of the site."""
    values: tuple[str, ...] = ()
    """The values that it stands for and that may be named."""
    unnamed: bool = False
    """Whether it also holds values too rare to name."""
    classes: tuple[int, ...] = ()
    """The classes that it lies within, where its values decide the class."""


@dataclass(frozen=True, eq=False)
class CellRule:
    patient: Ints
    min_cell: int
    stratum: Ints
    """A group passes if its part of each stratum is empty or large enough."""

    def divided_by(self, values: Ints | Bools) -> "CellRule":
        return replace(self, stratum=self.stratum * (int(values.max(initial=0)) + 1) + values.astype(int))

    def passes(self, members: Bools) -> bool:
        patient, stratum = self.patient[members], self.stratum[members]
        return all(count_patients(patient[stratum == s]) >= self.min_cell for s in np.unique(stratum))

    def standing_alone(self, groups: Sequence[Group]) -> list[Group]:
        """The groups that may be shown although the total of all of them is known."""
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
        """Those that stand alone, then one group of the rest. Nothing, if even all together fail."""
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
