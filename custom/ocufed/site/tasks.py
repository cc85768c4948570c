"""From a task to its answer, or to the fixed words of why there is none."""

import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import torch

from ocufed.data.images import UnreadableImage
from ocufed.messages import ERROR_LOG, Failure, Message, Refusal, TaskConfig, is_full_disk
from ocufed.site import enrolment, fitting, results
from ocufed.site.context import Site
from ocufed.training.checkpoints import LostState
from ocufed.training.device import NoDevice
from ocufed.training.loop import NotFinite
from ocufed.training.shapes import codec_of, question_of
from ocufed.updates.weighting import Tensors

_WORK: dict[str, Callable[[Site, TaskConfig, Tensors], Message]] = {
    "describe": enrolment.describe,
    "receive": fitting.receive,
    "moments": fitting.moments,
    "gradient": fitting.gradient,
    "train": fitting.train,
    "validate": fitting.validate,
    "train_alone": fitting.train_alone,
    "personalize": fitting.train_alone,
    "score": results.score,
    "release": results.release,
    "summarise": results.summarise,
    "finish": results.finish,
}
_UPDATES = ("train", "moments", "gradient")
_CAUSE_OF = {
    UnreadableImage: "image",
    NotFinite: "not_finite",
    LostState: "checkpoint",
    NoDevice: "device",
    MemoryError: "memory",
    torch.OutOfMemoryError: "memory",
}


def answer(site: Site, task: str, config: TaskConfig, tensors: Tensors) -> Message:
    if task not in _WORK or (task in _UPDATES and not _sends(site, task, config)):
        raise Refusal("policy", f"The study has no task '{task}' at step {config.step}.")
    message = _WORK[task](site, config, tensors)
    if task in _UPDATES:
        study, phase, images = site.study, site.phase(config), message.documents["curves"].training.images
        codec, question = codec_of(study, phase), question_of(study, phase, task, config, tensors)
        message.tensors = {
            k: codec.encode(question, k, update, images) for k, update in message.tensors.items()
        }
    message.documents["task_id"] = config.task_id()
    return message


def _sends(site: Site, task: str, config: TaskConfig) -> bool:
    return task in site.phase(config).strategy.sends and not site.phase(config).at_sites


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Refusal):
        return Failure(cause=error.cause)
    if is_full_disk(error):
        return Failure(cause="disk")
    for kind, cause in _CAUSE_OF.items():
        if isinstance(error, kind):
            return Failure(cause=cause)
    return Failure(cause="unexpected", exception="".join(filter(str.isalpha, type(error).__name__))[:60])


def keep_details(error: Exception, output: Path, job: str) -> None:
    details = str(error) if isinstance(error, Refusal) else "".join(traceback.format_exception(error))
    output.mkdir(parents=True, exist_ok=True)
    with (output / ERROR_LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} job {job}\n{details}\n")
