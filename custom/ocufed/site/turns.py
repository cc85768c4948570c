"""Sites that share one machine, in a simulation."""

from collections.abc import Iterator
from contextlib import contextmanager

from ocufed.site.context import Site


@contextmanager
def taking_turns(site: Site, shared: bool = False) -> Iterator[None]:
    """One site at a time with all the cores, or the one card, is faster than sites that fight for them."""
    simulation = site.settings.simulation
    if not simulation:
        yield
        return
    import fcntl  # Only Unix has it, and only a simulation needs it.

    with simulation.turn.with_suffix(f".{site.device.device.index}").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
