"""Why a site failed, in fixed words. An exception's own text may name a patient, so it stays at the site."""

import errno
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from ocufed.study.records import Record

ABORTED = "The job was aborted"
CAUSES = {
    "settings": "its kit has no usable Ocufed settings. The site should run `ocufed site setup`",
    "policy": "its policy does not accept this study, or one of the study's tasks",
    "folder": "its site folder is missing or damaged",
    "preparation": "its images were not prepared as the study requires",
    "labels": "its labels or grading scale do not fit the study's task",
    "classes": "it has too few patients of some class for this study",
    "public": "it lacks the study's public pretraining set",
    "image": "a prepared image cannot be read",
    "changed_images": "its images changed after the study began. Restore them, or start afresh",
    "changed_labels": "its labels changed after the study began. Restore them, or start afresh",
    "changed_patients": "its patient ids changed after the study began. Restore them, or start afresh",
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
