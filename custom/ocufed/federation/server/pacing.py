"""How often idle sites ask for a task."""

import time

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

_SHORTEST, _LONGEST = 0.01, 1.0
_SHARE_OF_THE_TASK = 0.02


class Pacing(FLComponent):
    """FLARE's fixed 2 s would be added to every round, and a fixed short wait would burn the sites' cores.

    So a site waits for a small share of the time that the current task has taken so far.
    """

    def __init__(self) -> None:
        super().__init__()
        self._task_sent = time.monotonic()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.AFTER_TASK_DATA_FILTER:
            self._task_sent = time.monotonic()
        elif event_type != EventType.BEFORE_PROCESS_TASK_REQUEST:
            return
        wait = _SHARE_OF_THE_TASK * (time.monotonic() - self._task_sent)
        fl_ctx.get_prop(FLContextKey.RUNNER).config.task_request_interval = min(_SHORTEST + wait, _LONGEST)
