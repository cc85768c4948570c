"""What is kept of a screening: the day, its patients, their photographs and their verdicts."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from ocufed.inference.decision import FindingScore, UsedThreshold
from ocufed.inference.screening.decisions import NO_DECISION, NO_REFERRAL, REFER, RETAKE
from ocufed.inference.screening.options import PatientOptions
from site_data_prep.crops.crop import Box, Crop
from site_data_prep.digests import exact_digest
from site_data_prep.site import Preprocessing

WAITING = "waiting"
"""Stands for the decision until a patient's photographs have been scored."""
BY_URGENCY = (REFER, RETAKE, NO_DECISION, NO_REFERRAL, WAITING)
VERDICTS = (REFER, RETAKE, NO_REFERRAL)


def now() -> datetime:
    """Return the time with this computer's zone, so that a day and a month are the clinic's own."""
    return datetime.now(UTC).astimezone()


class Choice(NamedTuple):
    """What a grader can say of one finding in one photograph."""

    # As a site's sheet spells it.
    label: str
    title: str
    is_disease: bool


class ScreenedFinding(BaseModel):
    title: str
    # The column in which the model's study looks for its labels, and their scale if they are grades.
    column: str
    scale: str | None
    choices: list[Choice]

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    def is_disease(self, label: str | None) -> bool:
        return any(each.label == label and each.is_disease for each in self.choices)


class ScreeningModel(BaseModel):
    """What a day must know of its model, even when the file has gone."""

    path: Path
    identity: str
    study: str
    arm: str
    data_note: str
    preprocessing: Preprocessing
    # Those that have a score of disease, by name.
    findings: dict[str, ScreenedFinding]

    @property
    def name(self) -> str:
        """The model's name on a page or a sheet. The checksum tells files of one name apart."""
        return f"{self.study}, {self.arm} ({self.path.name}, checksum {self.identity[:8]})"

    @property
    def is_of_eyes(self) -> bool:
        """Whether a photograph shows one eye."""
        return self.preprocessing.images == "fundus"


class Settings(BaseModel):
    """What the user chooses for a day, besides its model."""

    folder: Path
    options: PatientOptions = PatientOptions()
    # By finding, in place of the model's own.
    thresholds: dict[str, float] = {}


class Day(BaseModel):
    number: int = Field(default=0, exclude=True)
    begun: datetime
    model: ScreeningModel
    settings: Settings
    thresholds: dict[str, UsedThreshold]
    # It rises with every change that calls for new decisions.
    revision: int = 0
    # The folder's `signature` when every file had been accounted for. Empty until then.
    accounted_for: str = ""
    notes: list[str] = []
    withdrawn: int = 0

    @property
    def date(self) -> str:
        return f"{self.begun.day} {self.begun:%B %Y}"

    @property
    def title(self) -> str:
        return f"Screening of {self.date}"

    @property
    def referring(self) -> list[str]:
        """The findings that send a patient on."""
        return [name for name, each in self.thresholds.items() if each.refers]

    def reopened(self) -> "Day":
        """Return the day as one that must be decided again. Until then, nobody is cleared."""
        return self.model_copy(update={"revision": self.revision + 1, "accounted_for": ""})


class DrawnBox(BaseModel, allow_inf_nan=False):
    """A crop that a person drew, in the pixels of the upright original."""

    box: Box
    angle: float = 0.0
    oval: bool = False

    def crop(self) -> Crop:
        return Crop(self.box, self.angle, oval=self.oval)


class Reading(BaseModel):
    """What the model made of one picture, under one crop."""

    # By finding. None if the picture cannot be read or cropped.
    scores: dict[str, float] | None
    caution: str = ""
    advice: str = ""
    blank: bool = False
    # False if the file holds no picture that could be shown.
    is_picture: bool = True
    # From the training data, whose own photographs lie at about 1.
    distance: float | None = None


class ScreenedPhotograph(BaseModel):
    source: str
    # Its content mark. Empty if the file is missing.
    mark: str
    eye: str
    # Whether it is beyond doubt this patient's, and of this eye.
    is_settled: bool
    box: DrawnBox | None = None
    # None while it waits, and if the file is missing.
    reading: Reading | None = None

    @property
    def scores(self) -> dict[str, float]:
        return (self.reading and self.reading.scores) or {}

    @property
    def can_be_labelled(self) -> bool:
        return self.is_settled and bool(self.scores)

    @property
    def is_sound(self) -> bool:
        return self.can_be_labelled and not (self.reading and self.reading.caution)


class Assessment(BaseModel):
    """What the model says of a patient, and on which photographs."""

    patient: str
    decision: str
    reason: str
    still_open: str
    scores: dict[str, FindingScore]
    only_eye: str
    photographs: list[ScreenedPhotograph]

    @property
    def has_a_picture(self) -> bool:
        """Whether any of the patient's files holds a picture that a grader could judge."""
        return any(each.reading and each.reading.is_picture for each in self.photographs)

    def evidence(self) -> str:
        """Return a digest of all that a grader goes by. A verdict stands only while that is the same."""
        pictures = sorted(repr((each.mark, each.eye, each.is_settled, each.box)) for each in self.photographs)
        calls = {name: each.reaches for name, each in self.scores.items()}
        return exact_digest(
            repr((self.patient, pictures, self.only_eye, self.decision, calls, self.still_open))
        )


class Verdict(BaseModel):
    decision: str
    grader: str
    time: datetime
    note: str
    # By a photograph's mark and then by finding. What is not here is unknown.
    labels: dict[str, dict[str, str]]
    # What the model had said, and on what.
    model_decision: str
    model_scores: dict[str, FindingScore]
    evidence: str


class Change(BaseModel):
    """A drawn box, a recorded eye or a referral that fell away, for the patient's history."""

    what: str
    grader: str = ""
    time: datetime


class ScreenedPatient(BaseModel):
    """One patient on one day."""

    number: int = Field(default=0, exclude=True)
    day: int
    position: int
    said: Assessment
    evidence: str
    # L or R, if a grader recorded that the patient has this eye alone.
    recorded_eye: str = ""
    # The latest comes last. None is ever replaced.
    verdicts: list[Verdict] = []
    changes: list[Change] = []
    # The folder no longer has the patient, who stays listed for a referral or a verdict.
    has_left: bool = False

    @property
    def verdict(self) -> Verdict | None:
        """The latest verdict, if it was given on today's evidence."""
        return next((each for each in self.verdicts[-1:] if each.evidence == self.evidence), None)

    @property
    def outdated(self) -> Verdict | None:
        """The latest verdict, if it was given on other evidence."""
        return next((each for each in self.verdicts[-1:] if each.evidence != self.evidence), None)

    @property
    def outcome(self) -> str:
        """The verdict that stands, or else the model's decision. An outdated verdict can only add care."""
        if self.verdict:
            return self.verdict.decision
        if self.outdated and self.outdated.decision != NO_REFERRAL:
            return min(self.said.decision, self.outdated.decision, key=BY_URGENCY.index)
        return self.said.decision

    @property
    def version(self) -> str:
        """What a page has shown. A change that names an older version is refused."""
        return f"{self.evidence}-{len(self.verdicts)}-{len(self.changes)}"
