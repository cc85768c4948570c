"""Holding the id that counts for a photograph against the others that its name, folder and tags have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from ocufed.inference.screening.clues import Clues
from ocufed.inference.screening.records import EYE_NAMES, Photograph
from site_data_prep.labels.patient_ids import id_key

_MISNAMED = "is named unlike the others. Rename it, in place of any photograph that it replaces"


def cross_check(
    clues: Mapping[Photograph, Clues],
    spellings: Mapping[str, str],
    in_sheet: Set[str],
    unlisted: Set[Photograph],
) -> None:
    """Change the owners of the photographs in `clues` whose ids are missing or disagree, and unsettle them.

    `spellings` has every known id by its `id_key`. `in_sheet` are the sheet's ids, and `unlisted` the
    photographs to which a sheet of files gives none.
    """
    with_id: dict[tuple[str, str], list[Photograph]] = defaultdict(list)
    for photograph, found in clues.items():
        for key in _own_ids(photograph, found):
            with_id[key].append(photograph)
    _find_contradictions(clues, spellings, unlisted)
    for photograph, found in clues.items():
        if not photograph.present or (photograph.owners and not (photograph in unlisted and in_sheet)):
            continue
        kin = [
            other for key in _own_ids(photograph, found) for other in with_id[key] if other is not photograph
        ]
        if photograph.owners:
            owners = _owners([other for other in kin if in_sheet & set(other.owners)])
            if owners or in_sheet & set(photograph.owners):
                photograph.owners = owners or photograph.owners
                photograph.unsettled = "has no row with a patient in the sheet"
        elif owners := _owners(kin) or list(filter(None, [spellings.get(id_key(found.by_guess))])):
            photograph.owners, photograph.unsettled = owners, _MISNAMED
    for group in with_id.values():
        # A left and a right eye under one id are one person's. More may share a dummy id.
        if len(group) == 2 and {each.eye for each in group} == EYE_NAMES.keys() and len(_owners(group)) > 1:
            owners = _owners(group)
            for each in group:
                _contest(each, owners)


def _find_contradictions(
    clues: Mapping[Photograph, Clues], spellings: Mapping[str, str], unlisted: Set[Photograph]
) -> None:
    """Unsettle the photographs whose name, folder or tags speak of another patient."""
    owned = {each: found for each, found in clues.items() if len(each.owners) == 1 and each not in unlisted}
    for source in ("in_name", "by_folder", "by_tag"):
        written = {each: getattr(found, source) for each, found in owned.items()}
        ids = {each: spellings.get(id_key(id_), id_) for each, id_ in written.items() if id_}
        differing = [each for each, id_ in ids.items() if id_ != each.owners[0]]
        # Otherwise this source numbers the patients in its own way.
        if 2 * len(differing) <= len(ids):
            for each in differing:
                _contest(each, [ids[each]])
    tagged = defaultdict(list)
    for each, found in owned.items():
        if found.by_tag and len(each.owners) == 1:
            tagged[each.owners[0]].append(each)
    for photographs in tagged.values():
        if len({id_key(clues[each].by_tag) for each in photographs}) > 1:
            for each in photographs:
                each.unsettled = "has another PatientID than the patient's other DICOM files"


def _contest(photograph: Photograph, owners: list[str]) -> None:
    photograph.owners = list(dict.fromkeys([*photograph.owners, *owners]))
    photograph.unsettled = f"may be of patient {' or '.join(photograph.owners)}: the ids disagree"


def _owners(photographs: list[Photograph]) -> list[str]:
    return list(dict.fromkeys(owner for each in photographs for owner in each.owners))


def _own_ids(photograph: Photograph, clues: Clues) -> Iterator[tuple[str, str]]:
    """Yield each id that the file itself has, with where that id is unique."""
    if in_name := clues.in_name or clues.by_guess:
        yield f"names in {photograph.source.rpartition('/')[0]}", id_key(in_name)
    for kind, written in (("folders", clues.by_folder), ("tags", clues.by_tag)):
        if written:
            yield kind, id_key(written)
