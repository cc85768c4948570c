"""A run's record of itself, `summaries/run.json`, and how its summaries are read and written."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from ocufed.errors import OcufedError
from ocufed.stored.checkpoints import write_durably
from ocufed.stored.plans import StoredPlan
from ocufed.stored.upgrades.runs import (
    EVALUATION_FORMAT,
    RUN_FORMAT,
    NewerFormat,
    upgrade_evaluation,
    upgrade_run,
)
from ocufed.study.findings import labellers_of
from ocufed.study.plan import Plan
from ocufed.study.records import Lesson, Record, SiteDescription, Traffic, Training, Validation
from ocufed.study.schema import Study

RUN_FILE = Path("summaries/run.json")
EVALUATION_FILE = Path("summaries/evaluation.json")
DIGESTS_FILE = "data.json"
"""In a run's folder at a site: the digests of its data, written when a task first reads them."""
STATE_FOLDER = "state"
ABORTED = "The job was aborted"

Summary = TypeVar("Summary", bound=BaseModel)


class RoundRecord(Record):
    number: int
    """Counted from 1."""
    training: dict[str, Training]
    """By site, or under masks for `ALL_SITES`. In a pooled stage, one site stands for all."""
    validation: dict[str, Validation] = {}
    """Likewise, for the model that ended this round. A site with too few patients sends none."""
    settings: dict[str, float] = {}
    """What the method set for this round."""
    present: list[str] = []
    """The sites that answered, where `training` does not name them."""
    absent: list[str] = []
    seconds: float

    @property
    def sites(self) -> list[str]:
        """The sites that answered."""
        return self.present or list(self.training)


class StageRecord(Record):
    rounds: list[RoundRecord] = []
    kept: dict[str, int] = {}
    """The round whose model is the result: under `global`, or by site where each keeps its own."""
    finished: bool = False
    stepped_back: bool = False
    unconverged: list[str] = []
    """The holders (`global`, or sites) of the heads whose search ran out of rounds."""
    clipped: int = 0
    """Values of the sites' updates that were too large for secure aggregation, and were cut."""
    from_init: Literal["model", "encoder", "unknown"] | None = None
    """What the stage took from the model of `--init`: all of it, only its encoder, or it was not recorded."""
    public_site: str | None = None
    """The site that summarised a private head's public photographs. None if the head had none."""
    uncalibrated: bool = False
    """Whether a private head spends all its steps on descent, as it did when the stage began."""

    def step_back(self) -> None:
        """Forget the last round after a damaged checkpoint, or all rounds if that was tried before."""
        cut = 0 if self.stepped_back else len(self.rounds) - 1
        again = {site for each in self.rounds[cut:] for site in each.sites}
        self.kept = {site: number for site, number in self.kept.items() if site not in again}
        self.rounds, self.stepped_back = self.rounds[:cut], True


class RunRecord(Record):
    """All that the server knows of a run, but for its figures. It names no patient and no file."""

    study: Study
    study_file: str
    """The study as YAML: what its author set, with any changes from the command line."""
    stored_plan: StoredPlan = Field(alias="plan", repr=False)
    simulated: bool
    init: str | None = None
    """Describes the model file that gave the starting weights."""
    init_trained_at: list[str] = []
    """The sites whose images had trained that model."""
    lineages: dict[str, tuple[Lesson, ...]] | None = None
    """Of each given model by arm, and of the starting one. None if the run's release set nobody aside."""
    pretrained: dict[str, str | None] = {}
    """By arm: the published weights that it goes back to, with their checksum and licence."""
    left_out: list[str] = []
    """Pooled arms of the study file, which only a simulation can run."""
    versions: dict[str, str]
    started: str
    finished: str | None = None
    failure: str | None = None
    sites: dict[str, SiteDescription] = {}
    stages: dict[str, StageRecord] = {}
    """By `Stage.key`."""
    steps_done: int = 0
    """How many steps of the plan are finished."""
    missing: list[str] = []
    """Sites that stopped answering, and without which the study and its evaluation went on."""
    traffic: dict[str, list[Traffic]] = {}
    grades_unchecked: bool = False
    """Whether numbers were taken for retinopathy grades even at sites that record no grading scale."""

    @cached_property
    def plan(self) -> Plan:
        """The plan that the run followed."""
        return self.stored_plan.load()

    @model_validator(mode="after")
    def _plan_can_be_loaded(self) -> "RunRecord":
        if not self.plan.steps:
            raise ValueError("its plan is empty")
        return self

    @property
    def labellers(self) -> dict[str, list[str]]:
        """The sites that take part in each finding, once all have enrolled."""
        return labellers_of(self.study, self.sites)

    def remaining(self, sites: Iterable[str]) -> list[str]:
        """Return those of `sites` that the study has not gone on without."""
        return [site for site in sites if site not in self.missing]


def find_run(folder: Path) -> Path:
    """Return the run in `folder`: the folder itself, or the one inside a folder from `download_job`."""
    for candidate in (folder, folder / "ocufed", folder / "workspace" / "ocufed"):
        if (candidate / RUN_FILE).is_file():
            return candidate
    raise OcufedError(
        f"{folder} holds no run ({RUN_FILE} is missing). "
        "Give the --out folder of `ocufed simulate`, or a folder from `download_job`."
    )


def read_run(run: Path) -> RunRecord:
    """Return the record of the run in that folder, whichever release wrote it."""
    return _read(run, RUN_FILE, upgrade_run, RunRecord)


def write_run(run: Path, record: RunRecord) -> None:
    _write(run / RUN_FILE, RUN_FORMAT, record)


def read_figures(run: Path, schema: type[Summary]) -> Summary:
    """Return a run's `evaluation.json` as `schema`, whichever release wrote it."""
    return _read(run, EVALUATION_FILE, upgrade_evaluation, schema)


def write_figures(run: Path, evaluation: BaseModel) -> None:
    _write(run / EVALUATION_FILE, EVALUATION_FORMAT, evaluation)


def _write(path: Path, version: int, summary: BaseModel) -> None:
    fields = summary.model_dump_json(by_alias=True).removeprefix("{")
    write_durably(path, f'{{"format_version":{version},{fields}'.encode())


def _read(run: Path, file: Path, upgrade: Callable[[Any], Any], schema: type[Summary]) -> Summary:
    try:
        return schema.model_validate(upgrade(json.loads((run / file).read_bytes())))
    except NewerFormat:
        raise OcufedError(f"{run} was written by a newer Ocufed. Upgrade to open it.") from None
    except FileNotFoundError:
        raise OcufedError(f"{run / file} is missing. Restore it from a copy.") from None
    except ValidationError as error:
        fault = error.errors()[0]["msg"]
    except json.JSONDecodeError as error:
        fault = f"Invalid JSON: {error}"
    except (ValueError, LookupError, TypeError, AttributeError):
        fault = "a part is missing, or of the wrong kind"
    raise OcufedError(f"{run / file} is damaged ({fault}). Restore it from a copy.")
