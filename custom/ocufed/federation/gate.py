"""The one gate that every answer of a site passes. It fails closed, and logs what it lets out."""

import hashlib
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from nvflare.apis.filter import Filter
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply

from ocufed.federation.failures import Failure, is_full_disk
from ocufed.federation.messages import Message
from ocufed.federation.shapes import tensor_fault
from ocufed.federation.workspace import settings_of_site, study_of_job
from ocufed.study.plan import Outcome, Plan, plan_study, trainers
from ocufed.study.policy import SiteSettings
from ocufed.study.records import Traffic
from ocufed.study.schema import Study

LOG_FILE = "gate.jsonl"
_LOGGED = "ocufed_gate_logged"


class Gate(Filter):
    """A job declares it, and so does the site's `privacy.json`, which holds for jobs that do not."""

    def __init__(self) -> None:
        super().__init__()
        self._job: tuple[Study, Plan] | None = None

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        # What leaves is built anew from the checked parts, so no header or meta entry rides along.
        try:
            message = Message.from_shareable(shareable)
        except Exception:
            self._note_refusal(fl_ctx, "not a message of a listed kind")
            return make_reply(ReturnCode.TASK_RESULT_FILTER_ERROR)
        receipt = message.documents["receipt"]
        if "error" in message.documents:
            message = Message({"receipt": receipt, "error": message.documents["error"]})
        try:
            settings = settings_of_site(fl_ctx)
            if fault := self._fault(message, settings, fl_ctx):
                self._note_refusal(fl_ctx, fault)
                message = Message({"receipt": receipt, "error": Failure(cause="gate")})
            if not fl_ctx.get_prop(_LOGGED):
                _append(settings.output, fl_ctx.get_job_id(), _entries(message))
                fl_ctx.set_prop(_LOGGED, True, private=True, sticky=False)
        except Exception as error:
            # Nothing that cannot be checked and logged leaves, but for the fixed words of why.
            cause = message.documents.get("error", Failure(cause="disk" if is_full_disk(error) else "gate"))
            message = Message({"receipt": receipt, "error": cause})
        return message.to_shareable()

    def _fault(self, message: Message, settings: SiteSettings, fl_ctx: FLContext) -> str | None:
        if "error" in message.documents:
            return None
        if self._job is None:
            study = study_of_job(fl_ctx).study
            self._job = study, plan_study(study)
        return fault_of(message, *self._job, fl_ctx.get_identity_name(), settings)

    def _note_refusal(self, fl_ctx: FLContext, reason: str) -> None:
        self.log_warning(fl_ctx, f"The gate refused a message: {reason}", fire_event=False)
        _append(settings_of_site(fl_ctx).output, fl_ctx.get_job_id(), [{"refused": reason}])


def fault_of(message: Message, study: Study, plan: Plan, site: str, settings: SiteSettings) -> str | None:
    """Why this message may not leave, or None if it may."""
    if settings.policy.problems(study, site):
        return "a study that the policy does not accept"
    for kind, arrays in message.tensors.items():
        step = plan.steps[message.documents["receipt"].step]
        if isinstance(step, Outcome):
            phase = step.members[0]
            allowed = (
                kind == "local_model" and study.share_local_models and settings.policy.share_local_models
            )
        else:
            phase = step
            kinds = ["moments", "gradient"] if step.is_convex else ["weights"]
            kinds += ["variates"] * (step.strategy == "scaffold")
            allowed = kind in kinds and not step.at_sites and site in trainers(study, step)
        if not allowed:
            return f"{kind} that this step may not send"
        if fault := tensor_fault(study, phase, kind, arrays):
            return fault
    return None


def _entries(message: Message) -> list[dict[str, object]]:
    contents = {kind: [part.model_dump_json().encode()] for kind, part in message.documents.items()}
    contents |= {kind: [a[name].tobytes() for name in sorted(a)] for kind, a in message.tensors.items()}
    entries = []
    for kind, pieces in contents.items():
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        entry = {"kind": kind, "bytes": sum(map(len, pieces)), "sha256": digest.hexdigest()}
        entries.append(message.documents["receipt"].model_dump() | entry)
    return entries


def _append(output: Path, job: str, entries: list[dict[str, object]]) -> None:
    output.mkdir(parents=True, exist_ok=True)
    stamp = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "job": job}
    with (output / LOG_FILE).open("a", encoding="utf-8") as log:
        log.write("".join(json.dumps(stamp | entry) + "\n" for entry in entries))


def traffic(output: Path, run: str) -> list[Traffic]:
    """What the log says has left for this run, by kind."""
    messages: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    with (output / LOG_FILE).open(encoding="utf-8") as log:
        for line in log:
            # A full disk can cut a line short, and the next entry then follows on the same line.
            entry = json.loads(line[line.rindex("{") :])
            if entry.get("run") == run:
                messages[entry["kind"]] += 1
                sizes[entry["kind"]] += entry["bytes"]
    return [Traffic(kind=kind, messages=messages[kind], bytes=sizes[kind]) for kind in messages]
