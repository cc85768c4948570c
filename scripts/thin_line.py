"""A slow, long cable between a host's network namespace and the caller's bridge. It listens on no socket."""

import fcntl
import os
import queue
import struct
import threading
import time

from hospitals import run

_TUNSETIFF, _BARE_TAP = 0x400454CA, 0x1002
# Ethernet, IPv4, and TCP with timestamps.
_HEADERS = 66


class ThinLine:
    """Two TAP devices, each behind a token bucket. Threads carry their frames across, late."""

    def __init__(self, megabits, delay):
        """Both hold each way. `delay` is in seconds."""
        self._megabits, self._delay = megabits, delay
        self.cut = False
        """While it is true, every frame is lost."""
        self.carried = {"up": 0, "down": 0}
        """The bytes of TCP payload that came through."""

    def lay(self, cable, on_host, pid):
        """The host's end is its eth0, and ours is named `cable`."""
        near, far = _tap(cable), _tap("eth0")
        run("ip", "link", "set", "eth0", "netns", pid)
        bucket = ["root", "tbf", "rate", f"{self._megabits}mbit", "burst", "32kb", "latency", "200ms"]
        run("tc", "qdisc", "add", "dev", cable, *bucket)
        run(*on_host, "tc", "qdisc", "add", "dev", "eth0", *bucket)
        for way, source, target in (("up", far, near), ("down", near, far)):
            frames = queue.SimpleQueue()
            threading.Thread(target=self._take, args=(source, frames), daemon=True).start()
            threading.Thread(target=self._deliver, args=(frames, target, way), daemon=True).start()

    def _take(self, source, frames):
        while True:
            try:
                frame = os.read(source, 2048)
            except OSError:
                return  # The host is gone.
            frames.put((time.monotonic() + self._delay, frame))

    def _deliver(self, frames, target, way):
        while True:
            due, frame = frames.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(max(early, 0.005))
            if not self.cut:
                try:
                    os.write(target, frame)
                except OSError:
                    continue  # That end is not up yet.
                self.carried[way] += max(len(frame) - _HEADERS, 0)


def _tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _BARE_TAP))
    return device
