"""The executor that hands FLARE's tasks to the learner."""

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.executors.learner_executor import LearnerExecutor

from ocufed.federation import internals
from ocufed.federation.job import LEARNER_ID
from ocufed.federation.shareables import pack_answer, read_config
from ocufed.federation.workspace import settings_of_site
from ocufed.messages import Message, Refusal
from ocufed.site.tasks import failure_of, keep_details


class SiteExecutor(LearnerExecutor):
    """Routes every task to the learner, and lets no exception reach FLARE.

    FLARE's `LearnerExecutor` knows three tasks only, and validates in a call of its own before each round. It
    would also log a traceback, file names included, and may stream that log to the server.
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
            if task_name == self.train_task:
                return self.learner.train(shareable, fl_ctx, abort_signal)
            if task_name == self.validate_task:
                return self.learner.validate(shareable, fl_ctx, abort_signal)
            return self.learner.answer(task_name, shareable, fl_ctx, abort_signal)
        except Exception as error:
            failure = failure_of(error)
            try:
                if not abort_signal.triggered:
                    keep_details(error, settings_of_site(fl_ctx).output, fl_ctx.get_job_id())
            except (Refusal, OSError):
                self.log_warning(fl_ctx, f"Failed, and cannot keep the details: {failure}", fire_event=False)
            return pack_answer(Message({"task_id": task_id, "error": failure}))
