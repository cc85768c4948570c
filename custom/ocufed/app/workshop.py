"""Long work. It runs in a thread, so it needs no open tab, and it is stored until it has been done."""

import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from ocufed.app.mistakes import explain
from ocufed.errors import OcufedError
from ocufed.stored.home import Home
from ocufed.stored.versioned import Versioned
from site_data_prep.digests import exact_digest
from site_data_prep.progress import Progress, Step

_SECONDS_TO_STOP = 10
_FIRST_STEP = Step("Starting")

State = Literal["running", "stopping", "stopped", "failed", "done"]


class Work(Versioned):
    """A long task, whose fields are all that it needs. They are stored, so they name no patient."""

    kind: ClassVar[str]
    """Names the subclass on disk."""

    @abstractmethod
    def subject(self) -> str:
        """Return what is worked on. Of one kind, only one work with a subject runs at a time."""

    @abstractmethod
    def title(self) -> str:
        """Return what is being done, such as "Preparing north"."""

    @abstractmethod
    def run(self, home: Home, progress: Progress) -> Sequence[str] | None:
        """Do the work outside any request, store its result, and return any notes. It may be run again."""

    @abstractmethod
    def result_url(self) -> str:
        """Return the page that shows the result."""

    def form_url(self) -> str | None:
        """Return the page on which a mistake in this work can be mended, if there is one."""
        return None

    def key(self) -> str:
        """Return what stands for this work in an address."""
        return self.key_for(self.subject())

    @classmethod
    def key_for(cls, subject: str) -> str:
        """Return the key of this kind of work on a subject."""
        return f"{cls.kind}-{exact_digest(subject)[:16]}"


@dataclass
class Status:
    """How a work stands. `stopped` means cancelled, or cut short by the end of an earlier process."""

    work: Work
    state: State
    step: Step = _FIRST_STEP
    # Why it failed, and what it noted. They may name a patient's file, so they are never stored.
    message: str = ""
    notes: Sequence[str] = ()

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "stopping")


class _Stop(BaseException):
    """Raised from a progress callback. No `except Exception` of the work can swallow it."""


class Workshop:
    """Starts, watches and stops the work of one home."""

    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, home.folder("work")
        self._lock = threading.Lock()
        self._threads: dict[str, threading.Thread] = {}
        stored = map(_read, sorted(self._folder.glob("*.json")))
        self._statuses = {work.key(): Status(work, "stopped") for work in stored}

    def start(self, work: Work) -> Status:
        """Start the work, and return its status. To start what is running, as a second tab may, joins it."""
        key = work.key()
        with self._lock:
            status = self._statuses.get(key)
            if status and status.is_active:
                if status.work != work:
                    raise OcufedError(f"{status.work.title()} is under way. Wait for it, or cancel it.")
                return status
            work.write(self._file(key))
            status = self._statuses[key] = Status(work, "running")
            self._threads[key] = threading.Thread(target=self._run, args=[status], daemon=True)
            self._threads[key].start()
        return status

    def status(self, key: str) -> Status | None:
        """Return how the work with this key stands, or None if there is none since the app started.

        It is a copy, which does not change while a page is made of it.
        """
        status = self._statuses.get(key)
        return replace(status) if status else None

    def unfinished(self) -> list[Status]:
        """Return the work that is running, or that has stopped or failed."""
        return [status for status in list(self._statuses.values()) if status.state != "done"]

    def cancel(self, key: str) -> None:
        """Make the work stop at its next report of progress."""
        with self._lock:
            if (status := self._statuses.get(key)) and status.is_active:
                status.state = "stopping"

    def dismiss(self, key: str) -> None:
        """Forget work that is not running. What it has made stays."""
        with self._lock:
            if (status := self._statuses.get(key)) and not status.is_active:
                self._file(key).unlink(missing_ok=True)
                del self._statuses[key]

    def wait(self, seconds: float | None = None) -> None:
        """Wait until no work is running, or at most so long for each."""
        for thread in list(self._threads.values()):
            thread.join(seconds)

    def close(self) -> None:
        """Stop all work. The next start offers to continue it."""
        for key in list(self._statuses):
            self.cancel(key)
        self.wait(_SECONDS_TO_STOP)

    def _run(self, status: Status) -> None:
        def progress(step: Step) -> None:
            status.step = step
            if status.state == "stopping":
                raise _Stop

        ended: State = "done"
        try:
            status.notes = status.work.run(self._home, progress) or ()
            self._file(status.work.key()).unlink(missing_ok=True)
        except _Stop:
            ended = "stopped"
        except Exception as error:
            ended, status.message = "failed", explain(error)
        with self._lock:
            status.state = ended

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.json"


def _read(path: Path) -> Work:
    kinds = {each.kind: each for each in Work.__subclasses__()}
    kind = kinds.get(path.stem.rpartition("-")[0])
    if kind is None:
        raise OcufedError(f"{path} is work of a newer Ocufed. Install that one, or delete the file.")
    return kind.read(path)
