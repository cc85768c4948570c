"""The thin adapter between FLARE's tasks and the site."""

import sys
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.learner_spec import Learner
from nvflare.app_common.executors.learner_executor import LearnerExecutor

from ocufed.federation import internals
from ocufed.federation.job import LEARNER_ID
from ocufed.federation.shareables import pack_answer, read_config, read_tensors
from ocufed.federation.workspace import settings_of_site, study_of_job
from ocufed.messages import Message, Refusal
from ocufed.site.context import Site
from ocufed.site.memory import reusing_memory
from ocufed.site.tasks import answer, failure_of, keep_details, open_site

# Longer than the server takes to ask again for a lost part, which spares sending the whole.
_STALLED_SECONDS = 720


class SiteLearner(Learner):
    def __init__(self) -> None:
        super().__init__()
        self.site: Site | None = None

    def answer(self, name: str, task: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        config = read_config(task)
        if self.site is None:
            study, startup = study_of_job(fl_ctx).study, Path(fl_ctx.get_workspace().get_startup_kit_dir())
            self.site = open_site(
                fl_ctx.get_identity_name(), study, settings_of_site(fl_ctx), config.run, startup
            )
            internals.poll_as_told()
            internals.resend_stalled_uploads(_STALLED_SECONDS)
        # The buffers that brought the task go back before the wait.
        internals.trim_heap()
        with self.site.turn_for(config), reusing_memory():
            self.site.begin(config, lambda: bool(abort_signal.triggered))
            message = answer(self.site, name, config, read_tensors(task))
        return pack_answer(message)


class SiteExecutor(LearnerExecutor):
    """Routes every task to the learner, and lets no exception reach FLARE.

    FLARE would log the traceback, file names included, and may stream that log to the server.
    """

    is_initialized: bool

    def __init__(self) -> None:
        super().__init__(learner_id=LEARNER_ID)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.BEFORE_PULL_TASK:
            # Sending an answer took buffers of several times its size.
            internals.trim_heap()
            if self.is_initialized and self.learner.site:
                # Each request would stall all the threads of the simulated site that has the cores.
                with self.learner.site.turn(shared=True):
                    pass

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        task_id = read_config(shareable).task_id()
        try:
            if not self.is_initialized:
                self.initialize(fl_ctx)
                self.is_initialized = True
            return self.learner.answer(task_name, shareable, fl_ctx, abort_signal)
        except Exception as error:
            failure = failure_of(error)
            try:
                if not abort_signal.triggered:
                    keep_details(error, settings_of_site(fl_ctx).output, fl_ctx.get_job_id())
            except (Refusal, OSError):
                self.log_warning(fl_ctx, f"Failed, and cannot keep the details: {failure}", fire_event=False)
            return pack_answer(Message({"task_id": task_id, "error": failure}))


# Kits and jobs name each class in a module of its own.
sys.modules[f"{__name__}.learner"] = sys.modules[f"{__name__}.executor"] = sys.modules[__name__]
