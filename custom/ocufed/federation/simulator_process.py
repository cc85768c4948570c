"""FLARE's simulator in a process of its own: `python -m ... fork|spawn JOB WORKSPACE SITE...`.

Forked sites share one import of the libraries, and its memory.
"""

import gc
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import psutil

from ocufed.federation import internals
from ocufed.federation.job import STUDY_FILE
from ocufed.federation.processes import kill_all, note_site
from ocufed.study.loading import load_study
from ocufed.study.planner import plan_study
from ocufed.study.schema import Study

# Importing these must not start OpenMP's threads, as work on a large tensor would: a fork would hang in them.
_SHARED = (
    internals.SIMULATOR,
    "ocufed.federation.gate",
    "ocufed.federation.site.learner",
    "ocufed.federation.site.executor",
)


class _Fork:
    """Waits for the command that FLARE would have started, and is to FLARE what `Popen` would have been."""

    def __init__(self) -> None:
        self._commands, self._sender = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(target=self._become_site)
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def _become_site(self) -> None:
        self._sender.close()
        try:
            command = self._commands.recv()
        except EOFError:
            return
        os.setsid()
        internals.renumber_streams()
        _python, _flag, *sys.argv = command
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

    def start(self, command: Sequence[str]) -> Self:
        self._sender.send(command)
        return self

    def poll(self) -> int | None:
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout: float) -> None:
        self._process.join(timeout)


def fork_sites(count: int, study: Study) -> Callable[..., _Fork]:
    """Return what stands in for `Popen`. Call it before any thread starts."""
    on_batches = any(not stage.method.reads_features for stage in plan_study(study).stages.values())
    for module in [*_SHARED, "ocufed.data.augmentation"] if on_batches else _SHARED:
        import_module(module)
    # The collector writes to each object that it visits, which would copy the pages that the forks share.
    gc.freeze()
    forks = [_Fork() for _ in range(count)]
    return lambda command, **_: forks.pop().start(command)


def _end_with_parent(workspace: str) -> None:
    """End all processes when standard input closes, as it does when `ocufed simulate` ends or is killed."""
    while os.read(0, 1):
        pass
    kill_all(psutil.Process().children())
    shutil.rmtree(Path(workspace).parent, ignore_errors=True)
    os._exit(1)


def main(start: str, job: str, workspace: str, *sites: str) -> None:
    study = load_study(Path(job, "app_server", "config", STUDY_FILE))
    popen = fork_sites(len(sites), study) if start == "fork" else subprocess.Popen

    def start_site(command: list[str], **options: Any) -> Any:
        process = popen(command, **options)
        note_site(Path(workspace).parent, command[command.index("--client") + 1], process.pid)
        return process

    threading.Thread(target=_end_with_parent, args=(workspace,), daemon=True).start()
    internals.simulate(job, workspace, sites, start_site)


if __name__ == "__main__":
    main(*sys.argv[1:])
