"""Which of a site's patients a model has seen, from the model's lineage and the site's records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ocufed.data.site import SiteData
from ocufed.seen.old_runs import taught_in
from ocufed.seen.photographs import Trace, same_photographs, traces_of
from ocufed.seen.records import Memory, Taught
from ocufed.study.records import Lesson


@dataclass(frozen=True)
class Seen:
    """What a site finds of its patients in the lineages of some models."""

    patients: frozenset[str] = frozenset()
    """Those whom its records name."""
    unrecorded: bool = False
    """Whether a model learned at a site of this name, and no record says from whom. Anyone may be seen."""
    namesakes: frozenset[str] = frozenset()
    """Other patients, whose ids a model has seen in a site folder that may be another hospital's."""


def recall(data: SiteData, name: str, lineage: Iterable[Lesson], memory: Memory) -> Seen:
    """Return whom, of the site that is now called `name`, any of these lessons has seen."""
    search = _Search(data, memory)
    rows: set[int] = set()
    namesakes: set[int] = set()
    unrecorded = False
    for lesson in lineage:
        recorded = set()
        for record, is_own in search.records(lesson):
            if record.site in lesson.sites:
                recorded.add(record.site)
                certain, by_id_alone = search.rows_in(record, record.seen_in(lesson), is_own)
                rows, namesakes = rows | certain, namesakes | by_id_alone
        # `ocufed adapt` names a site after its folder.
        names = {name} if lesson.mark else {name, data.folder.resolve().name}
        unrecorded |= bool(names & set(lesson.sites) - recorded)
    patients, others = (frozenset(data.rows["patient"].iloc[sorted(each)]) for each in (rows, namesakes))
    return Seen(patients, unrecorded, others - patients)


class _Search:
    def __init__(self, data: SiteData, memory: Memory) -> None:
        self._data, self._memory = data, memory

    @cached_property
    def _today(self) -> Sequence[Trace]:
        return traces_of(self._data.folder, self._data.manifest)

    def records(self, lesson: Lesson) -> Iterator[tuple[Taught, bool]]:
        """Yield each record of the lesson, and whether it is known to be this hospital's own."""
        if lesson.mark:
            records = list(self._memory.read(lesson.mark))
            yield from records
            if records:
                return
        # A site that dropped out of a study never heard its mark, and has its run's folder too.
        for name, run in self._memory.runs if lesson.study else ():
            for record in taught_in(run, name, lesson, self._data.folder):
                # Crops that were all made anew would look as if nobody had been seen.
                if self._pairs(record):
                    yield record, False

    def rows_in(self, record: Taught, seen: set[str], is_own: bool) -> tuple[set[int], set[int]]:
        """Return today's rows of the record's `seen` patients, and those that only share an id with one.

        Hospitals number their patients alike. So an id counts only in the hospital's own record, or in one
        that has a photograph of today under the same id.
        """
        today, earlier, pairs = self._today, record.photographs, self._pairs(record)
        rows = {row for row, position in pairs if earlier[position].patient in seen}
        by_id = {row for row, trace in enumerate(today) if trace.has_id and trace.patient in seen}
        # Under differential privacy, one patient's photograph must not decide for the others.
        if not (is_own or self._data.study.privacy.epsilon):
            is_own = any(today[row].has_id and today[row].patient == earlier[at].patient for row, at in pairs)
        return (rows | by_id, set()) if is_own else (rows, by_id)

    def _pairs(self, record: Taught) -> set[tuple[int, int]]:
        return same_photographs(self._today, record.photographs, self._data.info.preprocessing.images)
