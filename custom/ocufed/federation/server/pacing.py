"""How often idle sites ask for a task."""

import time

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

_SHORTEST, _LONGEST = 0.01, 1.0
_SHARE = 0.02


class Pacing(FLComponent):
    """FLARE's fixed 2 s would be added to every round, and a fixed short wait would burn the sites' cores.

    So a site waits for a small share of the time since its last task was sent.
    """

    def __init__(self) -> None:
        super().__init__()
        self._task_sent: dict[str, float] = {}

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type not in (EventType.BEFORE_PROCESS_TASK_REQUEST, EventType.AFTER_TASK_DATA_FILTER):
            return
        site, now = fl_ctx.get_peer_context().get_identity_name(), time.monotonic()
        if event_type == EventType.AFTER_TASK_DATA_FILTER:
            self._task_sent[site] = now
        wait = _SHORTEST + _SHARE * (now - self._task_sent.setdefault(site, now))
        # FLARE reads this as it answers the request.
        fl_ctx.get_prop(FLContextKey.RUNNER).config.task_request_interval = min(wait, _LONGEST)
