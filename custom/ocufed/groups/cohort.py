"""Who takes part in a study at one site, and in which splits, given what the site has released before.

When a patient withdraws, arrives or is graded anew, two studies differ by that patient. The site then holds
others back until the difference is a group of the minimum size. Everyone else keeps their splits, or the
folds of the two studies would differ by a few patients too.
"""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress

import numpy as np

from ocufed.data.site import SiteData
from ocufed.groups.assignment import Assignment, design_of
from ocufed.groups.gaps import gaps_in, with_gaps_together
from ocufed.groups.head_sums import HeadSums, only_totals_leave
from ocufed.groups.hiding import MOST_HELD_BACK, hold_back, set_more_aside
from ocufed.groups.history import Archive, History, Released, digest, photographs_of
from ocufed.groups.register import Register
from ocufed.groups.search import Bools
from ocufed.groups.validation import with_more_validation
from ocufed.study.proposal import Proposal
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for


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
        self.offered, self.min_cell, self._own, self._design = data, min_cell, own, design_of(data)
        self._photographs = photographs_of(data.manifest[data.is_labelled])
        records = archive.read(data.manifest_digest, self._design)
        if own:
            records = [*(each for each in records if each.identity != own.identity), own]
        self._history = History(self._photographs, records)
        self._who = who = Assignment(data, self._history, min_cell)
        self._keep_splits([own] if own else [] if inherited else self._history.records)
        aside = set(own.set_aside) if own else set() if inherited else set(map(digest, data.set_aside))
        who.seen[:] = [digest(id_) in aside for id_ in who.ids]

        self.more_validating = 0
        """How many patients were moved from training to validation, each in one fold."""
        self.more_set_aside = 0
        """How many patients whom no model has seen are set aside, to hide the few who are."""
        if not (own or inherited):
            self.more_validating = self._add_validation_patients(self._gather_gaps())
            self.more_set_aside = set_more_aside(who)
            if not hold_back(who):
                raise SmallGroup(self.earlier_studies)
            self.more_set_aside += set_more_aside(who)
        self.record = own or self._new_record(inherited)

    @cached_property
    def data(self) -> SiteData:
        """The site's data under these splits, without the patients who are held back."""
        who = self._who
        held, aside = list(compress(who.ids, who.held)), list(compress(who.ids, who.aside))
        data = self.offered.with_splits(dict(zip(who.ids, who.splits.tolist(), strict=True)), held)
        return data.setting_aside(aside, data.is_unrecorded and bool(aside))

    @cached_property
    def sums(self) -> HeadSums | None:
        """The sums of features that the site sends for an exact head, or None if it sends none."""
        return None if self.record.inherited else self._who.head_sums()

    @property
    def earlier_studies(self) -> list[str]:
        """The names of the other runs' studies that have released something of these patients."""
        others = (each for each in self._history.records if each is not self._own)
        return list(dict.fromkeys(each.study for each in others if each.counts or each.sums))

    @property
    def nearly_repeats(self) -> bool:
        """Whether the cohort is an earlier one less a few, some of whom are held back to hide the others.

        The rows in which two such cohorts' tables differ, or do not, would describe the patient who left.
        """
        history, held = self._history, self._who.held
        for record in history.records:
            if rows := [history.members(record, each.members) for each in record.counts if each.main]:
                counted = np.unique(history.patient[np.any(rows, axis=0)])
                differing = len(np.setxor1d(counted, np.flatnonzero(~held)))
                hides = np.isin(np.flatnonzero(held), counted).any()
                if hides and differing <= 2 * MOST_HELD_BACK * self.min_cell:
                    return True
        return False

    def register(self) -> Register:
        """Return a register over the labelled photographs that knows what earlier studies counted."""
        return self._who.register()

    def _keep_splits(self, records: list[Released]) -> None:
        """Give each patient their splits, and hold them back, as in the last study of this design."""
        data, who = self.offered, self._who
        is_dealt = data.study.evaluation.split == "stratified" and not data.external
        known = np.zeros(len(who.ids), dtype=bool)
        for record in (each for each in records if each.design == self._design):
            for patient, key in self._known_to(record):
                # Someone who has only ever waited may now be one of enough newcomers.
                if key in record.held_back and not known[patient] and record is not self._own:
                    continue
                known[patient], who.held[patient] = True, key in record.held_back
                if is_dealt or who.held[patient]:
                    who.splits[patient] = record.splits[key]
        if is_dealt and known.any():
            newcomers = {id_: data.classes_of_patient[id_] for id_ in compress(who.ids, ~known)}
            folds = data.study.evaluation.folds
            for fold in range(folds):
                dealt = data.deal(newcomers, folds, fold, data.study.seed)
                who.splits[~known, fold] = [dealt[id_] for id_ in newcomers]

    def _known_to(self, record: Released) -> Iterator[tuple[int, str]]:
        """Yield each of today's patients whom the record had, with their key in it."""
        for photograph, column in zip(record.photographs, self._history.columns(record), strict=True):
            if (patient := self._history.patient[column]) < len(self._who.ids):
                yield patient, photograph.patient

    def _gather_gaps(self) -> Bools:
        """Keep together the few by whom findings differ, unless these splits were used before. Return who."""
        who, is_dealt = self._who, self.offered.study.evaluation.split == "stratified"
        were_used = any(record.design == self._design for record in self._history.records)
        gaps = list(gaps_in(who.outcomes)) if is_dealt and not (were_used or self.offered.external) else []
        who.splits, gathered = with_gaps_together(who.splits, who.patient, gaps, self.min_cell)
        return gathered

    def _add_validation_patients(self, staying: Bools) -> int:
        """Add to small classes' validation patients, unless these splits' sums have left. Return how many."""
        study, who, drawn = self.offered.study, self._who, self._who.splits
        have_left = any(record.design == self._design and record.sums for record in self._history.records)
        if have_left or not who.sends_sums or study.evaluation.split != "stratified":
            return 0
        line = np.argsort([seed_for("validation", study.seed, id_) for id_ in who.ids])
        sites = len(study.sites) if only_totals_leave(study) else 1
        # Nobody covers for the sum over all photographs that several findings have.
        groups = [(np.ones(len(who.patient), dtype=bool), 1)] if who.overlap else []
        groups += [(members, sites) for members in who.classes if members.any()]
        for members, lenders in groups:
            who.splits = with_more_validation(
                who.splits, who.patient, members, line[~staying[line]], study.final, self.min_cell, lenders
            )
        return int((who.splits != drawn).sum())

    def _new_record(self, inherited: bool) -> Released:
        who = self._who
        keys = [digest(id_) for id_ in who.ids]
        return Released(
            identity=secrets.token_hex(16),
            study=self.offered.study.name,
            terms=terms_of(self.offered.study),
            began=datetime.now(UTC).isoformat(),
            min_cell=self.min_cell,
            manifest=self.offered.manifest_digest,
            design=self._design,
            photographs=self._photographs,
            splits=dict(zip(keys, who.splits.tolist(), strict=True)),
            held_back=list(compress(keys, who.held)),
            set_aside=list(compress(keys, who.aside)),
            inherited=inherited,
        )


def terms_of(study: Study) -> str:
    return Proposal.of(study, None).digest
