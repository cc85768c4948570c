"""Merging files of corrections into a site's, and finding the photographs that they are about."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from site_data_prep.digests import content_mark
from site_data_prep.errors import PrepError
from site_data_prep.review.corrections import (
    Correction,
    Corrections,
    Decisions,
    applied_corrections,
    downloads_in,
    is_download,
    read_corrections,
)
from site_data_prep.spelling import as_typed


class Photographs:
    """The files that a site is being prepared from, and what it knows of those that it had before."""

    def __init__(
        self, folder: Path, sources: set[str], earlier: set[tuple[str, str]], marks: set[str]
    ) -> None:
        """`earlier` has each source and its mark at the last run, and `marks` those of any run."""
        self.sources, self.earlier = sources, earlier
        self._folder, self._earlier_marks = folder, marks | {mark for _, mark in earlier}
        self._marks: dict[str, str] = {}
        self._spellings = defaultdict(list)
        for source in sources:
            self._spellings[as_typed(source)].append(source)

    def mark(self, source: str) -> str:
        """Return the content mark of the file as it is now, or "" if there is none."""
        if source not in self._marks:
            self._marks[source] = content_mark(self._folder / source) if source in self.sources else ""
        return self._marks[source]

    def named(self, typed: str) -> str:
        """Return the source that a cell means. Reading a sheet drops spaces, and people type backslashes."""
        fitting = self._spellings.get(as_typed(typed), [])
        exact = [source for source in fitting if source.strip() == typed]
        return typed if typed in self.sources or len(exact or fitting) != 1 else (exact or fitting)[0]

    def know(self, source: str, mark: str) -> bool:
        """Whether a row is about a photograph that the site has or had."""
        return mark in self._earlier_marks or (source in self.sources and mark in ("", self.mark(source)))


@dataclass(frozen=True)
class Gathered:
    corrections: Corrections
    decisions: Decisions
    notes: list[str]


def gather_corrections(site: Path, given: Path | None, photographs: Photographs) -> Gathered:
    """Merge the corrections that the site has applied, those saved into it since, and those `given`."""
    corrections: Corrections = {}
    _merge(corrections, _under_sources(applied_corrections(site), photographs), photographs)
    inside = downloads_in(site)
    beside = downloads_in(given.parent) if given and is_download(given) else []
    for path in [*inside, *beside, *filter(None, [given])]:
        if path in inside or path == given:
            rows = _under_sources(read_corrections(path), photographs)
            _refuse_another_sites(path, rows, corrections, photographs, was_given=path == given)
        else:
            rows = _this_sites_rows(path, photographs)
        _merge(corrections, rows, photographs)
    _follow_renamed(corrections, photographs)

    decisions = {
        source: each
        for (source, mark), each in corrections.items()
        if source in photographs.sources and mark == photographs.mark(source)
    }
    notes = [
        f"{stray} was not read. To apply it, give it with --corrections."
        for stray in sorted(set(site.glob("corrections?*.csv")) - set(inside))
        if not (given and stray.samefile(given))
    ]
    return Gathered(corrections, decisions, notes)


def notes_on_unused(gathered: Gathered, photographs: Photographs) -> list[str]:
    """Return sentences about the corrections whose photographs are no longer there."""
    in_use = {each.photograph for each in gathered.decisions.values()} - {""}
    unused = [
        source
        for (source, mark), each in sorted(gathered.corrections.items())
        if each.action != "reset" and mark not in in_use and source not in gathered.decisions
    ]
    notes = []
    if replaced := [source for source in unused if source in photographs.sources]:
        notes.append(
            f"Photographs that were replaced after their review: {len(replaced):,}, such as {replaced[0]}. "
            "The old decisions do not apply to them."
        )
    if absent := [source for source in unused if source not in photographs.sources]:
        notes.append(f"{len(absent):,} corrections name no photograph in the folder, such as {absent[0]}.")
    return notes


def _under_sources(rows: Corrections, photographs: Photographs) -> Corrections:
    return {(photographs.named(typed), mark): each for (typed, mark), each in rows.items()}


def _this_sites_rows(path: Path, photographs: Photographs) -> Corrections:
    """Return what a download that nobody named says about this site's photographs."""
    try:
        rows = _under_sources(read_corrections(path), photographs)
    except PrepError:
        return {}
    return {key: each for key, each in rows.items() if each.time and photographs.know(*key)}


def _refuse_another_sites(
    path: Path, rows: Corrections, corrections: Corrections, photographs: Photographs, was_given: bool
) -> None:
    if not rows or any(key in corrections or photographs.know(*key) for key in rows):
        return
    # Release 0.1.0 kept no copy, and its own file may hold only corrections of photographs that have gone.
    if was_given or corrections or any(each.time for each in rows.values()):
        raise PrepError(
            f"{path} is about none of these photographs. Is it from another site's review.html? Take it "
            "away and run the command again: the corrections that were applied here are kept."
        )


def _merge(corrections: Corrections, rows: Corrections, photographs: Photographs) -> None:
    """Add the rows that are news. A typed row is about the file as it is now, and is the latest word."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    for (source, mark), row in sorted(rows.items(), key=lambda item: not item[1].time):
        mark = mark or photographs.mark(source)
        last = corrections.get((source, mark))
        if last and _repeats(row, last):
            continue
        time = row.time or max(now, last.time if last else "")
        if not last or time >= last.time:
            corrections[source, mark] = replace(row, time=time, photograph=mark)


def _repeats(row: Correction, last: Correction) -> bool:
    """Whether the row says nothing new. An acceptance that is read twice must not cover later doubts."""
    is_same = (row.action, row.crop()) == (last.action, last.crop())
    return is_same and row.time in ("", last.time) and row.doubts is None


def _follow_renamed(corrections: Corrections, photographs: Photographs) -> None:
    """Give a file that is new under its name the latest decision about its content, if that has left another.

    A copy beside its original gets none: to exclude one of two copies is not to exclude both.
    """
    left = {
        mark: (source, mark) for source, mark in _by_time(corrections) if photographs.mark(source) != mark
    }
    if not left.keys() - {""}:
        return
    for source in sorted(photographs.sources):
        key = source, photographs.mark(source)
        if key[1] and key[1] in left and key not in photographs.earlier:
            old = corrections[left[key[1]]]
            if key not in corrections or corrections[key].time < old.time:
                corrections[key] = old


def _by_time(corrections: Corrections) -> Iterable[tuple[str, str]]:
    return sorted(corrections, key=lambda key: corrections[key].time)
