"""Checkpoints that are written beside the next round's work, where a card leaves the processor idle."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ocufed.stored.checkpoints import Checkpoints
from ocufed.updates.weighting import Arrays


class BackgroundCheckpoints(Checkpoints):
    """A site's answer may leave before its state is on disk. The next round takes that state from memory.

    After a power cut in between, the site lacks the round that the server took. That is a lost checkpoint,
    from which the server steps back by one round. A failure to write is raised by the next call that waits.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._last: dict[tuple[str, int], dict[str, Arrays]] = {}

    def save_state(self, key: str, number: int, groups: Mapping[str, Arrays], keep: Collection[int]) -> None:
        self._wait()
        # An earlier try of this round must not stand in for it.
        self._round_file(key, number).unlink(missing_ok=True)
        self._last = {(key, number): dict(groups)}
        self._writing = self._thread.submit(self.save_round, key, number, groups, keep)

    def load_state(self, key: str, number: int) -> dict[str, Arrays]:
        if (key, number) in self._last:
            return self._last[key, number]
        self._wait()
        return self.load_round(key, number)

    def prune(self, in_progress: str | None, needed: Collection[str]) -> None:
        self._wait()
        self._last = {}
        super().prune(in_progress, needed)

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
