"""A site's cohort in one run. What is about to leave is written into the site's archive first."""

from pathlib import Path

from ocufed.data.site import SiteData
from ocufed.groups.cohort import Cohort, terms_of
from ocufed.groups.head_sums import Covers
from ocufed.groups.history import RECORD_FILE, Archive, Released, as_bits, read_record
from ocufed.groups.register import Register
from ocufed.stored.runs import DIGESTS_FILE, STATE_FOLDER


def cohort_in(run: Path, data: SiteData, min_cell: int, archive: Archive) -> Cohort:
    """Return the cohort that the run in this folder has settled, or else the one that it would settle."""
    if (run / RECORD_FILE).exists():
        record = read_record(run / RECORD_FILE)
        # A server could send another study under the id of a run.
        return Cohort(data, min_cell, archive, record if record.terms == terms_of(data.study) else None)
    # An earlier release began a run that has digests and checkpoints, but no record.
    inherited = (run / DIGESTS_FILE).exists() and any((run / STATE_FOLDER).glob("*"))
    return Cohort(data, min_cell, archive, inherited=inherited)


class CohortInRun:
    def __init__(self, run: Path, cohort: Cohort, archive: Archive) -> None:
        self._run, self.cohort, self._archive = run, cohort, archive
        self.record = cohort.record
        archive.write(self.record, run)

    def as_of_now(self) -> Cohort:
        """Return the same cohort, beside all that the site has released by now in any run."""
        return Cohort(self.cohort.offered, self.cohort.min_cell, self._archive, self.record)

    def note_counts(self, register: Register) -> None:
        self._store(self.record.with_counts(register.admitted))

    def note_sums(self, covers: Covers) -> None:
        """Record the head's sums, and the sites whose own are added to them."""
        assert self.cohort.sums
        sums = [(name, as_bits(row)) for name, row in self.cohort.sums.rows.items()]
        self._store(self.record.model_copy(update={"sums": sums, "covers": dict(covers)}))

    def _store(self, record: Released) -> None:
        if record != self.record:
            self._archive.write(record, self._run)
            self.record = record
