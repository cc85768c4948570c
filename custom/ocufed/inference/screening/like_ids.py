"""Ids that may be a slip for another patient's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from ocufed.inference.screening.records import EYE_NAMES, Patient, Photograph
from site_data_prep.labels.patient_ids import id_key


def possible_slips(
    patients: list[Patient], is_alarming: Callable[[Photograph], bool]
) -> dict[Patient, list[Photograph]]:
    """Return, by patient, the alarming photographs that a slip in the id may have given to somebody else."""
    counts = Counter(len(each.photographs) for each in patients)
    usual = max(counts, key=lambda count: (counts[count], count))
    has_sheet = any(each.rows for each in patients)
    by_look = _index(patients, lambda id_: [_as_it_looks(id_)])
    by_part, by_slip = _index(patients, _parts), _index(patients, _within_one_slip)
    found = defaultdict(list)
    for holder in patients:
        alarming = [each for each in holder.photographs if each.present and is_alarming(each)]
        lone, unexpected = len(holder.photographs) == 1, has_sheet and not holder.rows
        if not alarming or (has_sheet and not unexpected and not lone):
            continue
        # `101 retake` and `IMG_101` hold 101.
        alike = [each for part in {_as_it_looks(holder.id), *_parts(holder.id)} for each in by_look[part]]
        near = [each for key in _within_one_slip(holder.id) for each in by_slip[key]] if lone else []
        alike += by_part[_as_it_looks(holder.id)] if lone else []
        for photograph in alarming:
            short = [each for each in near if unexpected or _is_short(each, photograph.eye, usual)]
            for patient in {*alike, *short} - {holder}:
                found[patient].append(photograph)
    return found


def _index(patients: list[Patient], keys: Callable[[str], Iterable[str]]) -> dict[str, list[Patient]]:
    index = defaultdict(list)
    for patient in patients:
        for key in keys(patient.id):
            index[key].append(patient)
    return index


def _is_short(patient: Patient, eye: str, usual: int) -> bool:
    """Return whether the patient has fewer photographs than most, or fewer of this eye than the other."""
    eyes = Counter(each.eye for each in patient.photographs)
    return len(patient.photographs) < usual or (eye in EYE_NAMES and eyes[eye] < max(eyes["L"], eyes["R"]))


def _within_one_slip(id_: str) -> set[str]:
    """Return the id whole and without each character. Ids that one typing error parts share one of these."""
    key = id_key(id_)
    return {key[:at] + key[at + 1 :] for at in range(len(key) + 1)}


def _parts(id_: str) -> set[str]:
    """Return how each run of an id's words and numbers looks. A copy's number, as in `(2)`, is no part."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"\(\d\)$", "", id_))
    runs = (words[start:end] for end in range(len(words) + 1) for start in range(end))
    return {_as_it_looks(" ".join(run)) for run in runs}


def _as_it_looks(id_: str) -> str:
    """Return one text for ids that differ in punctuation, width, leading zeros, or O and l for 0 and 1."""
    key = id_key(unicodedata.normalize("NFKC", id_))
    text = re.sub(r"(?<=\d)[oli]|[oli](?=\d)", lambda letter: "0" if letter[0] == "o" else "1", key)
    return re.sub(r"[\W_]", "", re.sub(r"(?<!\d)0+(?=\d)", "", text))
