"""What a run knows about itself: `summaries/run.json`. It names no patient and no file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from ocufed.errors import OcufedError
from ocufed.study.schema import Study
from site_data_prep.site import Preprocessing

RUN_FILE = Path("summaries/run.json")
EVALUATION_FILE = Path("summaries/evaluation.json")
STATE_FOLDER = "state"
GLOBAL = "global"
FINAL = -1
"""The fold of final models, in which every patient trains. A list by fold has it last."""
ABORTED = "The job was aborted"

Phrase = Annotated[str, StringConstraints(max_length=200)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Machine(Record):
    """All that must be the same for a run to repeat exactly."""

    device: Literal["cpu", "cuda"]
    processor: Phrase
    threads: int
    precision: Literal["float32", "bfloat16"]
    """Of training steps."""
    feature_precision: Literal["float32", "bfloat16"] = "float32"
    versions: dict[Phrase, Phrase]


class SplitSizes(Record):
    """Labelled images."""

    train: int
    validation: int
    test: int
    pretrain: int = 0
    """The images of the training patients, with or without a label."""


class SiteDescription(Record):
    """Under differential privacy it has no counts: `folds` is empty, and the numbers are 0."""

    preprocessing: Preprocessing
    grading_scale: Literal["icdr", "messidor"] | None
    has_patient_ids: bool
    kept: int = 0
    """Images in the manifest: the labelled, the unlabelled and those outside the label scheme."""
    excluded: dict[Phrase, int] = {}
    """Files and rows that preparation left out, by kind of reason."""
    unlabelled: int = 0
    outside_scheme: int = 0
    folds: list[SplitSizes] = []
    """With `FINAL` at the end, if the study has final models."""
    min_cell: int
    releases_models: bool
    machine: Machine


class Validation(Record):
    loss: float
    images: int
    correct: int | None
    """Images whose most probable class is the right one. None in pretraining."""


class Training(Record):
    loss: float
    images: int


class RoundRecord(Record):
    number: int
    """From 1."""
    training: dict[str, Training]
    """By site. In a pooled phase, one site stands for all."""
    validation: dict[str, Validation] = {}
    """Of the model that ended this round, by site as above. A site with too few patients sends none."""
    mu: float = 0.0
    absent: list[str] = []
    seconds: float


class PhaseRecord(Record):
    rounds: list[RoundRecord] = []
    kept: dict[str, int] = {}
    """The round whose model is the result: under `global`, or by site where each keeps its own."""
    finished: bool = False
    stepped_back: bool = False
    unconverged: list[str] = []
    """Whose search for a head ran out of rounds: `global`, or sites."""
    clipped: int = 0
    """Values of the sites' updates that were too large for secure aggregation, and were cut."""
    given: Literal["model", "encoder"] | None = None
    """What the phase took from the model of `--init`. Runs of format 1 may not say."""

    def step_back(self) -> None:
        """After a damaged checkpoint: forget the last round, or all of them if that was tried before."""
        cut = 0 if self.stepped_back else len(self.rounds) - 1
        again = {site for each in self.rounds[cut:] for site in each.training}
        self.kept = {site: number for site, number in self.kept.items() if site not in again}
        self.rounds, self.stepped_back = self.rounds[:cut], True


class Traffic(Record):
    """The sum of one kind of entry in a site's gate log."""

    kind: Phrase
    messages: int
    bytes: int
    pooled: bool = False
    """Sent for a pooled arm, which no hospital can run."""


class FoldEstimate(Record):
    """A figure of the folds' models on their test images, which stands in for the final model's."""

    site: Phrase
    external: bool = False
    metric: Phrase
    value: float
    low: float | None = None
    high: float | None = None
    images: int | None = None
    patients: int | None = None
    note: Phrase | None = None
    """A code of `evaluation.estimates.Note`."""


class Provenance(Record):
    """What only the server knows of a finished model."""

    threshold: float | None
    threshold_problem: Phrase | None
    trained_at: tuple[Phrase, ...]
    started_from: Phrase | None
    pretrained_weights: Phrase | None = None
    estimates: tuple[FoldEstimate, ...] = ()


class RunRecord(Record):
    format_version: Literal[1] = 1
    study: Study
    study_file: str
    """The study as YAML: what its author set, with any changes from the command line."""
    simulated: bool
    init: str | None = None
    """Describes the model file that gave the starting weights."""
    init_trained_at: list[str] = []
    """The sites whose images had trained that model."""
    pretrained: dict[str, str | None] = {}
    """By arm: the published weights that it goes back to, with their checksum and licence."""
    left_out: list[str] = []
    """Pooled arms of the study file, which only a simulation can run."""
    versions: dict[str, str]
    started: str
    finished: str | None = None
    failure: str | None = None
    sites: dict[str, SiteDescription] = {}
    phases: dict[str, PhaseRecord] = {}
    """By `Phase.key`."""
    steps_done: int = 0
    """How many steps of the plan are finished."""
    missing: list[str] = []
    """Sites that stopped answering, and without which the study and its evaluation went on."""
    traffic: dict[str, list[Traffic]] = {}

    def remaining(self, sites: Iterable[str]) -> list[str]:
        return [site for site in sites if site not in self.missing]


def find_run(folder: Path) -> Path:
    """The run in `folder`: the folder itself, or the one inside a folder from `download_job`."""
    for candidate in (folder, folder / "ocufed", folder / "workspace" / "ocufed"):
        if (candidate / RUN_FILE).is_file():
            return candidate
    raise OcufedError(
        f"{folder} holds no run ({RUN_FILE} is missing). "
        "Give the --out folder of `ocufed simulate`, or a folder from `download_job`."
    )


def read_run(run: Path) -> RunRecord:
    try:
        return RunRecord.model_validate_json((run / RUN_FILE).read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format_version",):
            raise OcufedError(f"{run} was written by a newer Ocufed. Upgrade to open it.") from None
        raise OcufedError(
            f"{run / RUN_FILE} is damaged ({problem['msg']}). Restore it from a copy."
        ) from None
