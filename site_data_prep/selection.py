"""Which prepared photographs a site keeps, and which of those a person should look at."""

from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.labels.entries import Entry
from site_data_prep.labels.patient_ids import mostly_identified
from site_data_prep.manifest import Kept
from site_data_prep.outcome import Outcome
from site_data_prep.patients import Patients
from site_data_prep.review.corrections import Correction


def sift(
    entries: list[Entry],
    outcomes: dict[str, Outcome],
    decisions: dict[str, Correction],
    exclude_poor_quality: bool,
) -> tuple[list[Entry], list[Exclusion]]:
    kept, dropped = [], []
    for entry in entries:
        outcome, decision = outcomes[entry.source], decisions.get(entry.source)
        if decision and decision.action == "exclude":
            dropped.append(Exclusion(entry.source, Category.BY_REVIEWER, "Excluded by hand at review."))
        elif outcome.category:
            dropped.append(Exclusion(entry.source, outcome.category, outcome.reason))
        elif exclude_poor_quality and not decision and outcome.quality and outcome.quality.faults:
            dropped.append(
                Exclusion(entry.source, Category.POOR_QUALITY, "; ".join(outcome.quality.faults) + ".")
            )
        else:
            kept.append(entry)
    return kept, dropped


def with_doubts(
    entries: list[Entry], outcomes: dict[str, Outcome], patients: Patients, decisions: dict[str, Correction]
) -> list[Kept]:
    has_labels, has_ids = any(entry.label for entry in entries), mostly_identified(entries)
    kept = []
    for entry in entries:
        outcome = outcomes[entry.source]
        doubts = [*outcome.doubts, *(outcome.quality.faults if outcome.quality else ())]
        doubts += patients.doubts.get(entry.source, [])
        doubts += ["It has no label"] if has_labels and not entry.label else []
        doubts += ["It has no patient id"] if has_ids and not entry.patient else []
        reviewed = entry.source in decisions
        kept.append(Kept(entry, outcome, patients.of[entry.source], () if reviewed else tuple(doubts)))
    return kept
