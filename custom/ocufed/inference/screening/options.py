"""How the user says whose each photograph is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ocufed.errors import OcufedError
from site_data_prep.sheets.columns import Columns
from site_data_prep.sheets.eyes import as_eye

Subfolders = Literal["patients", "outer-patients", "inner-patients", "separate", "ignore"]
# Two fields of each eye, and a second try for each eye.
MOST_PHOTOGRAPHS = 6


@dataclass(frozen=True)
class PatientOptions:
    """The options of `predict` that find patients, under the names of their flags."""

    labels: Path | None = None
    image_column: tuple[str, ...] = ()
    patient_column: str | None = None
    visit_column: str | None = None
    eye_column: str | None = None
    worksheet: tuple[str, ...] = ()
    name_pattern: str | None = None
    folders: Subfolders | None = None
    # By patient, the one eye that they have.
    only_eye: Mapping[str, str] = field(default_factory=dict)
    # For one id at one visit. None is the usual limit.
    most_photographs: int | None = None

    def __post_init__(self) -> None:
        if self.folders not in (None, *get_args(Subfolders)):
            raise OcufedError(f"--folders is one of {', '.join(get_args(Subfolders))}, not {self.folders}.")
        named = (self.image_column, self.patient_column, self.visit_column, self.eye_column, self.worksheet)
        if not self.labels and any(named):
            raise OcufedError("A column or a worksheet was named, but no sheet. Give it with --labels.")
        for patient, eye in self.only_eye.items():
            if as_eye(eye) not in ("L", "R"):
                raise OcufedError(f"--only-eye needs the eye that the patient has, as in {patient}=left.")

    def columns(self, worksheet: str | None) -> Columns:
        """Return where to read in one worksheet. Screening reads no labels."""
        image = self.image_column or None
        return Columns(image, "", self.patient_column, worksheet, self.visit_column, self.eye_column)
