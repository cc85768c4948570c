"""The one test for a small group: whether any combination of some sums covers only a few patients."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.floating]
Ints = NDArray[np.integer]

QUICK, THOROUGH = 1_000, 20_000
"""How many steps a search may take: for a figure that can be withheld, and for one that a study needs."""
_ROUNDING = 1e-7
_DEEPEST = 200


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums of one quantity, and all that follows from them by adding, subtracting and scaling.

    A sum is a row with an entry for each term, such as 1 for each photograph that it covers.
    """

    patient: Ints
    """Each term's patient, as a small whole number."""
    basis: Floats
    """(terms, rank): orthonormal columns that span the rows."""

    @classmethod
    def over(cls, patient: Ints) -> "Sums":
        """Return no sums yet, over terms that belong to these patients."""
        return cls(patient, np.zeros((len(patient), 0)))

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def including(self, rows: Floats | Bools) -> "Sums":
        """Return these sums together with `rows`, which is (sums, terms)."""
        new = np.asarray(rows, float).T
        if not new.size:
            return self
        directions, lengths, _ = np.linalg.svd(new - self.basis @ (self.basis.T @ new), full_matrices=False)
        return replace(self, basis=np.hstack([self.basis, directions[:, lengths > _ROUNDING]]))

    def small_group(self, min_cell: int, steps: int = THOROUGH) -> Bools | None:
        """Return the terms of a combination that covers under `min_cell` patients, or None if there is none.

        None is a proof. A search that runs out of `steps` returns the patients that it could not rule out.
        """
        suspects = _Search(self.patient, steps).among(self.basis, set(), [], min_cell - 1)
        if not suspects:
            return None
        theirs = np.isin(self.patient, suspects)
        _, share, directions = np.linalg.svd(self.basis[theirs], full_matrices=False)
        return np.abs(self.basis @ directions[0]) > _ROUNDING if _is_whole(share[0] ** 2) else theirs


class _Search:
    """Branch and bound on leverage, a patient's share of the basis.

    Patients can be isolated only if their leverages add up to 1. In large groups each has little, and the
    search ends at once. Otherwise it supposes that the patient with the most is in the group, takes them out
    of the sums, and looks for the others. Then it supposes that they are not.
    """

    def __init__(self, patient: Ints, steps: int) -> None:
        self._patient, self._steps = patient, steps

    def among(self, basis: Floats, ruled_out: set[int], chosen: list[int], more: int) -> list[int]:
        """Return `chosen` with up to `more` others who together hold a small group, or an empty list."""
        leverage = np.bincount(self._patient, np.einsum("tr,tr->t", basis, basis))
        leverage[list(ruled_out)] = 0
        line = np.argsort(-leverage.round(9), kind="stable")
        for place, suspect in enumerate(line):
            strongest = line[place : place + more]
            if not _is_whole(leverage[strongest].sum()):
                break
            self._steps -= 1
            if self._steps < 0 or len(chosen) > _DEEPEST:
                return chosen + strongest.tolist()
            theirs = self._patient == suspect
            _, share, directions = np.linalg.svd(basis[theirs], full_matrices=False)
            if _is_whole(share[0] ** 2):
                return [*chosen, suspect]
            ruled_out = ruled_out | {suspect}
            # The basis of the same sums without this patient's terms.
            rest = basis + (basis @ directions.T * (1 / np.sqrt(1 - share**2) - 1)) @ directions
            rest[theirs] = 0
            if more > 1 and (found := self.among(rest, ruled_out, [*chosen, suspect], more - 1)):
                return found
        return []


def _is_whole(share: float) -> bool:
    return share > 1 - _ROUNDING
