"""Ending the FLARE processes that we started."""

import time
from collections.abc import Iterable
from contextlib import suppress

import psutil


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def kill_all(roots: Iterable[psutil.Process]) -> None:
    """Kill these processes and all their descendants, and wait until they are gone."""
    processes = []
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            # Stopped first, so that it starts no child after its children were listed.
            root.suspend()
            processes += [root, *root.children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while any(map(is_alive, processes)):
        time.sleep(0.02)
