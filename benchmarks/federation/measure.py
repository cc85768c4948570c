"""One contender's run: its time, and the peak memory of all its processes."""

import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil

_LIST_SECONDS, _SAMPLE_SECONDS = 2.0, 20.0
_NEW_HIGH = 1.01


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    processor_seconds: float
    timeline: list[tuple[float, float]]
    """The clock's time, and the processor's seconds used until then."""

    def processor_seconds_at(self, moment):
        return float(np.interp(moment, *zip(*self.timeline, strict=True)))


def _total(processes, size):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += size(process)
    return total


class _Peak:
    """The proportional set size, in which a page that several processes share counts once.

    Reading it stalls a process, so it is read only now and then, and at each new high of the resident size.
    """

    def __init__(self, root):
        self._root, self._processes, self.used = root, [], {}
        self.bytes = self._resident = self._listed = self._sampled = 0

    def sample(self):
        now = time.monotonic()
        if now > self._listed + _LIST_SECONDS:
            with suppress(psutil.Error):
                self._listed, self._processes = now, [self._root, *self._root.children(recursive=True)]
        for process in self._processes:
            with suppress(psutil.Error):
                self.used[process.pid] = sum(process.cpu_times()[:2])
        resident = _total(self._processes, lambda each: each.memory_info().rss)
        if resident > _NEW_HIGH * self._resident or now > self._sampled + _SAMPLE_SECONDS:
            self._sampled, self._resident = now, max(resident, self._resident)
            self.bytes = max(self.bytes, _total(self._processes, lambda each: each.memory_full_info().pss))


def measure(command, environment, log, watch=lambda: None):
    """`watch` is called four times a second."""
    started, timeline = time.monotonic(), []
    with (
        log.open("wb") as file,
        subprocess.Popen(command, env=environment, stdout=file, stderr=file, cwd=log.parent) as process,
    ):
        peak = _Peak(psutil.Process(process.pid))
        while process.poll() is None:
            watch()
            peak.sample()
            timeline.append((time.time(), sum(peak.used.values())))
            time.sleep(0.25)
    if process.returncode:
        raise RuntimeError(f"The run failed. See {log}")
    return Usage(time.monotonic() - started, peak.bytes, sum(peak.used.values()), timeline)
