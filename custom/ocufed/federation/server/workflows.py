"""A job's workflows: enrolment, one an arm, and the conclusion. They carry the server's tasks."""

import gc
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from nvflare.apis.analytix import ANALYTIC_EVENT_TYPE, AnalyticsDataType
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.apis.utils.analytix_utils import create_analytic_dxo, send_analytic_dxo
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.app_common.workflows.scatter_and_gather_scaffold import ScatterAndGatherScaffold

from ocufed.errors import OcufedError
from ocufed.federation import internals
from ocufed.federation.job import LEDGER_ID, PACING_ID, PERSISTOR_ID
from ocufed.federation.server.components import Ledger
from ocufed.federation.shareables import pack_task, read_answer, read_tensors
from ocufed.messages import Message, TaskConfig
from ocufed.server.conclusion import conclude
from ocufed.server.exchange import Exchange
from ocufed.server.phases import Rounds
from ocufed.server.run import Run
from ocufed.server.steps import enrol, run_arm
from ocufed.study.records import ABORTED
from ocufed.updates.weighting import Tensors

_CHECK_PERIOD = 1.0
_ERROR = TaskCompletionStatus.ERROR


class _Ended(Exception):
    """FLARE ended the job, and its cause is recorded elsewhere."""


class Workflow(Controller):
    """A FLARE controller that is the server's `Transport`. Subclasses write `work`."""

    ledger: Ledger
    run: Run

    def start_controller(self, fl_ctx: FLContext) -> None:
        self.ledger = fl_ctx.get_engine().get_component(LEDGER_ID)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self.abort_signal, self.fl_ctx = abort_signal, fl_ctx
        try:
            self.run = self.ledger.run or self.ledger.open(fl_ctx)
            with suppress(_Ended), self.run.recording_failure():
                self.work(Exchange(self.run, self))
        except OcufedError as error:
            if not abort_signal.triggered:
                self.system_panic(str(error), fl_ctx)
        if abort_signal.triggered and self.ledger.run and (lost := self._lost_sites(self.ledger.run)):
            self.ledger.run.fail(lost)

    def _lost_sites(self, run: Run) -> str | None:
        lost = [site for site in run.study.all_sites if self.communicator.get_client_disconnect_time(site)]
        return f"The connection to site {', '.join(lost)} was lost." if lost else None

    def work(self, exchange: Exchange) -> None:
        raise NotImplementedError

    def run_rounds(self, rounds: Rounds) -> None:
        raise NotImplementedError

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        # `ScatterAndGather` would count a late update in the round that is then running.
        self.log_warning(fl_ctx, f"Refused a late answer of site {client.name} to the task '{task_name}'.")

    def track(self, tag: str, value: float, step: int) -> None:
        dxo = create_analytic_dxo(tag, value, AnalyticsDataType.SCALAR, global_step=step)
        send_analytic_dxo(self, dxo, self.fl_ctx, ANALYTIC_EVENT_TYPE)

    def gather(
        self,
        name: str,
        config: TaskConfig,
        tensors: Mapping[str, Tensors],
        fewest: int,
        check: Callable[[str, Message], None],
        /,
    ) -> dict[str, Message]:
        timeout, answers, errors = self.run.study.federation.timeout, {}, []
        # FLARE's own wait polls, which would add a fifth of a second to every round.
        settled = threading.Event()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            site, result = client_task.client.name, client_task.result
            client_task.result = None
            try:
                check(site, message := _read(site, name, result))
                answers[site] = message
            except OcufedError as error:
                errors.append(error)
            if errors or all(each in answers for each in client_task.task.targets):
                client_task.task.completion_status = _ERROR if errors else TaskCompletionStatus.OK
                settled.set()

        tasks = []
        for parcel in {id(each): each for each in tensors.values()}.values():
            task = Task(
                name=name, data=pack_task(config, parcel), timeout=timeout, result_received_cb=receive
            )
            task.targets = [site for site in tensors if tensors[site] is parcel]
            self.communicator.broadcast(task, self.fl_ctx, task.targets, 0, 0)
            self.fl_ctx.get_engine().get_component(PACING_ID).call(task.targets)
            tasks.append(task)
        while not (errors or self.abort_signal.triggered) and any(t.completion_status is None for t in tasks):
            if not settled.wait(_CHECK_PERIOD):
                # Sending and receiving a model takes buffers of several times its size.
                internals.trim_heap()
            settled.clear()
        with ExitStack() as locks:
            for task in tasks:
                locks.enter_context(task.cb_lock)
            answered = dict(sorted(answers.items()))
        if failures := errors or [task.exception for task in tasks if task.completion_status == _ERROR]:
            raise failures[0]
        silent = ", ".join(site for site in tensors if site not in answered)
        if self.abort_signal.triggered:
            raise OcufedError(
                self._lost_sites(self.run) or f"{ABORTED} while it waited for: {silent or 'the server'}."
            )
        if len(answered) < fewest:
            waited = any(task.completion_status == TaskCompletionStatus.TIMEOUT for task in tasks)
            cause = f"within {timeout} s (federation.timeout)" if waited else "and is disconnected"
            raise OcufedError(f"Site {silent} did not answer the task '{name}' {cause}.")
        return answered


def _read(site: str, task: str, result: Shareable) -> Message:
    if (code := result.get_return_code()) != ReturnCode.OK:
        raise OcufedError(f"Site {site} failed: FLARE returned {code} for the task '{task}'.")
    try:
        return read_answer(result)
    except ValueError:
        raise OcufedError(f"Site {site} sent an answer that cannot be read. Check its version.") from None


class Enrolment(Workflow):
    def work(self, exchange: Exchange) -> None:
        # FLARE collects garbage after every round. This spares it the libraries' many objects.
        gc.freeze()
        internals.survive_broken_uploads()
        enrol(exchange, {client.name for client in self.fl_ctx.get_engine().get_clients()})


class Conclusion(Workflow):
    def work(self, exchange: Exchange) -> None:
        conclude(exchange)


class ArmScatterAndGather(Workflow, ScatterAndGather):
    """A network's rounds are those of FLARE's `ScatterAndGather`."""

    def __init__(self, arm: str) -> None:
        super().__init__(persistor_id=PERSISTOR_ID, snapshot_every_n_rounds=0)
        self._arm = arm

    def work(self, exchange: Exchange) -> None:
        run_arm(exchange, self._arm)

    def run_rounds(self, rounds: Rounds) -> None:
        self.ledger.rounds = rounds
        form = ScatterAndGatherScaffold if "variate" in rounds.broadcast else ScatterAndGather
        internals.set_rounds(self, rounds.done, rounds.left)
        form.start_controller(self, self.fl_ctx)
        internals.set_variate(self, rounds.broadcast.get("variate"))
        form.control_flow(self, self.abort_signal, self.fl_ctx)
        # Each arm has a workflow of its own, which would hold its last model until the job ends.
        internals.forget_model(self)
        self.ledger.rounds = None
        if self.abort_signal.triggered:
            raise _Ended

    def broadcast_and_wait(self, task: Task, fl_ctx: FLContext, *args: Any, **kwargs: Any) -> None:
        """The scatter and the gather of one round: to the phase's own sites, with every answer checked."""
        rounds = self.ledger.rounds
        assert rounds
        with self.run.recording_failure():
            rounds.play(read_tensors(task.data))
        internals.set_variate(self, rounds.broadcast.get("variate"))
        internals.set_rounds(self, rounds.done - 1, rounds.left + 1)


class ArmScatterAndGatherScaffold(ArmScatterAndGather, ScatterAndGatherScaffold):
    """For an arm whose strategy sends the sites a variate."""
