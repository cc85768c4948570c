"""Handing a site its task at once, without having it ask all the time."""

import threading
from collections.abc import Iterable

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext

from ocufed.federation.internals import hold_task_requests

# A site gives up on a request after five seconds.
_LONGEST_HOLD = 1.0


class Pacing(FLComponent):
    """FLARE's sites ask for a task every 2 s, which would be added to every round. Asking often burns cores.

    So the server holds a request until it has a task for that site, or for a second.
    """

    def __init__(self) -> None:
        super().__init__()
        self._called: dict[str, threading.Event] = {}
        self._holding = False

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.BEFORE_PROCESS_TASK_REQUEST and not self._holding:
            self._holding = True
            hold_task_requests(fl_ctx, self._wait)

    def call(self, sites: Iterable[str]) -> None:
        """Let the held requests of these sites go on, since they have a new task."""
        for site in sites:
            self._called.setdefault(site, threading.Event()).set()

    def _wait(self, site: str) -> None:
        called = self._called.setdefault(site, threading.Event())
        called.wait(_LONGEST_HOLD)
        called.clear()
