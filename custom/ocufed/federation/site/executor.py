"""The thin adapter between FLARE's tasks and the site's learner."""

import traceback
from datetime import UTC, datetime

import torch
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.executors.learner_executor import LearnerExecutor
from nvflare.fuel.utils.memory_utils import try_malloc_trim

from ocufed.data.images import UnreadableImage
from ocufed.federation.failures import Failure, Refusal, is_full_disk
from ocufed.federation.job import ERROR_LOG, LEARNER_ID, TASKS
from ocufed.federation.messages import Message, read_order
from ocufed.federation.site.turns import wait_for_quiet
from ocufed.federation.workspace import settings_of_site
from ocufed.training.checkpoints import LostState
from ocufed.training.device import NoDevice
from ocufed.training.loop import NotFinite

_CAUSE_OF = {
    UnreadableImage: "image",
    NotFinite: "not_finite",
    LostState: "checkpoint",
    NoDevice: "device",
    MemoryError: "memory",
    torch.OutOfMemoryError: "memory",
}


class SiteExecutor(LearnerExecutor):
    """Routes every task to the learner's method of that name, and lets no exception reach FLARE.

    FLARE would log the traceback, file names included, and may stream that log to the server.
    """

    is_initialized: bool

    def __init__(self) -> None:
        super().__init__(learner_id=LEARNER_ID)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.BEFORE_PULL_TASK:
            # Sending an answer took buffers of several times its size.
            try_malloc_trim()
            if self.is_initialized and self.learner.site:
                wait_for_quiet(self.learner.site)

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        receipt = read_order(shareable).receipt()
        try:
            if task_name not in TASKS:
                raise Refusal("policy", f"unknown task {task_name}")
            if not self.is_initialized:
                self.initialize(fl_ctx)
                self.is_initialized = True
            return getattr(self.learner, task_name)(shareable, fl_ctx, abort_signal)
        except Exception as error:
            if not abort_signal.triggered:
                self._keep_details(error, fl_ctx)
            return Message({"receipt": receipt, "error": failure_of(error)}).to_shareable()

    def _keep_details(self, error: Exception, fl_ctx: FLContext) -> None:
        details = str(error) if isinstance(error, Refusal) else "".join(traceback.format_exception(error))
        try:
            output = settings_of_site(fl_ctx).output
            output.mkdir(parents=True, exist_ok=True)
            with (output / ERROR_LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} job {fl_ctx.get_job_id()}\n{details}\n")
        except (Refusal, OSError):
            self.log_warning(
                fl_ctx, f"Failed, and cannot keep the details: {failure_of(error)}", fire_event=False
            )


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Refusal):
        return Failure(cause=error.cause)
    if is_full_disk(error):
        return Failure(cause="disk")
    for kind, cause in _CAUSE_OF.items():
        if isinstance(error, kind):
            return Failure(cause=cause)
    return Failure(cause="unexpected", exception="".join(filter(str.isalpha, type(error).__name__))[:60])
