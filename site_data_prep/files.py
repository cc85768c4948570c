"""Writing a file so that an interruption leaves the old one or the new one, never half of one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`. The file written under it replaces `path` if no error is raised."""
    # Not tempfile: its files are private to their owner, and FLARE may run under another account.
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(
    path: Path, *data: bytes | memoryview, sync: bool = False, mode: int | None = None
) -> None:
    """Replace `path` with `data`. The folder must exist. With `sync`, that holds in a power cut too.

    `mode` gives the file these permissions whatever the umask, on a disk that has permissions.
    """
    with replacing(path) as partial:
        with partial.open("wb") as file:
            file.writelines(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            with suppress(OSError):
                partial.chmod(mode)


def partial_files(folder: Path, name: str = "*") -> list[Path]:
    """Return the half-written files in `folder` that were to replace files whose names match `name`."""
    return sorted(folder.glob(f".{name}.*{PARTIAL_SUFFIX}"))
