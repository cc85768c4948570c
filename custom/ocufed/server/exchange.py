"""How the server asks the sites, through FLARE."""

from collections.abc import Sequence
from typing import Protocol

from ocufed.errors import OcufedError
from ocufed.messages import Message, TaskConfig
from ocufed.server.inquiry import Inquiry
from ocufed.server.rounds import Rounds
from ocufed.server.run import Run
from ocufed.updates.weighting import Arrays, Tensors


class Transport(Protocol):
    """What FLARE does for the server."""

    def gather(self, inquiry: Inquiry) -> None:
        """Send the task, and hand each answer to the inquiry. Raise if one is refused, or too few come."""

    def run_rounds(self, rounds: Rounds) -> Arrays:
        """Run the rounds that are left of a network's stage, and return the last global model."""

    def track(self, tag: str, value: float, step: int) -> None:
        """Add a point to one of the curves that TensorBoard shows."""


class Exchange:
    def __init__(self, run: Run, transport: Transport) -> None:
        self.run, self.transport = run, transport

    def ask(
        self,
        task: str,
        config: TaskConfig,
        sites: Sequence[str],
        tensors: Tensors | None = None,
        fewest: int | None = None,
    ) -> dict[str, Message]:
        """Return the sites' answers by name. The arguments are those of `Inquiry`."""
        inquiry = Inquiry(self.run, task, config, sites, tensors, fewest)
        self.transport.gather(inquiry)
        return inquiry.answers

    def ask_or_go_on(
        self, task: str, config: TaskConfig, sites: Sequence[str], tensors: Tensors | None = None
    ) -> dict[str, Message]:
        """Return the answers to a task that cannot be made up later.

        Under `min_sites`, the study goes on for good without a site that stays silent.
        """
        run, fewest = self.run, self.run.study.federation.min_sites
        if not (fewest and run.release.may_lose_sites):
            return self.ask(task, config, sites, tensors)
        answers = self.ask(task, config, sites, tensors, fewest=0)
        silent = [site for site in run.record.remaining(sites) if site not in answers]
        if silent and len(set(run.record.remaining(run.study.sites)) - set(silent)) < fewest:
            raise OcufedError(
                f"Site {', '.join(silent)} did not answer the task '{task}', "
                f"which leaves fewer than {fewest} (federation.min_sites)."
            )
        run.record.missing += silent
        return answers
