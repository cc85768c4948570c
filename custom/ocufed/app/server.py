"""Serving the app on loopback, with waitress."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import waitress
from filelock import FileLock, Timeout

from ocufed.app.factory import create_app
from ocufed.app.guard import Secrets
from ocufed.errors import OcufedError
from ocufed.stored.home import Home
from ocufed.study.policy import read_site_settings

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 2**22


@dataclass(frozen=True)
class Server:
    # With the token of this start.
    address: str
    # It answers requests until Ctrl+C.
    run: Callable[[], None]


@contextmanager
def listening(folder: Path, kit: Path | None = None, port: int = 0) -> Iterator[Server]:
    """Yield a server for the home in `folder`. Port 0 is any free one. Raises OcufedError."""
    home, secrets = Home(folder), Secrets()
    kit_sites = _sites_of(kit) if kit else []
    home.create()
    # A page of pictures always queues its requests, which waitress would report.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with _alone_in(home), _bound(port) as listener:
        for site in kit_sites:
            home.add_site(site)
        app = create_app(home, kit, secrets)
        server = waitress.create_server(
            app, sockets=[listener], threads=8, max_request_body_size=_LARGEST_REQUEST
        )
        with closing(server), closing(app.extensions["ocufed"].workshop):
            yield Server(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={secrets.entry}", server.run)


def _sites_of(kit: Path) -> list[Path]:
    """Return the site folders that a kit serves. Raises OcufedError unless it is a site's, and is set up."""
    from ocufed.actions.approval import site_kit

    settings = read_site_settings(site_kit(kit).settings_file)
    return [settings.folder, *settings.folders.values()]


@contextmanager
def _alone_in(home: Home) -> Iterator[None]:
    """Hold the home's lock, which the system frees if the process is killed."""
    lock = FileLock(home.records / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise OcufedError(
            f"The app is already open on {home.path}. Use the address in its window, or close that first."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _bound(port: int) -> socket.socket:
    # Not left to waitress, whose SO_REUSEADDR would let it take a port that is in use on Windows.
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise OcufedError(f"Port {port} cannot be used ({error.strerror}). Choose another --port.") from None
