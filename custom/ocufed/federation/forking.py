"""Simulated sites as forks of one process, so that the libraries are imported, and held in memory, once."""

import gc
import multiprocessing
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Self

from nvflare.fuel.f3.streaming import stream_utils

# Importing these must not start OpenMP's threads, as work on a large tensor would: a fork would hang in them.
_SHARED = (
    "nvflare.private.fed.app.simulator.simulator_runner",
    "ocufed.federation.gate",
    "ocufed.federation.site.executor",
    "ocufed.federation.site.learner",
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
        # FLARE draws the first id of a process's streams as it is imported, and no two may share one.
        stream_utils.sid_base += os.getpid() << 32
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


def fork_sites(count: int) -> Callable[..., _Fork]:
    """Returns what stands in for `Popen`. Call it before any thread starts."""
    for module in _SHARED:
        import_module(module)
    # The collector writes to each object that it visits, which would copy the pages that the forks share.
    gc.freeze()
    forks = [_Fork() for _ in range(count)]
    return lambda command, **_: forks.pop().start(command)
