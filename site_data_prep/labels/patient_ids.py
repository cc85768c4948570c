"""Patient ids for photographs to which the sheet gives none."""

import re

from site_data_prep.labels.entries import Entry
from site_data_prep.outcome import Outcome

_NAME_AND_EYE = re.compile(r"(.*\d)[_ -](left|right|l|r|od|os)\.\w+", re.IGNORECASE)


def _patient_in_name(source: str) -> str:
    """Kaggle's 10_left.jpeg and 10_right.jpeg are the eyes of patient 10."""
    match = _NAME_AND_EYE.fullmatch(source.rpartition("/")[2])
    return match[1] if match else ""


def complete_patient_ids(entries: list[Entry], outcomes: dict[str, Outcome], notes: list[str]) -> None:
    """The sheet comes first, then DICOM tags. File names count only where neither gives any id."""
    for entry in entries:
        entry.patient = entry.patient or outcomes[entry.source].patient
    if any(entry.patient for entry in entries):
        notes += _lost_zeros({entry.patient for entry in entries})
        return
    for entry in entries:
        entry.patient = _patient_in_name(entry.source)
    if example := next((entry for entry in entries if entry.patient), None):
        notes.append(
            f"Patients were read from the file names: {example.source} is patient {example.patient}."
        )


def _lost_zeros(ids: set[str]) -> list[str]:
    """Excel turns 007 into 7 in one cell and not in the next. Only the hospital knows if they differ."""
    padded = min((each for each in ids if re.match("0+[^0]", each) and each.lstrip("0") in ids), default="")
    note = (
        f"The ids {padded} and {padded.lstrip('0')} were taken for two patients. If they are one, "
        "write the id the same way in every row."
    )
    return [note] if padded else []


def mostly_identified(entries: list[Entry]) -> bool:
    """Whether the site can be said to have patient ids."""
    return sum(bool(entry.patient) for entry in entries) > len(entries) / 2
