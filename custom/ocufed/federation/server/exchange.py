"""Asking sites, and accepting only answers that are whole, current and sound."""

import threading
from collections.abc import Sequence

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.fuel.utils.memory_utils import try_malloc_trim

from ocufed.errors import OcufedError
from ocufed.federation.failures import ABORTED
from ocufed.federation.job import ERROR_LOG, LEDGER_ID
from ocufed.federation.messages import Message, Order, attach_order, pack_task
from ocufed.federation.server.ledger import Ledger
from ocufed.federation.shapes import tensor_fault
from ocufed.study.plan import Outcome, Plan
from ocufed.study.schema import Study
from ocufed.training.averaging import Arrays
from ocufed.training.checkpoints import LostState

_CHECK_PERIOD = 1.0
# The parts that each task's answer must have, beside its receipt.
_REQUIRED = {
    "describe": {"description"},
    "train": {"curves", "weights"},
    "moments": {"curves", "moments"},
    "gradient": {"curves", "gradient"},
    "validate": {"curves"},
    "train_alone": {"curves"},
    "personalize": {"curves"},
    "release": {"local_model"},
    "summarise": {"statistics"},
    "finish": {"gate_log"},
}


def read_answer(study: Study, plan: Plan, task: str, order: Order, site: str, result: Shareable) -> Message:
    """The site's message, or an error that names the site and what is wrong."""
    if (code := result.get_return_code()) != ReturnCode.OK:
        raise OcufedError(f"Site {site} failed: FLARE returned {code} for the task '{task}'.")
    try:
        message = Message.from_shareable(result)
    except ValueError:
        raise OcufedError(f"Site {site} sent an answer that cannot be read. Check its version.") from None
    if error := message.documents.get("error"):
        failure = LostState if error.cause == "checkpoint" else OcufedError
        raise failure(f"Site {site} failed: {error}. The site has the details in its {ERROR_LOG}.")
    if (receipt := message.documents["receipt"]) != order.receipt():
        raise OcufedError(
            f"Site {site} answered for round {receipt.round} of step {receipt.step}, "
            f"and not for round {order.round} of step {order.step}. The answer was refused."
        )
    required = set(_REQUIRED.get(task, ()))
    if message.tensors or task == "train":
        step = plan.steps[order.step]
        phase = step.members[0] if isinstance(step, Outcome) else step
        if task == "train" and phase.strategy == "scaffold":
            required.add("variates")
        for kind, arrays in message.tensors.items():
            if fault := tensor_fault(study, phase, kind, arrays):
                raise OcufedError(f"Site {site} sent {fault}. The update was refused.")
    if missing := required - message.documents.keys() - message.tensors.keys():
        raise OcufedError(f"Site {site} sent no {' and no '.join(sorted(missing))}. The answer was refused.")
    return message


class Exchange(Controller):
    """A FLARE controller whose tasks end in checked answers or in an error. Subclasses write `work`."""

    ledger: Ledger

    def start_controller(self, fl_ctx: FLContext) -> None:
        self.ledger = self._engine.get_component(LEDGER_ID)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        pass

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self.fl_ctx = abort_signal, fl_ctx
        try:
            with self.ledger.recording_failure():
                self.work()
        except OcufedError as error:
            if not abort_signal.triggered:
                self.system_panic(str(error), fl_ctx)
        if abort_signal.triggered and (lost := self._lost_sites()):
            self.ledger.fail(lost)

    def _lost_sites(self) -> str | None:
        sites = self.ledger.study.all_sites if self.ledger.is_open else ()
        lost = [site for site in sites if self.communicator.get_client_disconnect_time(site)]
        return f"The connection to site {', '.join(lost)} was lost." if lost else None

    def work(self) -> None:
        raise NotImplementedError

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        # `ScatterAndGather` would count a late update in the round that is then running.
        self.log_warning(fl_ctx, f"Refused a late answer of site {client.name} to the task '{task_name}'.")

    def ask(
        self,
        task: str,
        order: Order,
        sites: Sequence[str],
        tensors: dict[str, Arrays] | None = None,
        fewest: int | None = None,
    ) -> dict[str, Message]:
        return self.gather(task, pack_task(tensors or {}), order, sites, fewest)

    def gather(
        self, name: str, data: Shareable, order: Order, sites: Sequence[str], fewest: int | None = None
    ) -> dict[str, Message]:
        """Every site's answer, by name. With `fewest`, sites may stay silent while that many answer."""
        study, answers, errors = self.ledger.study, {}, []
        # FLARE's own wait polls, which would add a fifth of a second to every round.
        settled = threading.Event()

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            site, result = client_task.client.name, client_task.result
            client_task.result = None
            try:
                answers[site] = read_answer(study, self.ledger.plan, name, order, site, result)
            except OcufedError as error:
                errors.append(error)
            if errors or len(answers) == len(sites):
                task.completion_status = TaskCompletionStatus.ERROR if errors else TaskCompletionStatus.OK
                settled.set()

        attach_order(data, order)
        task = Task(name=name, data=data, timeout=study.federation.timeout, result_received_cb=receive)
        self.communicator.broadcast(task, self.fl_ctx, list(sites), 0, 0)
        while task.completion_status is None and not self._abort_signal.triggered:
            if not settled.wait(_CHECK_PERIOD):
                # Sending and receiving a model takes buffers of several times its size.
                try_malloc_trim()
        with task.cb_lock:
            answered = dict(sorted(answers.items()))
        if errors:
            raise errors[0]
        if task.completion_status == TaskCompletionStatus.ERROR:
            raise task.exception
        silent = ", ".join(site for site in sites if site not in answered)
        if self._abort_signal.triggered:
            raise OcufedError(
                self._lost_sites() or f"{ABORTED} while it waited for: {silent or 'the server'}."
            )
        if len(answered) < min(fewest or len(sites), len(sites)):
            waited = task.completion_status == TaskCompletionStatus.TIMEOUT
            cause = (
                f"within {study.federation.timeout} s (federation.timeout)"
                if waited
                else "and is disconnected"
            )
            raise OcufedError(f"Site {silent} did not answer the task '{name}' {cause}.")
        return answered
