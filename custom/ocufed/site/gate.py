"""What may leave a site, and the log of what did."""

import hashlib
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ocufed.messages import Curves, Message
from ocufed.models.tensor_file import bytes_of
from ocufed.site.budget import Ledger, question_of_round
from ocufed.study.plan import FittedModel, Plan, trainers
from ocufed.study.policy import SiteSettings
from ocufed.study.records import Traffic
from ocufed.study.schema import Study
from ocufed.training.shapes import tensor_fault

LOG_FILE = "gate.jsonl"
# Under differential privacy: the documents, and the parts of a description, that tell of no patient.
_WITHOUT_COST = {"task_id", "description", "key", "curves", "gate_log"}
_SAME_FOR_ANY_PATIENTS = {
    "preprocessing",
    "grading_scale",
    "has_patient_ids",
    "min_cell",
    "releases_models",
    "machine",
}


def fault_of(message: Message, study: Study, plan: Plan, site: str, settings: SiteSettings) -> str | None:
    """Why this message may not leave, or None if it may."""
    if settings.policy.problems(study, site):
        return "a study that the policy does not accept"
    if study.privacy.epsilon and not _is_paid_for(message, study, Ledger(settings)):
        return "a release that the privacy ledger has not paid for"
    position = message.documents["task_id"].step
    for kind, arrays in message.tensors.items():
        phase = plan.phase_at(position)
        if isinstance(plan.steps[position], FittedModel):
            allowed = (
                kind == "local_model" and study.share_local_models and settings.policy.share_local_models
            )
        else:
            sent = any(kind in kinds for kinds in phase.strategy.sends.values())
            allowed = sent and not phase.at_sites and site in trainers(study, phase)
        if not allowed:
            return "tensors of a kind that this step may not send"
        if fault := tensor_fault(study, phase, kind, arrays):
            return fault
    return None


def _is_paid_for(message: Message, study: Study, ledger: Ledger) -> bool:
    documents, task = message.documents, message.documents["task_id"]
    releases = [
        (question_of_round(task), None if study.privacy.secure_aggregation else array)
        for arrays in message.tensors.values()
        for array in arrays.values()
    ]
    if told := documents.get("histograms"):
        releases += [(f"{told.split} {arm}", counts) for arm, counts in told.counts.items()]
    for question, values in releases:
        stored = ledger.answer(task.run, question)
        # Masked values cannot be compared.
        if stored is None or not (values is None or np.array_equal(stored, np.ravel(values))):
            return False
    counts = documents["description"].model_dump(exclude_defaults=True) if "description" in documents else {}
    return (
        documents.keys() <= _WITHOUT_COST | {"histograms"}
        and len(message.tensors) <= 1
        and documents.get("curves", Curves()) == Curves()
        and counts.keys() <= _SAME_FOR_ANY_PATIENTS
    )


def entries_of(message: Message) -> list[dict[str, object]]:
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


def traffic(output: Path, run: str, study: Study, plan: Plan) -> list[Traffic]:
    """What the log says has left for this run, by kind."""
    pooled = {i for i, step in enumerate(plan.steps) if study.arms[plan.arm_of(step)].method.place == "pool"}
    messages: Counter[tuple[str, bool]] = Counter()
    sizes: Counter[tuple[str, bool]] = Counter()
    with (output / LOG_FILE).open(encoding="utf-8") as log:
        for line in log:
            # A full disk can cut a line short, and the next entry then follows on the same line.
            entry = json.loads(line[line.rindex("{") :])
            if entry.get("run") == run:
                key = entry["kind"], entry["step"] in pooled and entry["kind"] != "description"
                messages[key] += 1
                sizes[key] += entry["bytes"]
    return [Traffic(kind=key[0], pooled=key[1], messages=messages[key], bytes=sizes[key]) for key in messages]
