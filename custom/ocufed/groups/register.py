"""The register of the groups that a site has counted, which admits one more only if no small one follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ocufed.groups.search import QUICK, THOROUGH, Bools, Ints, Sums


@dataclass(frozen=True, eq=False)
class Count:
    """A group of photographs whose number leaves the site, perhaps with a model's results on it."""

    members: Bools
    of_patients: bool = False
    """Whether it is the group's patients that are counted."""
    drawn: bool = False
    """Whether the group depends on the study's splits."""
    main: bool = False
    """Whether it is one of the `main_counts`."""


@dataclass(frozen=True, eq=False)
class _Counted:
    """Counts as equations in two ways: with a term for each photograph, and with one for each patient.

    The second finds what the two units give away together, such as the one patient with two photographs.
    """

    photographs: Sums
    patients: Sums
    min_cell: int

    @classmethod
    def over(cls, patient: Ints, min_cell: int) -> "_Counted":
        return cls(Sums.over(patient), Sums.over(np.arange(patient.max(initial=-1) + 1)), min_cell)

    def including(self, counts: Sequence[Count]) -> "_Counted":
        patient = self.photographs.patient
        members = [np.pad(each.members, (0, len(patient) - len(each.members))) for each in counts]
        of_photographs = [row for row, each in zip(members, counts, strict=True) if not each.of_patients]
        of_patients = []
        for row, each in zip(members, counts, strict=True):
            photographs = np.bincount(patient, row)
            of_patients.append(np.sign(photographs) if each.of_patients else photographs)
        return replace(
            self,
            photographs=self.photographs.including(np.array(of_photographs)),
            patients=self.patients.including(np.array(of_patients)),
        )

    def small_group(self, before: "_Counted", steps: int) -> Bools | None:
        """Return the photographs of a small group, if there is one and these sums say more than `before`."""
        patient = self.photographs.patient
        if self.photographs.rank > before.photographs.rank:
            found = self.photographs.small_group(self.min_cell, steps)
            if found is not None or len(self.patients.patient) == len(patient):
                return found
        if self.patients.rank > before.patients.rank:
            found = self.patients.small_group(self.min_cell, steps)
            return None if found is None else found[patient]
        return None


@dataclass(frozen=True, eq=False)
class EarlierCounts:
    """What a site's earlier studies counted."""

    patient: Ints
    """Each photograph's patient: first today's photographs, and then those that only earlier studies had."""
    counts: Sequence[Count]
    min_cell: int
    """The lowest minimum under which they left."""


class Admitting(Protocol):
    """A register, or an excerpt of one."""

    @property
    def min_cell(self) -> int: ...

    def admit(self, *counts: Count) -> bool: ...


class Register:
    def __init__(
        self, patient: Ints, min_cell: int, earlier: EarlierCounts | None = None, steps: int = QUICK
    ) -> None:
        """`patient` gives each photograph's patient as a small whole number.

        `steps` limits the search for each count that is not a main one.
        """
        self.patient, self.min_cell, self._steps = patient, min_cell, steps
        self.admitted: list[Count] = []
        self._counted = [_Counted.over(patient, min_cell)]
        if earlier and earlier.counts:
            together = _Counted.over(earlier.patient, min(min_cell, earlier.min_cell))
            self._counted.append(together.including(earlier.counts))

    def admit(self, *counts: Count) -> bool:
        """Enter all these counts and return True, or return False if a small group would follow from them."""
        return self.refusal(*counts) is None

    def refusal(self, *counts: Count) -> Bools | None:
        """Enter all these counts and return None, or return the small group's photographs."""
        steps, counted = THOROUGH if any(each.main for each in counts) else self._steps, []
        for before in self._counted:
            counted.append(before.including(counts))
            if (found := counted[-1].small_group(before, steps)) is not None:
                return found
        self._counted = counted
        self.admitted += counts
        return None

    def among(self, photographs: Bools) -> Admitting:
        """Return this register for counts whose members list only these photographs, as one finding's do."""
        return _Excerpt(self, photographs, self.min_cell)


@dataclass(frozen=True, eq=False)
class _Excerpt:
    register: Register
    photographs: Bools
    min_cell: int

    def admit(self, *counts: Count) -> bool:
        return self.register.admit(*map(self._among_all, counts))

    def _among_all(self, count: Count) -> Count:
        members = np.zeros_like(self.photographs)
        members[self.photographs] = count.members
        return replace(count, members=members)


def main_counts(everyone: Bools, tested: Bools, outcome: Ints) -> list[list[Count]]:
    """Return the counts without which a study shows little, in the order in which they are admitted.

    They are of the cohort, of the test set, of the test set by outcome, and of the cohort by outcome.
    Photographs with an outcome of -1, which is unknown, are in none.
    """
    everyone, tested, outcomes = (
        everyone & (outcome >= 0),
        tested & (outcome >= 0),
        np.unique(outcome[outcome >= 0]),
    )
    drawn = not np.array_equal(everyone, tested)
    return [
        [Count(everyone, main=True)],
        [Count(tested, drawn=drawn, main=True)],
        [Count(tested & (outcome == k), drawn=drawn, main=True) for k in outcomes],
        [Count(everyone & (outcome == k), main=True) for k in outcomes],
    ]
