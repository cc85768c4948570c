"""Asking sites, and accepting only answers that are whole, current and sound."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from ocufed.errors import OcufedError
from ocufed.messages import ERROR_LOG, TASKS, Message, TaskConfig
from ocufed.server.run import Run, Waiting
from ocufed.training.checkpoints import LostState
from ocufed.training.shapes import tensor_fault
from ocufed.updates.weighting import Tensors

if TYPE_CHECKING:
    from ocufed.server.phases import Rounds


class Transport(Protocol):
    """What FLARE does for the server."""

    def gather(
        self,
        task: str,
        config: TaskConfig,
        tensors: Mapping[str, Tensors],
        fewest: int,
        check: Callable[[str, Message], None],
    ) -> dict[str, Message]:
        """At least `fewest` of the sites in `tensors` answer. `check` sees each, and raises to refuse it."""

    def run_rounds(self, rounds: "Rounds") -> None: ...

    def track(self, tag: str, value: float, step: int) -> None: ...


class Exchange:
    def __init__(self, run: Run, transport: Transport) -> None:
        self.run, self.transport = run, transport

    @property
    def may_lose_sites(self) -> bool:
        """Under differential privacy, the sites' shares of the noise need each other."""
        return bool(self.run.study.federation.min_sites) and not self.run.study.privacy.epsilon

    def ask(
        self,
        task: str,
        config: TaskConfig,
        sites: Sequence[str],
        tensors: Tensors | None = None,
        fewest: int | None = None,
        instead: Mapping[str, Tensors] | None = None,
    ) -> dict[str, Message]:
        """Every site's answer, by name. With `fewest`, sites may stay silent while that many answer.

        The sites in `instead` get those tensors. A site that the study has gone on without is not asked.
        """
        asked = self.run.record.remaining(sites)
        if sites and not asked and fewest != 0:
            raise OcufedError(f"The study went on without site {sites[0]}, and now needs it. Start afresh.")
        tensors, instead = tensors or {}, instead or {}
        parcels = {site: instead.get(site, tensors) for site in asked}
        fewest = len(asked) if fewest is None else min(fewest, len(asked))
        self.run.waiting = waiting = Waiting(task, config.round, set(asked))

        def check(site: str, message: Message) -> None:
            waiting.sites.discard(site)
            self._check(task, config, site, message)

        answers = self.transport.gather(task, config, parcels, fewest, check)
        waiting.sites.clear()
        return answers

    def ask_or_go_on(
        self, task: str, config: TaskConfig, sites: Sequence[str], tensors: Tensors | None = None
    ) -> dict[str, Message]:
        """For a task that cannot be made up. Under `min_sites`, the study goes on without a silent site."""
        run, fewest = self.run, self.run.study.federation.min_sites
        if not (fewest and self.may_lose_sites):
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

    def _check(self, task: str, config: TaskConfig, site: str, message: Message) -> None:
        if error := message.documents.get("error"):
            failure = LostState if error.cause == "checkpoint" else OcufedError
            raise failure(f"Site {site} failed: {error}. The site has the details in its {ERROR_LOG}.")
        if (answered := message.documents["task_id"]) != config.task_id():
            raise OcufedError(
                f"Site {site} answered for round {answered.round} of step {answered.step}, "
                f"and not for round {config.round} of step {config.step}. The answer was refused."
            )
        study, plan, required = self.run.study, self.run.plan, set(TASKS[task])
        if task == "summarise":
            required.add("histograms" if study.privacy.epsilon else "statistics")
        if config.step < len(plan.steps):
            phase = plan.phase_at(config.step)
            required |= {"local_model"} if task == "release" else set(phase.strategy.sends.get(task, ()))
            for kind, arrays in message.tensors.items():
                if fault := tensor_fault(study, phase, kind, arrays):
                    raise OcufedError(f"Site {site} sent {fault}. The update was refused.")
        if missing := required - message.documents.keys() - message.tensors.keys():
            raise OcufedError(
                f"Site {site} sent no {' and no '.join(sorted(missing))}. The answer was refused."
            )
