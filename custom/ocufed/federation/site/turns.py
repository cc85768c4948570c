"""Sites that share one machine, in a simulation."""

import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nvflare.fuel.utils.memory_utils import try_malloc_trim

from ocufed.site.context import Site


@contextmanager
def taking_turns(site: Site) -> Iterator[None]:
    """One site at a time with all the cores is faster than sites that fight for them."""
    # FLARE's simulator sleeps a fixed half second between a site's tries to get a task. With one try
    # it waits as long as the server says, as a real site does.
    if site.settings.simulation and hasattr(worker := sys.modules["__main__"], "FETCH_TASK_RUN_RETRY"):
        vars(worker)["FETCH_TASK_RUN_RETRY"] = 1
    # The buffers that brought the task go back before the wait.
    try_malloc_trim()
    with _turn(site, fcntl.LOCK_EX):
        yield


def wait_for_quiet(site: Site) -> None:
    """Before asking for a task. Each request would stall all the threads of the site that has the cores."""
    with _turn(site, fcntl.LOCK_SH):
        pass


@contextmanager
def _turn(site: Site, kind: int) -> Iterator[None]:
    simulation = site.settings.simulation
    if not simulation or site.device.device.type != "cpu":
        yield
        return
    with simulation.turn.open("a") as lock:
        fcntl.flock(lock, kind)
        yield
