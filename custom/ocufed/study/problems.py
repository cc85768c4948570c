"""What a check finds. Checks collect their problems, so that the user sees all of them at once."""

from collections.abc import Iterable, Sequence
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


class Refused(OcufedError):
    """Checks have found problems that stop a task. Its text lists them all."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        lines = list(dict.fromkeys(map(str, problems)))
        super().__init__(
            lines[0] if len(lines) == 1 else "\n- ".join([f"{len(lines)} problems to mend first:", *lines])
        )
        self.problems = list(problems)

    def __reduce__(self) -> tuple[type["Refused"], tuple[list[Problem]]]:
        """Let the error cross between processes, as in a pool of workers."""
        return Refused, (self.problems,)


def refuse(problems: Iterable[Problem]) -> None:
    """Raise one error for all the problems that are more than a warning, if there are any."""
    if stopping := [problem for problem in problems if not problem.warning]:
        raise Refused(stopping)
