"""The workflow of one arm: FLARE's `ScatterAndGather`, run once for each of the arm's stages of local steps.

FLARE's loop scatters the model, passes each result to the aggregator, takes the aggregate through the
shareable generator, and has the persistor save it. An arm's other steps, such as scoring, are broadcasts.
"""

from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.fl_context import FLContext
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.app_common.workflows.scatter_and_gather_scaffold import ScatterAndGatherScaffold

from ocufed.federation import internals
from ocufed.federation.job import AGGREGATOR_ID, GENERATOR_ID, PERSISTOR_ID
from ocufed.federation.server.ledger import rounds_of
from ocufed.federation.server.workflow import JobEnded, Workflow
from ocufed.federation.shareables import VARIATE, read_tensors
from ocufed.server.exchange import Exchange
from ocufed.server.rounds import Rounds
from ocufed.server.steps import run_arm
from ocufed.updates.weighting import Arrays


class ArmScatterAndGather(Workflow, ScatterAndGather):
    def __init__(
        self,
        arm: str,
        aggregator_id: str = AGGREGATOR_ID,
        persistor_id: str = PERSISTOR_ID,
        shareable_generator_id: str = GENERATOR_ID,
    ) -> None:
        # FLARE cannot resume a job from its snapshots, so none is taken. The persistor's checkpoints serve.
        super().__init__(
            aggregator_id=aggregator_id,
            persistor_id=persistor_id,
            shareable_generator_id=shareable_generator_id,
            snapshot_every_n_rounds=0,
        )
        self._arm = arm

    def work(self, exchange: Exchange) -> None:
        run_arm(exchange, self._arm)

    def run_rounds(self, rounds: Rounds) -> Arrays:
        self.ledger.rounds, fl_ctx = rounds, self.fl_ctx
        # An arm under SCAFFOLD pretrains on a public set without it.
        form = ScatterAndGatherScaffold if VARIATE in rounds.broadcasts else ScatterAndGather
        # A job cannot state these numbers: they differ by stage, and after a resume.
        self.restore({"start_round": rounds.done, "num_rounds": rounds.left}, fl_ctx)
        form.start_controller(self, fl_ctx)
        if form is ScatterAndGatherScaffold:
            internals.set_variate(
                self, {name: each.copy() for name, each in rounds.broadcast[VARIATE].items()}
            )
        form.control_flow(self, _EarlyStop(self.abort_signal, rounds), fl_ctx)

        # The workflow would otherwise hold each arm's last model until the job ends.
        weights: Arrays = self.get_persist_state(fl_ctx)["global_weights"].pop(ModelLearnableKey.WEIGHTS)
        internals.set_variate(self, None)
        self.ledger.rounds = None
        if self.abort_signal.triggered:
            raise JobEnded
        return weights

    def broadcast_and_wait(self, task: Task, fl_ctx: FLContext, *args: Any, **kwargs: Any) -> None:
        """Send a round's task to the sites that train in this stage.

        FLARE would send it to every site, the external ones too, and the same tensors to each.
        """
        with self.run.recording_failure():
            self.broadcast_inquiry(task, rounds_of(fl_ctx).begin(read_tensors(task.data)))


class ArmScatterAndGatherScaffold(ArmScatterAndGather, ScatterAndGatherScaffold):
    """For an arm whose method sends the sites a variate, which FLARE's SCAFFOLD form holds and scatters."""


class _EarlyStop(Signal):
    """`ScatterAndGather` has no early stopping. This signal ends its loop between rounds, but not the job."""

    def __init__(self, job: Signal, rounds: Rounds) -> None:
        super().__init__(parent=job)
        self._rounds = rounds

    @property
    def triggered(self) -> bool:
        return bool(super().triggered) or not self._rounds.left
