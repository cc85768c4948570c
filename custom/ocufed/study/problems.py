"""What a check finds. Checks collect their problems, so that the user sees all of them at once."""

from collections.abc import Iterable
from dataclasses import dataclass

from ocufed.errors import OcufedError


@dataclass(frozen=True)
class Problem:
    where: str
    """A setting, or a site."""
    text: str
    """The cause, then the remedy."""
    warning: bool = False
    """A warning stops nothing."""

    def __str__(self) -> str:
        return f"{self.where}: {self.text}"


def refuse(problems: Iterable[Problem]) -> None:
    """Raise one error that lists every problem that is more than a warning."""
    lines = list(dict.fromkeys(str(problem) for problem in problems if not problem.warning))
    if len(lines) == 1:
        raise OcufedError(lines[0])
    if lines:
        raise OcufedError("\n- ".join([f"{len(lines)} problems to mend first:", *lines]))
