"""Who takes part in a study at one site, and in which splits, given what the site has released before.

When a patient withdraws, arrives or is graded anew, two studies differ by that patient. The site then holds
others back until the difference is a group of the minimum size. Everyone else keeps their splits, or the
folds of the two studies would differ by a few patients too.
"""

import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pandas as pd

from ocufed.data.folds import split_patients
from ocufed.data.site import NO_CLASS, UNUSED, SiteData
from ocufed.groups.head_sums import HeadSums, has_sums, only_totals_leave
from ocufed.groups.history import Archive, History, Released, SumName, digest, photographs_of
from ocufed.groups.register import Count, Register, main_counts
from ocufed.groups.search import Bools, Ints, Sums
from ocufed.groups.validation import with_more_validation
from ocufed.study.plan import FINAL
from ocufed.study.planner import folds_of
from ocufed.study.proposal import Proposal
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for

_MOST_HELD_BACK = 8
"""As a multiple of the minimum cell size."""
_DECOY_ATTEMPTS = 3


class SmallGroup(Exception):
    """The study would describe a few patients, and holding some back does not help."""

    def __init__(self, earlier: list[str]) -> None:
        super().__init__()
        self.earlier = earlier
        """The names of the earlier studies that were taken into account."""


class Cohort:
    """One site's patients in one study. Making it stores nothing."""

    def __init__(
        self,
        data: SiteData,
        min_cell: int,
        archive: Archive,
        own: Released | None = None,
        inherited: bool = False,
    ) -> None:
        """`own` is the record of a run that is being resumed, whose cohort is settled already."""
        study, labelled = data.study, data.rows["target"] != NO_CLASS
        self.offered, self.min_cell, self._own = data, min_cell, own
        self._task = digest(study.task.model_dump_json(), data.external)
        self._design = digest(self._task, study.seed, study.evaluation.folds, study.evaluation.split)
        self._photographs = photographs_of(data.manifest[labelled])
        self._target: Ints = data.rows["target"][labelled].to_numpy()
        self._patient, ids = pd.factorize(data.rows["patient"][labelled])
        self._ids: list[str] = list(ids)
        records = archive.read(data.manifest_digest, self._design)
        if own:
            records = [*(each for each in records if each.identity != own.identity), own]
        self.history = History(self._photographs, records)
        self._earlier_counts = self.history.counts()
        self._splits, self._held = self._as_before(
            [own] if own else [] if inherited else self.history.records
        )
        self.more_validating = 0
        """How many patients were moved from training to validation, each in one fold."""
        self.more_set_aside = 0
        """How many patients whom no model has seen are set aside, to hide the few who are."""
        aside = set(own.set_aside) if own else set() if inherited else set(map(digest, data.set_aside))
        self._seen: Bools = np.array([digest(id_) in aside for id_ in self._ids], dtype=bool)
        if not (own or inherited):
            self._add_validation_patients()
            self._set_more_aside()
            self._hold_back()
            self._set_more_aside()
        self.record = own or self._new_record(inherited)

    @cached_property
    def data(self) -> SiteData:
        """The site's data under these splits, without the patients who are held back."""
        held = [id_ for id_, is_held in zip(self._ids, self._held, strict=True) if is_held]
        aside = [id_ for id_, is_aside in zip(self._ids, self._aside, strict=True) if is_aside]
        data = self.offered.with_splits(dict(zip(self._ids, self._splits.tolist(), strict=True)), held)
        return data.setting_aside(aside, data.is_unrecorded and bool(aside))

    @property
    def _testable(self) -> Bools:
        """Whether each patient's splits have them tested in some fold."""
        return ~self._held & (self._splits == "test").any(axis=1)

    @property
    def _aside(self) -> Bools:
        """Whether each patient would be tested, and is set aside."""
        return self._testable & self._seen

    @cached_property
    def sums(self) -> HeadSums | None:
        """The sums of features that the site sends for an exact head, or None if it sends none."""
        return None if self.record.inherited else self._head_sums()

    @property
    def earlier_studies(self) -> list[str]:
        """The names of the other runs' studies that have released something of these patients."""
        told = (each for each in self.history.records if (each.counts or each.sums) and each is not self._own)
        return list(dict.fromkeys(each.study for each in told))

    @property
    def nearly_repeats(self) -> bool:
        """Whether the cohort is an earlier one less a few, some of whom are held back to hide the others.

        The rows in which two such cohorts' tables differ, or do not, would describe the patient who left.
        """
        today, patient = np.flatnonzero(~self._held), self.history.patient
        for record in self.history.records:
            if rows := [self.history.members(record, each.members) for each in record.counts if each.main]:
                counted = np.unique(patient[np.any(rows, axis=0)])
                hides = np.isin(np.flatnonzero(self._held), counted).any()
                if hides and len(np.setxor1d(counted, today)) <= 2 * _MOST_HELD_BACK * self.min_cell:
                    return True
        return False

    def register(self) -> Register:
        """Return a register over the labelled photographs that knows what earlier studies counted."""
        return Register(self._patient, self.min_cell, self._earlier_counts)

    def _as_before(self, records: list[Released]) -> tuple[np.ndarray, Bools]:
        """Return each patient's split by fold, and whether they are held back, as in the last such study."""
        data, folds = self.offered.setting_aside(()), range(self.offered.study.evaluation.folds)
        drawn = [data.split_of_patient(fold) for fold in folds]
        splits = np.array([[each[id_] for each in drawn] for id_ in self._ids], dtype=object)
        splits, held = splits.reshape(-1, len(folds)), np.zeros(len(self._ids), dtype=bool)
        is_dealt = data.study.evaluation.split == "stratified" and not data.external
        known = np.zeros(len(self._ids), dtype=bool)
        for record in records:
            if record.design == self._design:
                for patient, key in self._known_to(record):
                    # Someone who has only ever waited may now be one of enough newcomers.
                    if key in record.held_back and not known[patient] and record is not self._own:
                        continue
                    known[patient], held[patient] = True, key in record.held_back
                    if is_dealt or held[patient]:
                        splits[patient] = record.splits[key]
        if is_dealt and known.any():
            newcomers = {
                self._ids[each]: data.classes_of_patient[self._ids[each]] for each in np.flatnonzero(~known)
            }
            for fold in folds:
                dealt = split_patients(newcomers, len(folds), fold, data.study.seed)
                splits[~known, fold] = [dealt[id_] for id_ in newcomers]
        return splits, held

    def _known_to(self, record: Released) -> Iterator[tuple[int, str]]:
        """Yield each of today's patients whom the record had, with their key in it."""
        for photograph, column in zip(record.photographs, self.history.columns(record), strict=True):
            if (patient := self.history.patient[column]) < len(self._ids):
                yield patient, photograph.patient

    def _add_validation_patients(self) -> None:
        data, study, drawn = self.offered, self.offered.study, self._splits
        is_first = all(record.design != self._design for record in self.history.records)
        if not (is_first and self._has_sums and study.evaluation.split == "stratified") or data.external:
            return
        line = np.argsort([seed_for("validation", study.seed, id_) for id_ in self._ids])
        sites = len(study.sites) if only_totals_leave(study) else 1
        for target in np.unique(self._target):
            self._splits = with_more_validation(
                self._splits, self._patient, self._target == target, line, study.final, self.min_cell, sites
            )
        self.more_validating = int((self._splits != drawn).sum())

    def _set_more_aside(self) -> None:
        """Set aside patients like those who are, until no few follow from who is tested and who is not."""
        outcome = np.bincount(self._patient, self._outcome) / np.bincount(self._patient)
        lot = [seed_for("set aside", id_) for id_ in self._ids]
        for _ in range(_MOST_HELD_BACK * self.min_cell):
            few, others = self._few_set_aside(), self._testable & ~self._seen
            if not (len(few) and others.any()):
                return
            line = np.lexsort((lot, np.abs(outcome - outcome[few].mean())))
            self._seen[line[others[line]][0]] = True
            self.more_set_aside += 1

    def _few_set_aside(self) -> Ints:
        """Return the patients set aside who are in a small group: alone, or beside an earlier test set."""
        aside = np.flatnonzero(self._aside)
        if len(aside) < self.min_cell:
            return aside
        group = self._small_count()
        return (
            aside[:0] if group is None else np.intersect1d(aside, self._patient[group[: len(self._patient)]])
        )

    def _hold_back(self) -> None:
        before = self._held.copy()
        if self._hide_small_groups(min(_MOST_HELD_BACK * self.min_cell, len(self._ids) // 2)):
            # If one class alone had shrunk, it would be that of the patient who left.
            for target in np.setdiff1d(self._target, self._target[(self._held & ~before)[self._patient]]):
                self._hold_back_decoys(target)

    def _hide_small_groups(self, most: int) -> bool:
        """Hold back up to `most` patients until no group is small. Return whether any hide one who left."""
        most, hides_another = most + self._held.sum(), False
        while (group := self._small_group()) is not None:
            patients = np.unique(self._patient[group[: len(self._patient)]])
            if len(present := patients[~self._held[patients]]):
                self._held[present], self._splits[present] = True, UNUSED
            else:
                self._add_look_alike(int(np.flatnonzero(group)[0]))
                hides_another = True
            if self._held.sum() > most:
                raise SmallGroup(self.earlier_studies)
        return hides_another

    def _hold_back_decoys(self, target: int) -> None:
        """Hold back a group of the class as if one of them had left, if the class can spare them."""
        of_class = ~self._held & (np.bincount(self._patient, self._target != target) == 0)
        sides = (of_class & self._testable, of_class & ~self._testable)
        spare = [each for side in sides if side.sum() >= 4 * self.min_cell for each in np.flatnonzero(side)]
        for patient in sorted(spare, key=lambda each: seed_for("decoy", self._ids[each]))[:_DECOY_ATTEMPTS]:
            held, splits = self._held.copy(), self._splits.copy()
            self._held[patient], self._splits[patient] = True, UNUSED
            try:
                self._hide_small_groups(self.min_cell - 1)
                return
            except SmallGroup:
                self._held, self._splits = held, splits

    def _small_group(self) -> Bools | None:
        """Return the photographs of a small group that the study's indispensable sums would describe."""
        if (group := self._small_count()) is not None:
            return group
        sums = self._head_sums()
        return sums.small_group() if sums else None

    def _small_count(self) -> Bools | None:
        """Return the photographs of a small group that follows from the main counts and earlier ones."""
        photographs, register = Sums.over(self._patient), self.register()
        for counts in self._main_counts():
            more = photographs.including(np.array([each.members for each in counts]))
            # Holding patients back does not help a small test set or class. Its counts are withheld.
            if more.small_group(self.min_cell) is None:
                if (group := register.refusal(*counts)) is not None:
                    return group
                photographs = more
        return None

    def _main_counts(self) -> list[list[Count]]:
        # An external site's cohort is its test set.
        everyone = ~self._held & ~(self._aside & self.offered.external)
        tested = self._testable & ~self._seen
        return main_counts(everyone[self._patient], tested[self._patient], self._outcome)

    @cached_property
    def _outcome(self) -> Ints:
        positive = self.offered.classes.positive
        return np.isin(self._target, positive) * 1 if positive else self._target

    def _head_sums(self) -> HeadSums | None:
        data, rows = self.offered, {}
        if data.external or not self._has_sums:
            return None
        for fold in folds_of(data.study):
            trains = ~self._held if fold == FINAL else self._splits[:, fold] == "train"
            for target in range(len(data.classes.names)):
                name = SumName(self._task if fold == FINAL else self._design, fold, target)
                rows[name] = trains[self._patient] & (self._target == target)
        return HeadSums(rows, self._task, self.history, self.min_cell, only_totals_leave(data.study))

    @cached_property
    def _has_sums(self) -> bool:
        return has_sums(self.offered.study)

    def _add_look_alike(self, missing: int) -> None:
        """Hold back the patient who was counted most like a photograph that is gone, or held back itself.

        They leave only those folds' sums that it has left, so that the two are never told apart there.
        """
        sums, counts = self._head_sums(), self._earlier_counts.counts
        earlier_sums = sums.earlier_rows() if sums else []
        apart = _differing((each.members for each in counts if each.main), missing, len(self._patient))
        apart = apart + _differing((row for row in earlier_sums if row[missing]), missing, len(self._patient))
        by_patient = pd.Series(apart).groupby(self._patient)
        photographs = (self.history.patient == self.history.patient[missing]).sum()
        # The order of the columns is that of their importance.
        candidates = pd.DataFrame(
            {
                "nearest photograph": by_patient.min(),
                "farthest photograph": by_patient.max(),
                "number of photographs": (by_patient.size() - photographs).abs(),
                "lot": [seed_for("held back", id_) for id_ in self._ids],
            }
        )
        patient = candidates[~self._held].sort_values(list(candidates)).index[0]
        keeps_training = self._splits[patient] == "train"
        keeps_training[list(sums.changed_folds(missing)) if sums and earlier_sums else slice(None)] = False
        self._held[patient], self._splits[patient] = True, np.where(keeps_training, "train", UNUSED)

    def _new_record(self, inherited: bool) -> Released:
        keys = [digest(id_) for id_ in self._ids]
        return Released(
            identity=secrets.token_hex(16),
            study=self.offered.study.name,
            terms=terms_of(self.offered.study),
            began=datetime.now(UTC).isoformat(),
            min_cell=self.min_cell,
            manifest=self.offered.manifest_digest,
            design=self._design,
            photographs=self._photographs,
            splits=dict(zip(keys, self._splits.tolist(), strict=True)),
            held_back=[key for key, is_held in zip(keys, self._held, strict=True) if is_held],
            set_aside=[key for key, is_aside in zip(keys, self._aside, strict=True) if is_aside],
            inherited=inherited,
        )


def terms_of(study: Study) -> str:
    return Proposal.of(study, None).digest


def _differing(rows: Iterable[Bools], missing: int, photographs: int) -> Ints:
    """Return, for each of today's photographs, the number of rows in which it differs from `missing`."""
    return sum((row[:photographs] != row[missing] for row in rows), np.zeros(photographs, dtype=int))
