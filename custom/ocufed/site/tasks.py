"""From a task to its answer, or to the fixed words of why there is none."""

import json
import traceback
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ocufed.data.images import UnreadableImage
from ocufed.messages import ERROR_LOG, Failure, Message, Refusal, TaskConfig, is_full_disk
from ocufed.release.ledger import study_digest
from ocufed.release.release import Release
from ocufed.site import changes, enrolment, fitting, heads, public_basis, results
from ocufed.site.context import Site, Work
from ocufed.site.masking import MaskedTask
from ocufed.stored.checkpoints import LostState
from ocufed.study.plan import sent_in, trainers
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import has_federated_arm, is_masked
from ocufed.study.schema import Study
from ocufed.training.device import NoDevice
from ocufed.training.loop import NotFinite
from ocufed.updates.codec import Codec, Question
from ocufed.updates.compression import Compressing
from ocufed.updates.keys import Credentials, KeyRing, UntrustedKey
from ocufed.updates.weighting import Tensors


def _train_alone(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    work = heads.solve_alone if site.stage(config).method.reads_features else fitting.train_alone
    return work(site, config, tensors)


def _moments(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    if site.stage(config).method.reads_features:
        return heads.answer_for_head("moments", site, config, tensors)
    return fitting.tuned_moments(site, config, tensors)


_WORK: dict[str, Work] = {
    "describe": enrolment.describe,
    "receive": fitting.receive,
    "moments": _moments,
    "gradient": partial(heads.answer_for_head, "gradient"),
    "calibration": partial(heads.answer_for_head, "calibration"),
    "public_basis": public_basis.summarise,
    "train": fitting.train,
    "validate": fitting.validate,
    "train_alone": _train_alone,
    "personalize": _train_alone,
    "score": results.score,
    "release": results.release,
    "summarise": results.summarise,
    "finish": results.finish,
}
_FEDERATED = ("train", "validate", "moments", "gradient", "calibration")
_ALONE = ("train_alone", "personalize")
_TRAINING = (*_FEDERATED, *_ALONE, "public_basis")
_CAUSE_OF = {
    UnreadableImage: "image",
    NotFinite: "not_finite",
    LostState: "checkpoint",
    NoDevice: "device",
    UntrustedKey: "keys",
    MemoryError: "memory",
    torch.OutOfMemoryError: "memory",
}


def open_site(name: str, study: Study, settings: SiteSettings, run: str, startup: Path) -> Site:
    """Return the site, ready for a job's tasks. `startup` is that folder of its kit."""
    keys = None
    if study.privacy.secure_aggregation and has_federated_arm(study) and name in study.sites:
        keys = KeyRing(name, study_digest(study), None if settings.simulation else _credentials(startup))
    site = Site(name, study, settings, run, keys)
    site.take_over_folder()
    return site


def _credentials(startup: Path) -> Credentials:
    try:
        server = json.loads((startup / "fed_client.json").read_bytes())["servers"][0]["identity"]
        key, own, root = (
            (startup / name).read_bytes() for name in ("client.key", "client.crt", "rootCA.pem")
        )
        return Credentials(key, own, root, server)
    except (OSError, LookupError, ValueError) as error:
        raise Refusal("keys", f"Secure aggregation needs the kit's certificates: {error}") from None


def answer(site: Site, task: str, config: TaskConfig, tensors: Tensors) -> Message:
    """Do the task's work, and return the answer, with any update encoded. It has yet to pass the gate."""
    # A negative step would be a second name for a step.
    known = task in site.release.tasks and config.run == site.run and config.step >= 0
    if not known or (task in _TRAINING and not _is_planned(site, task, config)):
        raise Refusal("policy", f"The study has no task '{task}' at step {config.step}.")
    site.release.check_task(site.plan, task, config, tensors)
    site.release.note_task(site.in_run, site.plan, task, config, tensors)
    message = (_federate if task in _FEDERATED else _do)(site, task, config, tensors)
    message.documents["task_id"] = config.task_id()
    return message


def _do(site: Site, task: str, config: TaskConfig, tensors: Tensors) -> Message:
    return _WORK[task](site, config, tensors)


def _federate(site: Site, task: str, config: TaskConfig, tensors: Tensors) -> Message:
    """Do a task on the server's model, and return the answer as it travels: compressed, masked or plain."""
    study, stage, release = site.study, site.stage(config), site.release
    masked = MaskedTask(site, task, config) if is_masked(study, stage) else None
    if (
        not masked
        and study.privacy.secure_aggregation
        and stage.scope == "federated"
        and not stage.public_set
    ):
        raise Refusal("keys", "The sum of one site's update is that update.")
    codec = masked.codec if masked else release.codec(stage, task)
    if isinstance(codec, Compressing):
        tensors, codec.carried = changes.restore(site, config, tensors)
    if masked:
        masked.begin()

    message = _do(site, task, config, tensors)
    question = masked.question(tensors) if masked else release.question(stage, task, config, tensors)
    _encode(message, codec, question, release)
    if isinstance(codec, Compressing) and task == "train":
        changes.keep(site, config, tensors, codec.carried)
    if masked:
        curves = message.documents["curves"]
        message.documents["curves"] = release.curves(lambda: masked.hide(curves, question))
        masked.end(question)
    return message


def _encode(message: Message, codec: Codec, question: Question, release: Release) -> None:
    curves = message.documents["curves"]
    for kind, update in message.tensors.items():
        # Behind a mask, the server could not see this.
        if not all(np.isfinite(array).all() for array in update.values()):
            raise NotFinite
        message.tensors[kind] = codec.encode(question, kind, update, release.weight(curves))
    message.documents["curves"] = release.curves(lambda: curves.model_copy(update={"clipped": codec.clipped}))


def _is_planned(site: Site, task: str, config: TaskConfig) -> bool:
    """Return whether the plan has this site do this task of training at this step."""
    stage = site.stage(config)
    if site.name not in trainers(site.study, stage) or stage.at_sites != (task in _ALONE):
        return False
    return stage.at_sites or ("train" if task == "validate" else task) in sent_in(site.study, stage)


def failure_of(error: Exception) -> Failure:
    """Return the fixed words that the server may hear of an error."""
    if isinstance(error, Refusal):
        return Failure(cause=error.cause)
    if is_full_disk(error):
        return Failure(cause="disk")
    for kind, cause in _CAUSE_OF.items():
        if isinstance(error, kind):
            return Failure(cause=cause)
    return Failure(cause="unexpected", exception="".join(filter(str.isalpha, type(error).__name__))[:60])


def keep_details(error: Exception, output: Path, job: str) -> None:
    """Write the error in full to the site's own log."""
    details = str(error) if isinstance(error, Refusal) else "".join(traceback.format_exception(error))
    output.mkdir(parents=True, exist_ok=True)
    with (output / ERROR_LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} job {job}\n{details}\n")
