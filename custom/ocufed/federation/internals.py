"""Every use of what FLARE does not publish. `test_flare_internals.py` tells when FLARE changes one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeAlias

from nvflare.apis.fl_constant import FLContextKey, RunProcessKey, ServerCommandNames
from nvflare.apis.fl_context import FLContext
from nvflare.fuel.f3.cellnet import cell
from nvflare.fuel.f3.cellnet.cell import Cell
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey, ReturnCode
from nvflare.fuel.f3.cellnet.utils import make_reply
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming import stream_utils
from nvflare.fuel.f3.streaming.byte_streamer import TxTask
from nvflare.fuel.f3.streaming.stream_const import STREAM_CHANNEL, STREAM_DATA_TOPIC, StreamHeaderKey
from nvflare.fuel.utils.fobs import lobs
from nvflare.fuel.utils.fobs.fobs import FOBS_TYPE, Packer
from nvflare.fuel.utils.memory_utils import try_malloc_trim
from nvflare.private import admin_defs
from nvflare.private.defs import ERROR_MSG_PREFIX
from nvflare.private.fed.client.admin import FedAdminAgent

AdminMessage: TypeAlias = admin_defs.Message
trim_heap = try_malloc_trim
_SHORTEST_PAUSE = 0.001
# Imported when needed: a hospital's idle process holds this module.
SIMULATOR = "nvflare.private.fed.app.simulator.simulator_runner"


def end_abandoned_jobs(fl_ctx: FLContext) -> None:
    """End the jobs that were running when the server stopped."""
    if runner := fl_ctx.get_engine().job_runner:
        runner.update_unfinished_jobs(fl_ctx)


def report_restarted_sites(fl_ctx: FLContext) -> None:
    """Tell each job of its sites that were restarted. They have a new token, and no part in it any more."""
    engine = fl_ctx.get_engine()
    for job, process in list(engine.run_processes.items()):
        for token, site in process[RunProcessKey.PARTICIPANTS].items():
            if token not in engine.client_manager.clients:
                engine.notify_dead_job(job, site.name, "restarted")
                # FLARE would fail a job for want of that site's last word, also one that went on without it.
                engine.job_runner.resolve_client_outcome(job, site.name)


def screen_messages(allows: Callable[[str, str], bool], refusal: str, error: str) -> None:
    """Have new cells take a request only if `allows(channel, topic)`, and word every error as `error`."""
    start = CoreCell.start

    def intercept(request: Message, cell: CoreCell) -> Message | None:
        header = request.get_header
        if header(MessageHeaderKey.DESTINATION) != cell.get_fqcn():
            return None  # only passing through, to or from a job's process, which screens its own
        channel, topic = header(MessageHeaderKey.CHANNEL), header(MessageHeaderKey.TOPIC)
        if (channel, topic) == (STREAM_CHANNEL, STREAM_DATA_TOPIC):
            if header(StreamHeaderKey.ERROR_MSG):
                return None  # ends a stream, and reaches no handler
            channel, topic = header(StreamHeaderKey.CHANNEL), header(StreamHeaderKey.TOPIC)
        return None if allows(channel, topic) else make_reply(ReturnCode.INVALID_REQUEST, refusal)

    def drop_address(message: Message) -> None:
        # FLARE would connect to any address that a message names.
        message.remove_header(MessageHeaderKey.CONN_URL)

    def reword(message: Message) -> None:
        for key in (MessageHeaderKey.ERROR, StreamHeaderKey.ERROR_MSG):
            if message.get_header(key) not in (None, "", refusal):
                message.set_header(key, error)

    def start_screened(cell: CoreCell) -> None:
        cell.set_message_interceptor(intercept, cell)
        cell.add_incoming_filter("*", "*", drop_address)
        cell.add_outgoing_request_filter("*", "*", reword)
        cell.add_outgoing_reply_filter("*", "*", reword)
        start(cell)

    CoreCell.start = start_screened


def screen_admin_requests(
    refusal_of: Callable[[AdminMessage], str | None], reword: Callable[[str], str]
) -> None:
    """Screen admin requests before FLARE's own checks, which run only if a request's headers ask for them."""
    dispatch = FedAdminAgent._dispatch_request

    def dispatch_screened(agent: FedAdminAgent, request: Message) -> Message:
        if not (words := refusal_of(request.payload)):
            reply: Message = dispatch(agent, request)
            code, body = reply.payload.get_header(admin_defs.MsgHeader.RETURN_CODE), reply.payload.body
            # A job that cannot start is told by the prefix alone.
            if code != admin_defs.ReturnCode.ERROR and not str(body).startswith(ERROR_MSG_PREFIX):
                return reply
            words = reword(body)
        return Message({}, admin_defs.error_reply(f"{ERROR_MSG_PREFIX}: {words}"))

    FedAdminAgent._dispatch_request = dispatch_screened


def restrict_payloads(types: Collection[str]) -> None:
    """Have this process decode only objects of these types, and store no file that a message carries."""
    unpack = Packer.unpack

    def unpack_listed(packer: Packer, item: dict[Any, Any]) -> Any:
        if FOBS_TYPE in item and item[FOBS_TYPE] not in types:
            raise ValueError(f"A message holds an object of an unlisted type: {item[FOBS_TYPE]!r:.100}")
        return unpack(packer, item)

    def no_folder() -> str:
        raise ValueError("A message holds a file.")

    Packer.unpack, lobs.get_datum_dir = unpack_listed, no_folder


def survive_broken_uploads() -> None:
    """Keep the server's job alive when an upload breaks off, by hiding from FLARE that this is a job."""
    cell._is_server_job_cell = lambda _: False


@cache
def resend_stalled_uploads(seconds: float) -> None:
    """Make a site send an answer again when its upload has stood still for `seconds`.

    FLARE has only one time limit for an answer, and cannot tell a slow upload from a lost one.
    """
    send_chunk, send_request, moved = TxTask.send_pending_buffer, Cell._send_request, 0.0

    def note_chunk(stream: TxTask, final: bool = False) -> Any:
        nonlocal moved
        # A heartbeat is one chunk, and so a final one.
        moved = moved if final else time.monotonic()
        return send_chunk(stream, final)

    def send_watched(sender: Cell, *args: Any, **options: Any) -> Any:
        if options.get("topic") == ServerCommandNames.SUBMIT_UPDATE:
            started, limit = time.monotonic(), options["timeout"]
            options["timeout"] = min(limit, seconds / 4)
            options["progress_wait_cb"] = lambda: (
                time.monotonic() < min(max(started, moved) + seconds, started + limit)
            )
        return send_request(sender, *args, **options)

    TxTask.send_pending_buffer, Cell._send_request = note_chunk, send_watched


def set_variate(workflow: Any, variate: object) -> None:
    """Replace the variate of `ScatterAndGatherScaffold`, which covers buffers too and always starts at 0."""
    workflow._global_ctrl_weights = variate


def hold_task_requests(fl_ctx: FLContext, wait: Callable[[str], object]) -> None:
    """Have sites ask for a task without a pause, and hold each request until `wait(site)` returns."""
    runner = fl_ctx.get_prop(FLContextKey.RUNNER)
    process, runner.config.task_request_interval = runner.process_task_request, _SHORTEST_PAUSE

    def process_later(client: Any, request_ctx: FLContext) -> Any:
        wait(client.name)
        return process(client, request_ctx)

    runner.process_task_request = process_later


def poll_as_told() -> None:
    """Have a simulated site wait as a real one does, and not sleep half a second between further tries."""
    if hasattr(worker := sys.modules["__main__"], "FETCH_TASK_RUN_RETRY"):
        vars(worker)["FETCH_TASK_RUN_RETRY"] = 1


def renumber_streams() -> None:
    """Give a forked process stream ids of its own. FLARE draws the first at import, and none may repeat."""
    stream_utils.sid_base += os.getpid() << 32


def simulate(job: str, workspace: str, sites: Collection[str], start_site: Callable[..., Any]) -> None:
    """Run the job in FLARE's simulator, which starts each site with `start_site` in place of `Popen`."""
    simulator: Any = import_module(SIMULATOR)
    simulator.subprocess = SimpleNamespace(Popen=start_site, TimeoutExpired=subprocess.TimeoutExpired)
    # With fewer threads than sites, FLARE would start a new process for every task.
    count = len(sites)
    simulator.SimulatorRunner(job, workspace, ",".join(sites), threads=count, max_clients=count).run_process(
        {}
    )
