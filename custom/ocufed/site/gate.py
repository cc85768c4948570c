"""What may leave a site, and the log of what did."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ocufed.messages import Message
from ocufed.release import release_of
from ocufed.stored.tensor_file import bytes_of
from ocufed.study.plan import FittedModel, Plan, sent_in, trainers
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import tells_own_losses
from ocufed.study.records import Traffic
from ocufed.study.schema import Study

LOG_FILE = "gate.jsonl"


def fault_of(message: Message, study: Study, plan: Plan, site: str, settings: SiteSettings) -> str | None:
    """Return why this message may not leave, or None if it may."""
    if settings.policy.problems(study, site):
        return "a study that the policy does not accept"
    release = release_of(study)
    if fault := release.gate_fault(settings, message):
        return fault
    position = message.documents["task_id"].step
    if (curves := message.documents.get("curves")) and (
        curves.training or curves.validation or curves.clipped
    ):
        stage = plan.stage_at(position)
        if not tells_own_losses(study, stage, settings.policy.secure_aggregation):
            return "the site's own losses, without masks"
    for kind, arrays in message.tensors.items():
        stage = plan.stage_at(position)
        if isinstance(plan.steps[position], FittedModel):
            allowed = (
                kind == "local_model" and study.share_local_models and settings.policy.share_local_models
            )
        else:
            sent = any(kind in kinds for kinds in sent_in(study, stage).values())
            allowed = sent and not stage.at_sites and site in trainers(study, stage)
        if not allowed:
            return "tensors of a kind that this step may not send"
        if fault := release.tensor_fault(stage, kind, arrays):
            return fault
    return None


def entries_of(message: Message) -> list[dict[str, object]]:
    """Return the log's entries for a message: the size and digest of each kind of content."""
    contents: dict[str, list[bytes | memoryview]] = {
        kind: [part.model_dump_json().encode()] for kind, part in message.documents.items()
    }
    contents |= {kind: [bytes_of(a[name]) for name in sorted(a)] for kind, a in message.tensors.items()}
    entries = []
    for kind, pieces in contents.items():
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        entry = {"kind": kind, "bytes": sum(map(len, pieces)), "sha256": digest.hexdigest()}
        entries.append(message.documents["task_id"].model_dump() | entry)
    return entries


def append_to_log(output: Path, job: str, entries: list[dict[str, object]]) -> None:
    output.mkdir(parents=True, exist_ok=True)
    stamp = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "job": job}
    with (output / LOG_FILE).open("a", encoding="utf-8") as log:
        log.write("".join(json.dumps(stamp | entry) + "\n" for entry in entries))


def read_log(output: Path) -> Iterator[dict[str, Any]]:
    """Yield the log's entries, the oldest first, but for one that is still being written."""
    with (output / LOG_FILE).open(encoding="utf-8") as log:
        # A full disk can cut a line short, and the next entry then follows on the same line.
        yield from (json.loads(line[line.rindex("{") :]) for line in log if line.endswith("\n"))


def traffic(output: Path, run: str, study: Study, plan: Plan) -> list[Traffic]:
    """Return what the log says has left for this run, by kind."""
    pooled = {i for i, step in enumerate(plan.steps) if study.arms[plan.arm_of(step)].scope == "pooled"}
    messages: Counter[tuple[str, bool]] = Counter()
    sizes: Counter[tuple[str, bool]] = Counter()
    for entry in read_log(output):
        if entry.get("run") == run:
            key = entry["kind"], entry["step"] in pooled and entry["kind"] != "description"
            messages[key] += 1
            sizes[key] += entry["bytes"]
    return [Traffic(kind=key[0], pooled=key[1], messages=messages[key], bytes=sizes[key]) for key in messages]
