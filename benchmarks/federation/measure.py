"""One contender's run: its time, and the peak memory of all its processes."""

import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

# A sample costs about a tenth of a second of a core.
_SAMPLE_SECONDS = 3.0


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def _memory(root):
    """Proportional set size: a page that several processes share counts once."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(command, environment, log, watch=lambda: None):
    """`watch` is called ten times a second."""
    started, sampled, peak = time.monotonic(), 0.0, 0
    with (
        log.open("wb") as file,
        subprocess.Popen(command, env=environment, stdout=file, stderr=file, cwd=log.parent) as process,
    ):
        root = psutil.Process(process.pid)
        while process.poll() is None:
            watch()
            if time.monotonic() - sampled > _SAMPLE_SECONDS:
                sampled, peak = time.monotonic(), max(peak, _memory(root))
            time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"The run failed. See {log}")
    return Usage(time.monotonic() - started, peak)
