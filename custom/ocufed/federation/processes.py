"""Finding and ending the FLARE processes that we started."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def note_site(folder: Path, site: str, pid: int | None) -> None:
    """Record which site a process is. A fork has its parent's command line, so nothing else tells."""
    (folder / f"{site}.{pid}.pid").touch()


def noted_sites(folder: Path) -> dict[str, int]:
    return {site: int(pid) for site, pid in (path.stem.rsplit(".", 1) for path in folder.glob("*.pid"))}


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
