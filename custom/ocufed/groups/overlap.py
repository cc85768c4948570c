"""An exact head's sums for several findings, whose classes overlap and whose labels have different gaps.

The sums of two findings can differ by a few patients: those whose glaucoma was only suspected, say, or those
with retinopathy and no oedema. All sums follow from three kinds, each taken in every fold: over all
photographs, over a finding's gap, and over each of its classes but the first. Other sites can cover only for
the last kind. What remains must be safe at this site alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ocufed.groups.history import SumName
from ocufed.groups.search import Bools, Ints
from ocufed.methods.head import rows_by_finding
from ocufed.study.plan import FINAL
from ocufed.study.records import Cover

_NEEDS_IN_ORDER = ("nothing", "in_folds", "always")


@dataclass(frozen=True, eq=False)
class Overlap:
    targets: Ints
    """(photographs, findings), with -1 in a gap."""
    sizes: Sequence[int]

    @property
    def everyone(self) -> int:
        """What stands for a class in the names of the sums over all photographs: the features' moments."""
        return sum(self.sizes)

    def apart(self, target: int) -> Bools:
        """Return the photographs that are all alike in every other finding than that of this class.

        Among them no other finding's sums can cancel this one's, so they are the patients that a site lends.
        """
        finding = int(np.searchsorted(np.cumsum(self.sizes), target, side="right"))
        others = np.delete(self.targets, finding, axis=1)
        patterns, counts = np.unique(others, axis=0, return_counts=True)
        return np.asarray((others == patterns[counts.argmax()]).all(axis=1))

    def covers(self, alone: Sequence[Cover]) -> list[Cover]:
        """Return the site's covers, given each class's as if its finding were the only one.

        A first class is what the others leave of the whole. So each of those needs what it needs, and lends
        no more than it does.
        """
        covers = []
        for first, *others in (alone[rows] for rows in rows_by_finding(self.sizes)):
            covers.append(Cover(lends=first.lends, needs="nothing"))
            for each in others:
                needs = max(first.needs, each.needs, key=_NEEDS_IN_ORDER.index)
                covers.append(Cover(lends=min(first.lends, each.lends), needs=needs))
        return [*covers, Cover(lends=0, needs="nothing")]

    def without_cover(self, sums: Mapping[SumName, Bools], covers: Sequence[Cover]) -> Iterator[Bools]:
        """Yield the sums for which no other site will be asked to cover."""
        for name in (name for name in sums if name.target == self.everyone):
            safe = ("nothing", "in_folds") if name.fold == FINAL else ("nothing",)
            yield sums[name]
            for rows in rows_by_finding(self.sizes):
                classes = {k: sums[name._replace(target=k)] for k in range(rows.start, rows.stop)}
                yield np.any(list(classes.values()), axis=0)
                yield from (row for k, row in classes.items() if k > rows.start and covers[k].needs in safe)
