"""How often idle sites ask for a task."""

import time

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

_SHORTEST, _LONGEST = 0.01, 1.0
_SHARE_SINCE_TASK, _SHARE_SINCE_ANSWER = 0.02, 0.5
_ASKS, _GETS_A_TASK = EventType.BEFORE_PROCESS_TASK_REQUEST, EventType.AFTER_TASK_DATA_FILTER
_ANSWERED = EventType.AFTER_PROCESS_SUBMISSION


class Pacing(FLComponent):
    """FLARE's fixed 2 s would be added to every round, and a fixed short wait would burn the sites' cores.

    So a site waits for a small share of the time since its last task was sent. Its answer may have been the
    round's last, so just after it the site asks more often.
    """

    def __init__(self) -> None:
        super().__init__()
        self._task_sent: dict[str, float] = {}
        self._answered: dict[str, float] = {}

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type not in (_ASKS, _GETS_A_TASK, _ANSWERED):
            return
        site, now = fl_ctx.get_peer_context().get_identity_name(), time.monotonic()
        if event_type == _ANSWERED:
            self._answered[site] = now
            return
        if event_type == _GETS_A_TASK:
            self._task_sent[site] = now
        wait = _SHORTEST + min(
            _SHARE_SINCE_TASK * (now - self._task_sent.setdefault(site, now)),
            _SHARE_SINCE_ANSWER * (now - self._answered.setdefault(site, now)),
        )
        # FLARE reads this as it answers the request.
        fl_ctx.get_prop(FLContextKey.RUNNER).config.task_request_interval = min(wait, _LONGEST)
