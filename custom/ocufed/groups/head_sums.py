"""An exact head's sums, from which the server gets each class's sum of features in each fold's training set.

Two folds, or a fold and the final model, differ by few patients of a rare class. Without masks, each site's
sums must be safe alone. Under masks only their total is read, so the sites can cover for each other: if every
combination of sums takes in two patients at each of three sites, it takes in six.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from ocufed.groups.history import History, Released, SumName
from ocufed.groups.overlap import Overlap
from ocufed.groups.search import Bools, Floats, Ints, Sums
from ocufed.study.plan import FINAL, Stage
from ocufed.study.planner import plan_study
from ocufed.study.records import Cover
from ocufed.study.schema import Study

Covers = Mapping[str, Sequence[Cover]]
"""By site, and then by class."""


def sends_sums(stage: Stage) -> bool:
    """Return whether sums of features leave in a stage: a head's, or the moments of a tuned network.

    Tuning may leave some features as they were, so those moments subtract from each other as a head's do.
    """
    sums_features = stage.method.reads_features or stage.kind == "finetune"
    return sums_features and not stage.at_sites and stage.fold is not None


def has_sums(study: Study) -> bool:
    """Return whether exact sums of features leave the training sites. A private study's are noised."""
    return not study.privacy.epsilon and any(map(sends_sums, plan_study(study).stages.values()))


def only_totals_leave(study: Study) -> bool:
    """Return whether a head's sums can be read only as totals over all training sites."""
    stages = [stage for stage in plan_study(study).stages.values() if sends_sums(stage)]
    hidden = (study.privacy.secure_aggregation or stage.scope == "pooled" for stage in stages)
    return len(study.sites) > 1 and all(hidden) and not any(stage.without for stage in stages)


def fewest_patients(sums: Sums, count: int, most: int) -> int:
    """Return the fewest patients, up to `most`, in any combination of `count` sums. Some may cancel: 0."""
    if sums.rank < count:
        return 0
    return next((size for size in range(1, most) if sums.small_group(size + 1) is not None), most)


class HeadSums:
    """The sums that one site is about to send, beside those that it has sent before."""

    def __init__(
        self,
        rows: Mapping[SumName, Bools],
        task: str,
        history: History,
        min_cell: int,
        masked: bool,
        overlap: Overlap | None,
    ) -> None:
        """`task` is the design in the names of final models' sums, which depend on no split.

        `overlap` is None for a study of one finding.
        """
        self._overlap = overlap
        self.rows, self._task, self._min_cell, self._masked = rows, task, min_cell, masked
        self._patient: Ints = history.patient
        self._earlier = [record for record in history.records if record.sums]
        self._lowest = min([min_cell, *(record.min_cell for record in self._earlier)])
        self._versions = {name: [self._padded(row)] for name, row in rows.items()}
        for record in self._earlier:
            for name, bits in record.sums:
                self._versions.setdefault(name, []).append(history.members(record, bits))

    def small_group(self) -> Bools | None:
        """Return the photographs of a small group that no other site can cover for, or None.

        Other sites' sums are the same as in an earlier study, so they hide nothing of a difference from it.
        Nor is their cover known for splits or classes other than this study's.
        """
        alike = all(map(self._is_alike, self._versions))
        rows = self._without_cover() if self._masked and alike else self._all()
        found = self._sums(rows).small_group(self._lowest)
        if found is None and not self._masked and self._lowest < self._min_cell:
            return self._sums([self._versions[name][0] for name in self.rows]).small_group(self._min_cell)
        return found

    def changed_folds(self, photograph: int) -> set[int]:
        """Return the folds of this study in whose sums the photograph once was, and is no longer."""
        return {
            name.fold
            for name in self.rows
            if len({row[photograph] for row in self._versions[name]}) > 1 and name.fold != FINAL
        }

    def earlier_rows(self) -> list[Bools]:
        """Return this study's sums as earlier studies took them."""
        return [row for name in self.rows for row in self._versions[name][1:]]

    @cached_property
    def covers(self) -> list[Cover]:
        """For each class, what the site lends to other sites, and what it needs from them."""
        if not (overlap := self._overlap):
            return [self._cover(target, True) for target in sorted({name.target for name in self.rows})]
        return overlap.covers(
            [self._cover(k, self._padded(overlap.apart(k))) for k in range(overlap.everyone)]
        )

    def among(self, site: str, covers: Covers) -> Covers:
        """Return the covers of the sites whose sums are added to this site's, itself included."""
        return covers if self._masked else {site: covers[site]}

    def uncovered_classes(self, site: str, covers: Covers) -> list[int]:
        """Return the classes in which this site needs more cover than the sites in all its sums lend."""
        always = set(self.among(site, covers)).intersection(*(record.covers for record in self._earlier))
        return [
            target
            for target, own in enumerate(self.covers)
            if own.needs != "nothing" and sum(covers[each][target].lends for each in always) < self._min_cell
        ]

    def exposed_sites(self, site: str, covers: Covers) -> Iterator[tuple[Released, list[str]]]:
        """Yield each earlier study that had the same sums with a few sites more or fewer, and those sites.

        The difference of the two totals is those sites' own sums, for which nobody else covers.
        """
        now = self.among(site, covers)
        for record in self._earlier:
            both = {**record.covers, **now}
            differing = {each: both[each] for each in sorted(set(record.covers) ^ set(now))}
            for name in (name for name, _ in record.sums if name in self.rows):
                theirs = [each[name.target] for each in differing.values()]
                safe = ("nothing", "in_folds") if name.fold == FINAL else ("nothing",)
                if any(each.needs not in safe for each in theirs) and (
                    sum(each.lends for each in theirs) < self._min_cell
                ):
                    yield record, list(differing)
                    break

    def _is_alike(self, name: SumName) -> bool:
        return name in self.rows or name.design == self._task

    def _padded(self, row: Bools) -> Bools:
        """Return a row over today's photographs as one over all that any study had."""
        return np.pad(row, (0, len(self._patient) - len(row)))

    def _without_cover(self) -> Sequence[Bools | Floats]:
        """Return what must be safe here alone, even under masks.

        That is each difference from an earlier study and, among several findings, some of today's sums.
        """
        today = self._overlap.without_cover(self.rows, self.covers) if self._overlap else ()
        return [*self._differences, *map(self._padded, today)]

    def _cover(self, target: int, lendable: Bools | bool) -> Cover:
        names = [name for name in self._versions if name.target == target and self._is_alike(name)]
        everyone = np.any(
            [row for name in self.rows if name.target == target for row in self._versions[name]], 0
        )
        is_rare = 0 < len(np.unique(self._patient[everyone])) < self._min_cell
        alone = self._sums([row for name in names for row in self._versions[name]])
        today = self._sums([self._versions[name][0] for name in names if name in self.rows])
        is_safe = alone.small_group(self._lowest) is None and today.small_group(self._min_cell) is None

        # Only patients who were the same in every study are in every combination of the studies' sums.
        unchanged = ~np.any(self._differences or [everyone & False], axis=0)
        steady = self._sums([self._versions[name][0] & unchanged & lendable for name in names])
        # A rare class lends one at most, so that the number does not count its patients.
        lends = fewest_patients(steady, len(names), 1 if is_rare else self._min_cell)
        return Cover(lends=lends, needs="nothing" if is_safe else "always" if is_rare else "in_folds")

    @cached_property
    def _differences(self) -> list[Floats]:
        return [row - rows[0].astype(float) for rows in self._versions.values() for row in rows[1:]]

    def _all(self) -> list[Bools]:
        return [row for rows in self._versions.values() for row in rows]

    def _sums(self, rows: Sequence[Bools | Floats]) -> Sums:
        return Sums.over(self._patient).including(np.array(rows))
