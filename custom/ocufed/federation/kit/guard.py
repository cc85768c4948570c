"""The guard, which lets a site answer only the listed requests, whatever a request's headers say."""

import io
import json
import re
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from ocufed.federation import internals
from ocufed.federation.job import INIT_DIGEST_FILE, JOB_ID, SITE_CLASSES, STUDY_FILE
from ocufed.federation.kit.folder import Kit, set_environment

TOPICS = {
    ("admin", "*"),  # narrowed by ADMIN_TOPICS
    ("client_command", "abort"),
    ("aux_communication", "__end_run__"),
    # The arrays of an answer that has passed the gate.
    ("download_service__", "download_service__download"),
    # Replies to the site's own requests, and the upkeep of streams and connections.
    ("return_only", "*"),
    ("sm__STREAM", "sm__ACK"),
    ("sm__STREAM", "sm__ERROR"),
    ("cellnet.channel", "bye"),
}
ADMIN_TOPICS = {
    "scheduler.check_resource",
    "scheduler.cancel_resource",
    "train.deploy",
    "train.start_job",
    "train.notify_job_status",
    "train.check_status",
    "train.abort",
}
# Above all not FLARE's `Datum`: it can name a file, which is read as soon as a reply echoes the object.
PAYLOAD_TYPES = {
    "tuple",
    "collections.OrderedDict",
    *(f"numpy.{name}" for name in ("ndarray", "float32", "float64", "int32", "int64")),
    "nvflare.apis.dxo.DXO",
    "nvflare.apis.dxo.DataKind",
    "nvflare.apis.fl_context.FLContext",
    "nvflare.apis.job_def.JobMetaKey",
    "nvflare.apis.shareable.Shareable",
    "nvflare.fuel.utils.fobs.datum.DatumRef",
    "nvflare.private.admin_defs.Message",
}
# The rest of a job's metadata would choose its launcher, its privacy scope and whether it may carry code.
_JOB_META = ("name", "job_clients", "submitter_name", "submitter_org", "submitter_role")
_CONFIG = "config/config_fed_client.json"
_SIGNATURES = [f"{at}.__nvfl_{name}" for at in ("", "config/") for name in ("sig.json", "submitter.crt")]
_JOB_FILES = {"config/", _CONFIG, f"config/{STUDY_FILE}", f"config/{INIT_DIGEST_FILE}", *_SIGNATURES}
_JOB_BYTES = 4 * 2**20

REFUSED = "Not authorized: this site answers only the requests that a study needs."
FOREIGN_JOB = "This site takes only new jobs, as `ocufed job` writes them without --with-code."
FAILED = "The request failed at this site. The site's log says why."


class Guard(FLComponent):
    """Screens every request that reaches the site.

    The kit's `resources.json` lists it, so the site's process and each job's process build it before they
    connect.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kit: Kit | None = None
        self._deployed: dict[str, object] = {}
        internals.screen_messages(self._allows, REFUSED, FAILED)
        internals.screen_admin_requests(self._refusal_of, self._keep_details)
        internals.restrict_payloads(PAYLOAD_TYPES)
        set_environment()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_BOOTSTRAP:
            self._kit = Kit.at(Path(fl_ctx.get_prop(FLContextKey.WORKSPACE_ROOT)))

    def _allows(self, channel: str, topic: str) -> bool:
        if TOPICS.isdisjoint({(channel, topic), (channel, "*")}):
            self.logger.warning("Refused the request %.100r on the channel %.100r", topic, channel)
            return False
        return True

    def _refusal_of(self, request: internals.AdminMessage) -> str | None:
        """Return the words that refuse an admin request, or None if it may go on.

        A request that goes on keeps only the harmless part of its job's metadata.
        """
        job = request.get_header("job_id")
        # A deployment empties the kit's folder of that name, be it `local` or `results`.
        if request.topic not in ADMIN_TOPICS or not (job is None or re.fullmatch(JOB_ID, job)):
            self.logger.warning("Refused the request %.100r for the job %.100r", request.topic, job)
            return REFUSED
        meta = request.get_header("job_meta", {})
        request.set_header("job_meta", {key: meta[key] for key in _JOB_META if key in meta} | {"job_id": job})
        if request.topic == "train.deploy":
            try:
                self._admit(job, request.body)
            except Exception as error:
                self.logger.warning("Refused the job %s: %.500r", job, error)
                return FOREIGN_JOB
        return None

    def _admit(self, job: str, archive: bytes) -> None:
        """Raise unless the job is new and, at a site that accepts no code, holds only Ocufed's files."""
        assert self._kit
        # A second deployment could change the study under a running job.
        claim = object()
        if (self._kit.folder / job).exists() or self._deployed.setdefault(job, claim) is not claim:
            raise ValueError("it was deployed before")
        if not self._kit.accepts_code:
            check_archive(archive)

    def _keep_details(self, details: str) -> str:
        """Log a failure's details at the site, and return the fixed words that leave in their place."""
        self.logger.warning("A request failed: %.500r", details)
        return FAILED


# FLARE expands braces in any string of a configuration.
_Word = Annotated[str, StringConstraints(pattern=r"^\w{1,60}$")]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Component(_Part):
    id: _Word
    path: str
    args: Annotated[dict[str, Any], Field(max_length=0)]

    @field_validator("path")
    @classmethod
    def _listed(cls, path: str) -> str:
        if path not in SITE_CLASSES:
            raise ValueError("not one of Ocufed's classes")
        return path


class _Executor(_Part):
    tasks: list[_Word]
    executor: _Component


class _Filters(_Part):
    tasks: list[_Word]
    filters: list[_Component]


class _SiteConfig(_Part):
    """What a job's `config_fed_client.json` may hold. Any further key must be a number, such as a timeout."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float] = Field(init=False)

    components: list[_Component]
    executors: list[_Executor]
    task_data_filters: Annotated[list[_Filters], Field(max_length=0)] = []
    task_result_filters: list[_Filters] = []


def check_archive(archive: bytes) -> None:
    """Raise unless the archive is the site's part of an Ocufed job without code."""
    with ZipFile(io.BytesIO(archive)) as files:
        if unlisted := set(files.namelist()) - _JOB_FILES:
            raise ValueError(f"it holds {min(unlisted)}")
        if sum(file.file_size for file in files.infolist()) > _JOB_BYTES:
            raise ValueError("it is too large")
        _SiteConfig.model_validate(json.loads(files.read(_CONFIG)))
