"""One command at a time changes a site. The others wait for their turn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from site_data_prep.errors import PrepError

LOCK_FILE = ".lock"
_PATIENCE_SECONDS = 60


@contextmanager
def locked(site: Path, say: Callable[[str], object] | None = None) -> Iterator[None]:
    """Hold the site's lock, which the system frees if the process is killed. `say` is told of a wait."""
    lock = FileLock(site / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if say:
            say(f"Waiting for another `ocufed` command that is changing {site}.")
        try:
            lock.acquire(timeout=_PATIENCE_SECONDS)
        except Timeout:
            raise PrepError(
                f"Another `ocufed prepare` or `ocufed withdraw` is still writing {site}. Nothing was changed "
                "there: run this command again when that one has ended."
            ) from None
    try:
        yield
    finally:
        lock.release()
