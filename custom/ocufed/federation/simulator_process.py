"""FLARE's simulator in a process of its own: `python -m ... fork|spawn JOB WORKSPACE SITE...`."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
from nvflare.private.fed.app.simulator import simulator_runner

from ocufed.federation.forking import fork_sites
from ocufed.federation.processes import kill_all, note_site


def _end_with_parent(workspace: str) -> None:
    """Standard input closes when `ocufed simulate` ends, even by SIGKILL."""
    while os.read(0, 1):
        pass
    kill_all(psutil.Process().children())
    shutil.rmtree(Path(workspace).parent, ignore_errors=True)
    os._exit(1)


def main(start: str, job: str, workspace: str, *sites: str) -> None:
    popen = fork_sites(len(sites)) if start == "fork" else subprocess.Popen

    def start_site(command: list[str], **options: Any) -> Any:
        process = popen(command, **options)
        note_site(Path(workspace).parent, command[command.index("--client") + 1], process.pid)
        return process

    simulator_runner.subprocess = SimpleNamespace(Popen=start_site, TimeoutExpired=subprocess.TimeoutExpired)
    threading.Thread(target=_end_with_parent, args=(workspace,), daemon=True).start()
    # With fewer threads than sites, FLARE would start a new process for every task.
    runner = simulator_runner.SimulatorRunner(
        job, workspace, ",".join(sites), threads=len(sites), max_clients=len(sites)
    )
    runner.run_process({})


if __name__ == "__main__":
    main(*sys.argv[1:])
