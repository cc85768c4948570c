"""Which prepared photographs a site keeps, and which of those a person should look at."""

from dataclasses import dataclass, replace

from site_data_prep.crops.crop import Crop
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.image_record import ImageRecord
from site_data_prep.labels.entries import Entry, mostly_identified
from site_data_prep.manifest import Kept, as_listed, own_doubts
from site_data_prep.patients import Patients
from site_data_prep.review.corrections import Correction, Decisions, doubt_key

_UNDECIDED = Correction("reset")


def crops_wanted(entries: list[Entry], decisions: Decisions) -> dict[str, Crop | None]:
    """Return each source to prepare, with its drawn box. What was excluded at review is not even read."""
    decided = {entry.source: decisions.get(entry.source, _UNDECIDED) for entry in entries}
    return {source: each.crop() for source, each in decided.items() if each.action != "exclude"}


def sift(
    entries: list[Entry], records: dict[str, ImageRecord], decisions: Decisions, exclude_poor_quality: bool
) -> tuple[list[Entry], list[Exclusion]]:
    """Return the entries to keep, and the reasons for leaving out the others."""
    kept, dropped = [], []
    for entry in entries:
        record, decision = records.get(entry.source), decisions.get(entry.source, _UNDECIDED)
        if record is None:
            category, reason = Category.BY_REVIEWER, "Excluded by hand at review."
        elif record.category:
            category, reason = record.category, record.reason
        elif exclude_poor_quality and not all(map(decision.accepts, record.faults)):
            category, reason = Category.POOR_QUALITY, "; ".join(record.faults) + "."
        else:
            kept.append(entry)
            continue
        dropped.append(Exclusion(entry.source, category, reason, entry.patient))
    return kept, dropped


def doubts_in_site(entries: list[Entry], patients: Patients) -> dict[str, list[str]]:
    """Return, by source, the doubts that come from its row of the sheet and from the other photographs."""
    has_labels, has_ids = any(entry.label for entry in entries), mostly_identified(entries)
    doubts = {}
    for entry in entries:
        found = doubts[entry.source] = [as_listed(doubt) for doubt in patients.doubts.get(entry.source, [])]
        if has_labels and not entry.label:
            found.append("It has no label")
        if has_ids and not entry.patient_id:
            found.append("It has no patient id")
    return doubts


def with_doubts(
    entries: list[Entry], records: dict[str, ImageRecord], patients: Patients, decisions: Decisions
) -> list[Kept]:
    """Return the manifest's rows, each with the doubts that are open and those that were accepted."""
    in_site, kept = doubts_in_site(entries, patients), []
    for entry in entries:
        record, accepts = records[entry.source], decisions.get(entry.source, _UNDECIDED).accepts
        doubts = [*own_doubts(record), *in_site[entry.source]]
        unsettled = tuple(doubt for doubt in doubts if not accepts(doubt))
        kept.append(Kept(entry, record, patients.of[entry.source], unsettled, tuple(filter(accepts, doubts))))
    return kept


def without_mention(review: str, sources: list[str]) -> str:
    """Return a cell of the manifest's column `review` without the doubts that name one of `sources`."""
    return "; ".join(doubt for doubt in review.split("; ") if not _mentions(doubt, sources))


def _mentions(doubt: str, sources: list[str]) -> bool:
    return any(f" {as_listed(source)}{end}" in doubt for source in sources for end in ":,")


@dataclass(frozen=True)
class LastReview:
    """What the site held when its review page was last written.

    An acceptance that was typed, or saved by an earlier release, does not list its doubts. It covers those
    that this page had cause to show: all of them in a new site.
    """

    records: dict[str, ImageRecord]
    # The label and the patient of each row of the manifest, by source.
    rows: dict[str, tuple[str, str]]

    def cover_own_doubts(self, decisions: Decisions, records: dict[str, ImageRecord]) -> Decisions:
        """Return the acceptances that list no doubts, each with those of the picture itself."""
        covering = {}
        for source, each in decisions.items():
            if each.action == "accept" and each.doubts is None and source in records:
                seen = self.records.get(source)
                is_same_crop = seen and seen.image and seen.image == records[source].image
                shown = own_doubts(seen if seen and is_same_crop else records[source])
                covering[source] = replace(each, doubts=tuple(sorted(map(doubt_key, shown))))
        return covering

    def cover_doubts_in_site(
        self, covering: Decisions, entries: list[Entry], patients: Patients
    ) -> Decisions:
        """Return those acceptances, each with the doubts that rest on rows that have not changed."""
        if not covering:
            return {}
        now = {entry.source: (entry.label, patients.of[entry.source]) for entry in entries}
        changed = [source for source, row in now.items() if self.rows and self.rows.get(source) != row]
        in_site, covered = doubts_in_site(entries, patients), {}
        for source, each in covering.items():
            doubts = [] if source in changed else in_site.get(source, [])
            keys = {doubt_key(doubt) for doubt in doubts if not _mentions(doubt, changed)}
            covered[source] = replace(each, doubts=tuple(sorted(keys.union(each.doubts or ()))))
        return covered
