"""How a long task tells its caller how far it is. The task itself prints nothing."""

from collections.abc import Callable
from typing import NamedTuple


class Step(NamedTuple):
    """What a task is doing, and how many of how many items are done. `total` is 0 if nothing is counted."""

    doing: str
    done: int = 0
    total: int = 0


Progress = Callable[[Step], object]
"""It is called in the caller's thread. To cancel the task, raise: running it again then continues it."""


def ignore(step: Step) -> None:
    """Show no progress."""
