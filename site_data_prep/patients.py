"""Who is who: patient ids from every source, joined wherever two photographs are identical."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from site_data_prep.duplicates import Match, Sets, find_matches, find_turned_copies, sketches_of
from site_data_prep.journal import Journal
from site_data_prep.labels.entries import Entry


@dataclass
class Patients:
    # The patient in the manifest, by source.
    of: dict[str, str]
    # Each set of identical photographs.
    copies: list[list[Entry]]
    doubts: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def conflicting(copies: list[Entry]) -> bool:
    return len({entry.label for entry in copies} - {""}) > 1


def group_patients(
    entries: list[Entry], known_copies: list[tuple[str, str]], journal: Journal, fundus: bool
) -> Patients:
    """A photograph without a patient id is a patient of its own, named after its source."""

    def fingerprint_at(position: int) -> np.ndarray:
        return journal.fingerprint(entries[position].source)

    matches = list(find_matches(sketches_of(len(entries), fingerprint_at), fingerprint_at, fundus))
    places = {entry.source: position for position, entry in enumerate(entries)} if known_copies else {}
    matches += [
        Match(min(places[one], places[other]), max(places[one], places[other]), identical=True)
        for one, other in known_copies
        if one in places and other in places
    ]

    pictures, people = Sets(len(entries)), Sets(len(entries))
    first_with_id: dict[str, int] = {}
    for position, entry in enumerate(entries):
        if entry.patient:
            people.join(position, first_with_id.setdefault(entry.patient, position))
    for match in matches:
        if match.identical:
            pictures.join(match.earlier, match.later)
            people.join(match.earlier, match.later)

    for earlier, later in find_turned_copies(len(entries), fingerprint_at, fundus):
        people.join(earlier, later)

    names: dict[int, str] = {}
    for patient, position in sorted(first_with_id.items()):
        names.setdefault(people.first(position), patient)
    result = Patients(
        {
            e.source: names.get(people.first(at), entries[people.first(at)].source)
            for at, e in enumerate(entries)
        },
        [[entries[position] for position in copies] for copies in pictures.of_several()],
    )

    for copies in filter(conflicting, result.copies):
        for entry in copies:
            other = next(copy for copy in copies if copy.label not in ("", entry.label))
            result.doubts[entry.source].append(
                f"Identical to {other.source}, which has the label {other.label}"
            )
    for match in matches:
        if people.first(match.earlier) != people.first(match.later):
            pair = (entries[match.earlier].source, entries[match.later].source)
            for source, alike in (pair, pair[::-1]):
                if not result.doubts[source]:
                    result.doubts[source].append(
                        f"Very like {alike}: if it is the same person, give both one id"
                    )
    return result
