"""Which prepared photographs a site keeps, and which of those a person should look at."""

from site_data_prep.crops.crop import Crop
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.image_record import ImageRecord
from site_data_prep.labels.entries import Entry, mostly_identified
from site_data_prep.manifest import Kept
from site_data_prep.patients import Patients
from site_data_prep.review.corrections import Corrections


def _action(entry: Entry, decisions: Corrections) -> str:
    return decisions[entry.source].action if entry.source in decisions else ""


def crops_wanted(entries: list[Entry], decisions: Corrections) -> dict[str, Crop | None]:
    """By source, the box drawn at review. What was excluded there is not read, and leaves no picture."""
    return {
        entry.source: decisions[entry.source].crop() if entry.source in decisions else None
        for entry in entries
        if _action(entry, decisions) != "exclude"
    }


def sift(
    entries: list[Entry], records: dict[str, ImageRecord], decisions: Corrections, exclude_poor_quality: bool
) -> tuple[list[Entry], list[Exclusion]]:
    kept, dropped = [], []
    for entry in entries:
        record, accepted = records.get(entry.source), _action(entry, decisions) == "accept"
        if record is None:
            category, reason = Category.BY_REVIEWER, "Excluded by hand at review."
        elif record.category:
            category, reason = record.category, record.reason
        elif exclude_poor_quality and not accepted and record.quality and record.quality.faults:
            category, reason = Category.POOR_QUALITY, "; ".join(record.quality.faults) + "."
        else:
            kept.append(entry)
            continue
        dropped.append(Exclusion(entry.source, category, reason, entry.patient))
    return kept, dropped


def with_doubts(
    entries: list[Entry], records: dict[str, ImageRecord], patients: Patients, decisions: Corrections
) -> list[Kept]:
    has_labels, has_ids = any(entry.label for entry in entries), mostly_identified(entries)
    kept = []
    for entry in entries:
        record = records[entry.source]
        doubts = [*record.doubts, *(record.quality.faults if record.quality else ())]
        doubts += patients.doubts.get(entry.source, [])
        doubts += ["It has no label"] if has_labels and not entry.label else []
        doubts += ["It has no patient id"] if has_ids and not entry.patient else []
        accepted = _action(entry, decisions) == "accept"
        kept.append(Kept(entry, record, patients.of[entry.source], () if accepted else tuple(doubts)))
    return kept
