"""One command at a time changes a site. The others wait for their turn."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from site_data_prep.errors import PrepError
from site_data_prep.progress import Progress, Step
from site_data_prep.site import INFO_FILE

LOCK_FILE = ".lock"
_PATIENCE_SECONDS = 60


@contextmanager
def locked(site: Path, progress: Progress) -> Iterator[None]:
    """Hold the site's lock, which the system frees if the process is killed. `progress` is told of a wait."""
    lock = FileLock(site / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        progress(Step(f"Waiting for another `ocufed` command that is using {site}."))
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except Timeout:
            raise PrepError(
                f"Another `ocufed prepare`, `partition` or `withdraw` is still using {site}. Nothing was "
                "changed there: run this command again when that one has ended."
            ) from None
    try:
        yield
    finally:
        lock.release()


def held_still(site: Path, progress: Progress) -> AbstractContextManager[None]:
    """Keep other commands from changing a site while it is read. A read-only site is not locked."""
    lock = site / LOCK_FILE
    can_lock = (site / INFO_FILE).is_file() and os.access(lock if lock.exists() else site, os.W_OK)
    return locked(site, progress) if can_lock else nullcontext()
