"""The parts of FLARE that `federation/internals.py` and the guard lean on, each with a digest of its source.

When one fails, read what FLARE changed in that part, mend our use of it, and then enter the new digest.
"""

import subprocess
import sys
from pathlib import Path

import pytest

import ocufed.federation

PARTS = {
    # The workflows.
    "app_common.workflows.scatter_and_gather:ScatterAndGather": "cddf318c",
    "app_common.workflows.scatter_and_gather_scaffold:ScatterAndGatherScaffold": "55cc40e6",
    "apis.impl.wf_comm_server:WFCommServer.broadcast": "d162cbd4",
    "apis.impl.wf_comm_server:WFCommServer.process_submission": "70f108c9",
    "private.fed.server.server_runner:ServerRunner.process_task_request": "93c96f5f",
    "fuel.utils.memory_utils:try_malloc_trim": "cf8fb179",
    # Uploads that break off or stall.
    "fuel.f3.cellnet.cell:Adapter": "80cb5692",
    "fuel.f3.cellnet.cell:_is_server_job_cell": "cd00cf8a",
    "fuel.f3.cellnet.cell:Cell._send_request": "0e76a96e",
    "fuel.f3.cellnet.cell:Cell._send_one_request": "ddcd9545",
    "fuel.f3.streaming.byte_streamer:TxTask.send_loop": "f1156033",
    "private.fed.client.communicator:Communicator.submit_update": "07fa37a8",
    # The simulator.
    "private.fed.app.simulator.simulator_runner": "b6e1127f",
    "private.fed.app.simulator.simulator_worker": "b2669ec2",
    "fuel.f3.streaming.stream_utils": "fb6f4fa9",
    # The job reaper.
    "private.fed.server.job_runner:JobRunner.update_unfinished_jobs": "5a9afbbb",
    "private.fed.server.server_engine:ServerEngine.__init__": "6cbfe801",
    "private.fed.server.server_engine:ServerEngine.notify_dead_job": "55383245",
    "private.fed.server.job_runner:JobRunner.resolve_client_outcome": "893bb990",
    "private.fed.server.client_manager:ClientManager.__init__": "d4c2ae09",
    # The guard: when it is built, and how a request reaches its handler.
    "private.fed.app.client.client_train:main": "21d6cd8b",
    "private.fed.app.client.worker_process:main": "12392e69",
    "fuel.f3.cellnet.core_cell:CoreCell.start": "627d734b",
    "fuel.f3.cellnet.core_cell:CoreCell._process_received_msg": "04cc7fbf",
    "fuel.f3.cellnet.core_cell:CoreCell._send_target_messages": "c71fd7e4",
    "fuel.f3.cellnet.core_cell:CoreCell._send_reply": "2817e120",
    "fuel.f3.cellnet.registry:Registry.find": "bcaee6cf",
    "fuel.f3.cellnet.defs:CellChannel": "8beee16e",
    "fuel.f3.streaming.stream_const": "0dd07240",
    "fuel.f3.streaming.byte_receiver:ByteReceiver._data_handler": "cfa97815",
    "fuel.f3.streaming.byte_receiver:RxTask.find_or_create_task": "f668cbd4",
    "private.admin_defs": "025ca601",
    "private.fed.client.admin:FedAdminAgent": "24b700d6",
    # The guard: what the allowed requests do, and how payloads are decoded.
    "private.defs:TrainingTopic": "fa79186d",
    "private.fed.client.scheduler_cmds": "7eabf9b2",
    "private.fed.client.training_cmds": "5e64f649",
    "private.fed.client.client_executor:JobExecutor.start_app": "fc84a725",
    "private.fed.utils.app_deployer:AppDeployer": "3f3b88a3",
    "fuel.f3.streaming.download_service:DownloadService._handle_download": "1bfb152d",
    "fuel.utils.fobs.fobs:Packer.unpack": "05cd1805",
    "fuel.utils.fobs.lobs:load_from_stream": "74600c23",
}


SCRIPT = """
import hashlib, inspect, pkgutil, sys
for name in sys.argv[1:]:
    source = inspect.getsource(pkgutil.resolve_name(f"nvflare.{name}"))
    print(hashlib.sha256(source.encode()).hexdigest()[:8])
"""


@pytest.fixture(scope="module")
def digests():
    """From a new process, since other tests have Ocufed replace some parts in this one."""
    said = subprocess.check_output([sys.executable, "-c", SCRIPT, *PARTS], text=True, timeout=300)
    return dict(zip(PARTS, said.split(), strict=True))


@pytest.mark.parametrize("name", PARTS)
def test_flare_has_not_changed(name, digests):
    assert digests[name] == PARTS[name]


def test_the_other_modules_leave_those_parts_to_internals():
    files = [
        file for file in Path(ocufed.federation.__file__).parent.rglob("*.py") if file.stem != "internals"
    ]
    private = (
        "from nvflare.private",
        "from nvflare.fuel",
        "import nvflare",
        "._engine",
        "._global_",
        "RUNNER",
    )
    assert files and [file.name for file in files if any(use in file.read_text() for use in private)] == []
