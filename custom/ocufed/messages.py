"""What the server and the sites say to each other. A failure is told in fixed words."""

import errno
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, StringConstraints

from ocufed.evaluation.messages import Replies, Requests
from ocufed.settings import Fraction, Name
from ocufed.stored.upgrades.defaults import OldDefault
from ocufed.study.records import (
    Cover,
    Lesson,
    Mark,
    Provenance,
    Record,
    SiteDescription,
    Traffic,
    Training,
    Validation,
)
from ocufed.updates.keys import PublicKey
from ocufed.updates.weighting import Tensors

SIMULATION = "simulation"
ERROR_LOG = "errors.log"
RunId = Annotated[str, StringConstraints(pattern=rf"^({SIMULATION}|[0-9a-f-]{{36}})$")]
# Each task, and the documents that must answer it.
TASKS = {
    "describe": {"description"},
    "receive": set(),
    "train": {"curves"},
    "moments": {"curves"},
    "gradient": {"curves"},
    "calibration": {"curves"},
    "public_basis": set(),
    "validate": {"curves"},
    "train_alone": {"curves"},
    "personalize": {"curves"},
    "score": set(),
    "release": set(),
    "summarise": set(),
    "finish": {"gate_log"},
}


class TaskId(Record):
    run: RunId
    step: int
    """A position in the study's plan."""
    round: int


class TaskConfig(TaskId):
    """All that the server says with a task, but for its tensors."""

    settings: dict[Name, float] = {}
    """What the method has set for this round."""
    accepted: dict[str, int] = {}
    """The last round that the server took from each site. A site goes on from its state of that round."""
    images: int = 0
    """An upper bound on the training images of all sites together, where the server knows their number."""
    keys: dict[Name, PublicKey] = {}
    validators: list[Name] = []
    """Under masks: the sites that add their validation loss to the sum."""
    covers: dict[Name, list[Cover]] = {}
    """For an exact head: every training site's, from its description."""
    old_defaults: list[OldDefault] = []
    """Those under which the run began. It goes on with them, where a site's policy and approval allow."""
    thresholds: dict[Name, Fraction | dict[Name, Fraction]] = {}
    """By arm, and then by finding where they have names, for noised histograms of the test scores."""
    last_rounds: dict[Name, int] = {}
    """By site: the round after which its own model is finished."""
    member: int = 0
    """The member of an ensemble that the site is asked to release."""
    holder: Name | None = None
    """The site whose released model is to be scored."""
    requests: dict[str, Requests] = {}
    missing: list[Name] = []
    """Sites that have dropped out. Their models may lack a fold, so none is summarised."""
    lineage: list[Lesson] = []
    """At enrolment: all that the study's given and starting models have learned from."""
    mark: Mark = ""
    """At the end: what the site files its record of this run's patients under."""
    provenance: dict[str, dict[int, Provenance]] = {}
    """By site, then by the step of each model."""

    def task_id(self) -> TaskId:
        return TaskId(run=self.run, step=self.step, round=self.round)


class Curves(Record):
    """What a site reports of a round."""

    training: Training | None = None
    validation: Validation | None = None
    kept: int | None = None
    """Set when a site has finished a model of its own: the round that it kept."""
    converged: bool = True
    clipped: int = 0
    """The number of values in the update that were too large to mask, and were cut."""
    masked: Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{128})?$")] = ""
    """Under masks, this stands for the losses and counts above. Only its sum over all sites can be read."""


class Histograms(Record):
    split: Literal["validation", "test"]
    counts: dict[Name, list[float]]
    """The noised counts of each arm. Those of the site's findings lie end to end."""


class GateLog(Record):
    totals: list[Traffic]


# An exception's own text may name a patient, so it stays at the site.
CAUSES = {
    "settings": "its kit has no usable Ocufed settings. The site should run `ocufed site setup`",
    "guard": "its kit lacks the guard, so it runs no study. The site should run `ocufed site check`",
    "approval": "it has yet to approve this study, or has revoked its approval. See `ocufed site approve`",
    "policy": "its policy does not accept this study, or one of the study's tasks",
    "budget": "its privacy budget does not cover this study, or this task",
    "ledger": "its privacy ledger is missing, damaged or out of date. The site should run "
    "`ocufed site check`",
    "repeated": "it was asked a private task again about another model, which it has not paid for",
    "peers": "it has shared this round's noise with sites whose keys it has not approved. The site should "
    "list them under policy.peers; or start afresh",
    "patient_ids": "some of its photographs have no patient id, so the noise would not cover those patients",
    "keys": "it does not trust the keys or the task that it was given for secure aggregation",
    "folder": "its site folder is missing or damaged",
    "preparation": "its images were not prepared as the study requires",
    "labels": "its labels or grading scale do not fit the study's task",
    "split": "its column of splits is missing, or does not give each patient one split",
    "classes": "it has too few patients of some class for this study",
    "small_group": "a sum or difference of what it would send, in this study or beside an earlier one, "
    "would describe too few patients. `ocufed site check KIT STUDY` tells the site what would help",
    "rare_class": "some class has too few patients over all sites, so that the head's sums in different "
    "folds would give them away. Use fewer folds or classes, leave out `final`, or add sites",
    "other_sites": "an earlier study had the same splits with other sites, and the difference would give "
    "away the patients of a small site. Choose another `seed`, and if that is not enough leave out `final`",
    "history": "it cannot read or write its records of earlier studies. The site should run "
    "`ocufed site setup`, or restore the folder of its ledger",
    "public": "it lacks the study's public set, or that set does not fit the study",
    "public_overlap": "the study's public set holds photographs of the site's own patients",
    "image": "a prepared image cannot be read",
    "changed_images": "its images changed after the study began. Restore them, or start afresh",
    "changed_labels": "its labels changed after the study began. Restore them, or start afresh",
    "changed_patients": "its patient ids changed after the study began. Restore them, or start afresh",
    "changed_splits": "its column of splits changed after the study began. Restore it, or start afresh",
    "graph": "the given ONNX model was refused there, or failed on an image",
    "description": "the given ONNX model contradicts its description. Try it with `ocufed validate`",
    "flat_scores": "the given ONNX model's scores hardly vary there, or are saturated. Check how its "
    "description scales the pixels",
    "device": "it has no CUDA device, and compute.device asks for one",
    "not_finite": "its loss or weights are not finite (NaN or infinity). Lower the learning rate",
    "memory": "it ran out of memory. Set compute.micro_batch, or lower the model's size",
    "disk": "its disk is full. Free some space, and resume",
    "checkpoint": "one of its checkpoints is missing, cut short or damaged",
    "gate": "its gate refused a message that is not on the list of what may leave",
    "unexpected": "an unexpected error",
}


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _listed(cause: str) -> str:
    if cause not in CAUSES:
        raise ValueError("not a listed cause")
    return cause


class Failure(Record):
    cause: Annotated[str, AfterValidator(_listed)]
    exception: Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]{1,60}$")] | None = None
    """The name of an unexpected exception's class."""

    def __str__(self) -> str:
        return CAUSES[self.cause] + (f" ({self.exception})" if self.exception else "")


class Refusal(Exception):
    """The site will not go on. `cause` leaves the site, and the detail does not."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(detail or CAUSES[cause])
        self.cause = cause


# The documents that may leave a site. Its tensors are those of the step's method, or a released model.
DOCUMENTS: dict[str, type[BaseModel]] = {
    "task_id": TaskId,
    "description": SiteDescription,
    "key": PublicKey,
    "curves": Curves,
    "histograms": Histograms,
    "statistics": Replies,
    "gate_log": GateLog,
    "error": Failure,
}


@dataclass
class Message:
    """A site's answer, by kind of content."""

    documents: dict[str, Any] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=dict)
