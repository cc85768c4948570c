"""Keeping withdrawn patients out when a site is prepared again, and nobody else.

A withdrawn patient is known by their id and by their photographs' content. A file's name alone does not
decide, since cameras reuse names. What is kept out is counted in the site's tables, and not named.
"""

from dataclasses import replace
from pathlib import Path

from site_data_prep.digests import content_mark, exact_digest
from site_data_prep.image_record import ImageRecord
from site_data_prep.journal import Journal
from site_data_prep.labels.entries import Labelling
from site_data_prep.review.gathering import Gathered
from site_data_prep.withdrawn import NAMELESS, Withdrawal, are_alike, likeness, mark_under_name

_MOST_NAMED = 5


def keep_out(labelling: Labelling, withdrawals: list[Withdrawal], images: Path) -> None:
    """Take the withdrawn patients' photographs and rows out of `labelling`."""
    if not withdrawals:
        return
    everyone = Withdrawal().merged(*withdrawals)
    rows = {(each.source, each.patient_id) for each in labelling.entries}
    rows |= {(each.source, each.patient) for each in labelling.exclusions}
    ids = {patient for _, patient in rows if everyone.has_id(patient)}
    theirs, other_ids, undecided = set(), set(), []
    for source, patient in sorted(rows):
        mark = "" if patient in ids else content_mark(images / source)
        if mark in everyone.contents and (images / source).stat().st_size:
            theirs.add((source, patient))
            # As everywhere in a site, identical photographs are one patient's.
            other_ids |= {patient} - {""}
        elif patient in ids or mark_under_name(source, mark) in everyone.contents:
            theirs.add((source, patient))
        elif not patient and everyone.has_path(source) and exact_digest(source) not in everyone.likenesses:
            theirs.add((source, patient))
            if mark:
                undecided.append(source)

    def stays(source: str, patient: str) -> bool:
        return (source, patient) not in theirs and patient not in other_ids

    before = len(labelling.entries) + len(labelling.exclusions)
    labelling.entries = [each for each in labelling.entries if stays(each.source, each.patient_id)]
    labelling.exclusions = [
        each
        for each in labelling.exclusions
        if stays(each.source, each.patient)
        and not everyone.has_namesake(each.source, each.category, each.patient)
    ]
    labelling.exclusions += [NAMELESS] * (before - len(labelling.entries) - len(labelling.exclusions))
    if other_ids:
        labelling.notes.append(
            f"Left out, because a photograph under the id is a withdrawn patient's: {_listed(other_ids)}. "
            "If that is another person, correct the sheet or the file."
        )
    if undecided:
        labelling.notes.append(
            f"Left out, because a withdrawn photograph had the same name: {_listed(set(undecided))}. "
            "If that is another person, rename the file or give it a patient id."
        )


def keep_out_saved_again(
    labelling: Labelling,
    withdrawals: list[Withdrawal],
    records: dict[str, ImageRecord],
    journal: Journal,
    kind: str,
) -> None:
    """Take out of `labelling` and `records` each withdrawn photograph that was saved again under its name."""
    known = [pair for each in withdrawals for pair in each.likenesses.items()]
    if not known:
        return
    sources = {exact_digest(source): source for source, record in records.items() if record.image}
    again = {
        sources[path]
        for path, earlier in known
        if path in sources and are_alike(earlier, likeness(journal.fingerprint(sources[path])), kind)
    }
    for source in again:
        del records[source]
    labelling.entries = [each for each in labelling.entries if each.source not in again]
    labelling.exclusions += [NAMELESS] * len(again)


def others_corrections(gathered: Gathered, withdrawals: list[Withdrawal], labelling: Labelling) -> Gathered:
    """Return the corrections without those about withdrawn photographs, which an old download may hold."""
    everyone = Withdrawal().merged(*withdrawals)
    staying = {each.source for each in labelling.entries} | {each.source for each in labelling.exclusions}
    corrections = {
        (source, mark): each
        for (source, mark), each in gathered.corrections.items()
        if mark not in everyone.contents and (source in staying or not everyone.has_path(source))
    }
    decisions = {s: each for s, each in gathered.decisions.items() if (s, each.photograph) in corrections}
    return replace(gathered, corrections=corrections, decisions=decisions)


def _listed(names: set[str]) -> str:
    first, more = sorted(names)[:_MOST_NAMED], len(names) - _MOST_NAMED
    return ", ".join(first) + (f" and {more:,} more" if more > 0 else "")
