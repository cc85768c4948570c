"""FLARE's simulator in a process of its own: `python -m ... fork|spawn JOB WORKSPACE SITE...`."""

import os
import shutil
import sys
import threading
from pathlib import Path

import psutil

from ocufed.federation.forking import fork_sites
from ocufed.federation.processes import kill_all


def _end_with_parent(workspace: str) -> None:
    """Standard input closes when `ocufed simulate` ends, even by SIGKILL."""
    while os.read(0, 1):
        pass
    kill_all(psutil.Process().children())
    shutil.rmtree(Path(workspace).parent, ignore_errors=True)
    os._exit(1)


def main(start: str, job: str, workspace: str, *sites: str) -> None:
    if start == "fork":
        fork_sites(len(sites))
    from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner

    threading.Thread(target=_end_with_parent, args=(workspace,), daemon=True).start()
    # With fewer threads than sites, FLARE would start a new process for every task.
    runner = SimulatorRunner(job, workspace, ",".join(sites), threads=len(sites), max_clients=len(sites))
    runner.run_process({})


if __name__ == "__main__":
    main(*sys.argv[1:])
