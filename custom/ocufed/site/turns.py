"""Sites that share one machine, in a simulation."""

from collections.abc import Iterator
from contextlib import contextmanager

from ocufed.study.policy import Simulation
from ocufed.training.device import Device


@contextmanager
def taking_turns(simulation: Simulation | None, device: Device, shared: bool = False) -> Iterator[None]:
    """Wait for this site's turn. Sites that take turns with the cores or the card finish sooner."""
    if not simulation:
        yield
        return
    import fcntl  # Only Unix has it, and only a simulation needs it.

    with simulation.turn.with_suffix(f".{device.device.index}").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
