"""One workflow an arm. Its federated phases are rounds of FLARE's `ScatterAndGather`."""

import time
from itertools import pairwise
from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.app_common.workflows.scatter_and_gather_scaffold import ScatterAndGatherScaffold

from ocufed.federation.job import PERSISTOR_ID
from ocufed.federation.messages import WEIGHTS, Message
from ocufed.federation.server.aggregator import mean_of
from ocufed.federation.server.at_sites import fit_at_sites, score_outcome
from ocufed.federation.server.exchange import Exchange
from ocufed.federation.server.head import solve_together
from ocufed.federation.server.persistor import validation_losses
from ocufed.federation.server.rounds import record_round, record_validation
from ocufed.federation.server.starting import share_frozen_part
from ocufed.study.plan import Outcome, Phase, trainers
from ocufed.study.records import GLOBAL
from ocufed.training.fedprox import adaptive_mu
from ocufed.training.selection import kept_round, loss_change, out_of_patience


class ArmScatterAndGather(Exchange, ScatterAndGather):
    """Works through the steps of the plan that are this arm's, fold after fold."""

    def __init__(self, arm: str) -> None:
        super().__init__(persistor_id=PERSISTOR_ID, snapshot_every_n_rounds=0)
        self._arm = arm

    def work(self) -> None:
        plan, record = self.ledger.plan, self.ledger.record
        while record.steps_done < len(plan.steps) and plan.arm_of(plan.steps[record.steps_done]) == self._arm:
            step = plan.steps[record.steps_done]
            if isinstance(step, Outcome):
                score_outcome(self, step)
            else:
                self._fit(step)
            if self._abort_signal.triggered:
                return
            self.ledger.finish_step()

    def _fit(self, phase: Phase) -> None:
        share_frozen_part(self, phase)
        if phase.at_sites:
            fit_at_sites(self, phase)
        elif phase.is_convex:
            solve_together(self, phase)
        else:
            self._federate(phase)

    def _federate(self, phase: Phase) -> None:
        ledger, progress = self.ledger, self.ledger.progress(phase)
        self._federated = phase
        self._engine.get_component(PERSISTOR_ID).begin(ledger, phase)
        self._start_round = self._current_round = len(progress.rounds)
        self._num_rounds = 0 if self._should_stop() else phase.fit.rounds - self._start_round
        self._run_rounds(phase)
        if self._abort_signal.triggered:
            return

        last = {WEIGHTS: self._global_weights[ModelLearnableKey.WEIGHTS]}
        sites, fewest = trainers(ledger.study, phase), ledger.study.federation.min_sites
        record_validation(
            self, phase, self.ask("validate", ledger.order(len(progress.rounds)), sites, last, fewest)
        )
        kept = kept_round(phase.fit, validation_losses(progress))
        ledger.checkpoints.save_result(phase.key, ledger.checkpoints.load_round(phase.key, kept)["weights"])
        progress.kept, progress.finished = {GLOBAL: kept}, True
        # Each arm has a workflow of its own, which would hold its last model until the job ends.
        self._global_weights.clear()
        self.persistor.begin(ledger, phase)

    def _run_rounds(self, phase: Phase) -> None:
        ScatterAndGather.start_controller(self, self.fl_ctx)
        ScatterAndGather.control_flow(self, self._abort_signal, self.fl_ctx)

    def _should_stop(self) -> bool:
        """A round's validation loss comes with the next round's updates, so the newest has none yet."""
        losses = validation_losses(self.ledger.progress(self._federated))
        return out_of_patience(self._federated.fit, losses[:-1])

    def broadcast_and_wait(self, task: Task, fl_ctx: FLContext, *args: Any, **kwargs: Any) -> None:
        """The scatter and the gather of one round: to the phase's own sites, with every answer checked."""
        ledger, phase, started = self.ledger, self._federated, time.monotonic()
        rounds, sites = ledger.progress(phase).rounds, trainers(ledger.study, phase)
        changes = [loss_change(a.training, b.training) or 0.0 for a, b in pairwise(rounds)]
        mu = adaptive_mu(changes) if phase.mu == "adaptive" else phase.mu
        accepted = {site: each.number for each in rounds for site in each.training}
        order = ledger.order(len(rounds) + 1, mu=mu, accepted=accepted)
        with ledger.recording_failure():
            answers = self.gather(task.name, task.data, order, sites, ledger.study.federation.min_sites)
        if rounds:
            record_validation(self, phase, answers)
        record_round(self, phase, answers, time.monotonic() - started, mu, absent=set(sites) - set(answers))
        self._aggregate(phase, answers)
        if self._should_stop():
            self._num_rounds = len(rounds) - self._start_round

    def _aggregate(self, phase: Phase, answers: dict[str, Message]) -> None:
        self.aggregator.weights = mean_of(answers, "weights")
        if phase.strategy == "scaffold":
            self.aggregator.variate_change = mean_of(answers, "variates", self._enrolled(phase))

    def _enrolled(self, phase: Phase) -> dict[str, int]:
        """The weights of SCAFFOLD's mean variate. They must stay the same from round to round."""
        assert phase.fold is not None
        record = self.ledger.record
        sizes = {site: record.sites[site].folds[phase.fold] for site in record.study.sites}
        return {
            site: each.pretrain if phase.kind == "pretrain" else each.train for site, each in sizes.items()
        }


class ArmScatterAndGatherScaffold(ArmScatterAndGather, ScatterAndGatherScaffold):
    def _run_rounds(self, phase: Phase) -> None:
        if phase.strategy != "scaffold":
            super()._run_rounds(phase)
            return
        ScatterAndGatherScaffold.start_controller(self, self.fl_ctx)
        # FLARE updates this dictionary in place, and never saves it.
        self._global_ctrl_weights.update(self.persistor.variate)
        self.persistor.variate = self._global_ctrl_weights
        ScatterAndGatherScaffold.control_flow(self, self._abort_signal, self.fl_ctx)
        self._global_ctrl_weights.clear()
