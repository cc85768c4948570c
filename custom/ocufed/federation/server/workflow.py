"""What a job's workflows share: the run, the recording of failures, and sending a task to sites."""

import threading
from contextlib import suppress

from nvflare.apis.analytix import ANALYTIC_EVENT_TYPE, AnalyticsDataType
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.apis.utils.analytix_utils import create_analytic_dxo, send_analytic_dxo

from ocufed.errors import OcufedError
from ocufed.federation import internals
from ocufed.federation.job import PACING_ID
from ocufed.federation.server.ledger import Ledger, ledger_of
from ocufed.federation.shareables import pack_task, read_answer
from ocufed.messages import Message
from ocufed.server.exchange import Exchange
from ocufed.server.inquiry import Inquiry
from ocufed.server.rounds import Rounds
from ocufed.server.run import Run
from ocufed.stored.runs import ABORTED
from ocufed.updates.weighting import Arrays

SENDER = "ocufed_sender"
"""The property of an answer's context that names the site, as FLARE has authenticated it."""
_CHECK_PERIOD = 1.0
_ERROR = TaskCompletionStatus.ERROR


class JobEnded(Exception):
    """FLARE ended the job, and its cause is recorded elsewhere."""


class Workflow(Controller):
    """A FLARE controller that is the server's `Transport`. Subclasses write `work`."""

    ledger: Ledger
    run: Run

    def start_controller(self, fl_ctx: FLContext) -> None:
        self.ledger = ledger_of(fl_ctx)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self.abort_signal, self.fl_ctx = abort_signal, fl_ctx
        try:
            self.run = self.ledger.run or self.ledger.open(fl_ctx)
            with suppress(JobEnded), self.run.recording_failure():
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

    def run_rounds(self, rounds: Rounds) -> Arrays:
        raise NotImplementedError

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        # `ScatterAndGather` would count a late update in the round that is then running.
        self.log_warning(fl_ctx, f"Refused a late answer of site {client.name} to the task '{task_name}'.")

    def track(self, tag: str, value: float, step: int) -> None:
        dxo = create_analytic_dxo(tag, value, AnalyticsDataType.SCALAR, global_step=step)
        send_analytic_dxo(self, dxo, self.fl_ctx, ANALYTIC_EVENT_TYPE)

    def gather(self, inquiry: Inquiry) -> None:
        def accept(client_task: ClientTask, fl_ctx: FLContext) -> None:
            inquiry.accept(client_task.client.name, read_result(client_task.client.name, client_task.result))

        self.broadcast_inquiry(Task(inquiry.task, Shareable(), result_received_cb=accept), inquiry)

    def broadcast_inquiry(self, task: Task, inquiry: Inquiry) -> None:
        """Broadcast `task` to the inquiry's sites, and wait while its callback takes their answers.

        FLARE's own wait polls, which would add a fifth of a second to every round. It also goes on in silence
        after a timeout or an error, where this raises and names the site.
        """
        take_answer, answered, errors, settled = task.result_received_cb, set(), [], threading.Event()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            site = client_task.client.name
            try:
                if (code := client_task.result.get_return_code()) != ReturnCode.OK:
                    raise OcufedError(
                        f"Site {site} failed: FLARE returned {code} for the task '{task.name}'."
                    )
                fl_ctx.set_prop(SENDER, site, private=True, sticky=False)
                take_answer(client_task, fl_ctx)
                answered.add(site)
            except OcufedError as error:
                errors.append(error)
            client_task.result = None
            if errors or answered.issuperset(client_task.task.targets):
                client_task.task.completion_status = _ERROR if errors else TaskCompletionStatus.OK
                settled.set()

        task.result_received_cb, task.timeout = receive, self.run.study.federation.timeout
        tasks = _addressed(task, inquiry)
        for each in tasks:
            self.broadcast(each, self.fl_ctx, each.targets, min_responses=0)
            self.fl_ctx.get_engine().get_component(PACING_ID).call(each.targets)
        while not (errors or self.abort_signal.triggered) and any(t.completion_status is None for t in tasks):
            if not settled.wait(_CHECK_PERIOD):
                # Sending and receiving a model takes buffers of several times its size.
                internals.trim_heap()
            settled.clear()
        for each in tasks:
            with each.cb_lock:
                pass  # An answer that came at the last moment has now been taken, and FLARE drops later ones.
        inquiry.waiting.sites.clear()
        if failures := errors or [each.exception for each in tasks if each.completion_status == _ERROR]:
            raise failures[0]
        self._require_enough(inquiry, tasks)

    def _require_enough(self, inquiry: Inquiry, tasks: list[Task]) -> None:
        silent = ", ".join(site for site in inquiry.parcels if site not in inquiry.answers)
        if self.abort_signal.triggered:
            raise OcufedError(
                self._lost_sites(self.run) or f"{ABORTED} while it waited for: {silent or 'the server'}."
            )
        if len(inquiry.answers) < inquiry.fewest:
            waited = any(task.completion_status == TaskCompletionStatus.TIMEOUT for task in tasks)
            timeout = self.run.study.federation.timeout
            cause = f"within {timeout} s (federation.timeout)" if waited else "and is disconnected"
            raise OcufedError(f"Site {silent} did not answer the task '{inquiry.task}' {cause}.")


def _addressed(task: Task, inquiry: Inquiry) -> list[Task]:
    """Return the task with its sites and its data. Sites that get other tensors need a copy of it.

    That happens under compression, where a site that missed a round needs the whole model, and not a change.
    """
    tasks: list[Task] = []
    for tensors in {id(each): each for each in inquiry.parcels.values()}.values():
        if tasks:
            task = Task(
                task.name,
                task.data,
                timeout=task.timeout,
                before_task_sent_cb=task.before_task_sent_cb,
                result_received_cb=task.result_received_cb,
            )
        task.data = pack_task(inquiry.config, tensors, headers_of=task.data)
        task.targets = [site for site, each in inquiry.parcels.items() if each is tensors]
        tasks.append(task)
    return tasks


def read_result(site: str, result: Shareable) -> Message:
    try:
        return read_answer(result)
    except ValueError:
        raise OcufedError(f"Site {site} sent an answer that cannot be read. Check its version.") from None
