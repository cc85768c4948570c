"""What a DICOM file says about its patient, its eye and its day."""

from pathlib import Path
from typing import NamedTuple

from site_data_prep.formats.dicom import PHOTOGRAPHIC_MODALITIES, read_tags


class PatientTags(NamedTuple):
    patient: str
    issuer: str
    # L or R. DICOM's B, for both, and U, for unpaired, name no eye.
    eye: str
    # As DICOM writes it: 20200105.
    day: str
    # The name and the date of birth. They tell people apart who share an id, and are never written.
    person: tuple[str, str]
    # False for a scan or a report.
    is_photograph: bool


def patient_tags(path: Path) -> PatientTags | None:
    """Return None for a file of another format, or a damaged one."""
    if (tags := read_tags(path)) is None:
        return None

    def first(*keywords: str) -> str:
        return next(filter(None, (str(tags.get(keyword) or "").strip() for keyword in keywords)), "")

    eye = first("ImageLaterality", "Laterality").upper()
    return PatientTags(
        patient=first("PatientID"),
        issuer=first("IssuerOfPatientID"),
        eye=eye if eye in ("L", "R") else "",
        day=first("AcquisitionDateTime", "AcquisitionDate", "StudyDate", "SeriesDate", "ContentDate")[:8],
        person=(first("PatientName").casefold().strip("^ "), first("PatientBirthDate")),
        is_photograph=first("Modality") in PHOTOGRAPHIC_MODALITIES,
    )
