"""Writing a file so that an interruption leaves the old one or the new one, never half of one."""

import os
import threading
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, *data: bytes | memoryview, sync: bool = False) -> None:
    """Replace `path` with `data`. The folder must exist. With `sync`, that holds in a power cut too."""
    # Not tempfile: its files are private to their owner, and FLARE may run under another account.
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.writelines(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
