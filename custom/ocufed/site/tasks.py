"""From a task to its answer, or to the fixed words of why there is none."""

import json
import traceback
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import torch

from ocufed.data.images import UnreadableImage
from ocufed.messages import ERROR_LOG, Failure, Message, Refusal, TaskConfig, is_full_disk
from ocufed.site import changes, enrolment, fitting, results
from ocufed.site.budget import study_digest
from ocufed.site.context import Site, Work
from ocufed.site.private import PRIVATE_WORK, PrivateSite
from ocufed.study.plan import is_compressed, trainers
from ocufed.study.policy import SiteSettings
from ocufed.study.schema import Study
from ocufed.training.checkpoints import LostState, remove_partial_files
from ocufed.training.device import NoDevice
from ocufed.training.loop import NotFinite
from ocufed.training.shapes import codec_of, question_of
from ocufed.updates.codec import Codec
from ocufed.updates.compression import Compressing
from ocufed.updates.keys import Credentials, KeyRing, UntrustedKey
from ocufed.updates.masks import Masks
from ocufed.updates.weighting import Tensors

_WORK: dict[str, Work] = {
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
    UntrustedKey: "keys",
    MemoryError: "memory",
    torch.OutOfMemoryError: "memory",
}


def open_site(name: str, study: Study, settings: SiteSettings, run: str, startup: Path) -> Site:
    """`startup` is that folder of the site's kit."""
    keys = None
    if study.privacy.secure_aggregation and name in study.sites:
        keys = KeyRing(name, study_digest(study), None if settings.simulation else _credentials(startup))
    site = (PrivateSite if study.privacy.epsilon else Site)(name, study, settings, run, keys)
    remove_partial_files(site.folder)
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
    work = (PRIVATE_WORK if isinstance(site, PrivateSite) else _WORK).get(task)
    # A negative step would be a second name for a step.
    known = config.run == site.run and config.step >= 0
    if not (work and known) or (task in _UPDATES and not _sends(site, task, config)):
        raise Refusal("policy", f"The study has no task '{task}' at step {config.step}.")
    if isinstance(site, PrivateSite):
        site.check_received(task, config, tensors)
    codec = _codec(site, config) if task in _UPDATES else None
    if task in ("train", "validate") and is_compressed(site.study, site.phase(config)):
        tensors, carried = changes.restore(site, config, tensors)
        if isinstance(codec, Compressing):
            codec.carried = carried
    message = work(site, config, tensors)
    if codec:
        curves = message.documents["curves"]
        # Noised sums are not weighted, since no count is known. They must add up exactly, too.
        images, total = (curves.training.images, config.images) if curves.training else (1, 1)
        question = question_of(site.study, site.phase(config), task, config, tensors, total)
        for kind, update in message.tensors.items():
            # Behind a mask, the server could not see this.
            if not all(np.isfinite(array).all() for array in update.values()):
                raise NotFinite
            message.tensors[kind] = codec.encode(question, kind, update, images)
        curves.clipped = codec.clipped if curves.training else 0
    if isinstance(codec, Compressing):
        changes.keep(site, config, tensors, codec.carried)
    message.documents["task_id"] = config.task_id()
    return message


def _sends(site: Site, task: str, config: TaskConfig) -> bool:
    phase = site.phase(config)
    return task in phase.strategy.sends and not phase.at_sites and site.name in trainers(site.study, phase)


def _codec(site: Site, config: TaskConfig) -> Codec:
    study, phase = site.study, site.phase(config)
    codec, roster = codec_of(study, phase), trainers(study, phase)
    hidden = study.privacy.secure_aggregation and phase.strategy.place == "federation"
    if hidden and phase.kind != "public" and len(roster) < 2:
        raise Refusal("keys", "The sum of one site's update is that update.")
    if isinstance(codec, Masks) and site.keys:
        return replace(
            codec, site=site.name, secrets=site.keys.secrets(config.keys, roster), used=site.masked
        )
    return codec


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
