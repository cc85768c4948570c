"""New files that appear together or not at all, and never in place of another's."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Self
from uuid import uuid4

from ocufed.errors import OcufedError
from site_data_prep.files import PARTIAL_SUFFIX


class NewOutputs:
    """Gives out hidden drafts to write, and puts them all in place when the block ends without an error."""

    def __init__(self) -> None:
        self._drafts: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def folder(self, path: Path) -> Path:
        """Return the empty folder that will become `path`."""
        draft = self.file(path)
        draft.mkdir()
        return draft

    def file(self, path: Path) -> Path:
        """Return the name under which to write what will become `path`."""
        path = path.resolve()
        for folder, draft in self._drafts.items():
            if path.is_relative_to(folder):
                (draft / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
                return draft / path.relative_to(folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        return self._drafts.setdefault(
            path, path.with_name(f".{path.name}.{uuid4().hex[:8]}{PARTIAL_SUFFIX}")
        )

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self._publish()
        finally:
            for draft in self._drafts.values():
                _remove(draft)
        if isinstance(error, OSError):
            raise self._not_written(error) from None

    def _publish(self) -> None:
        with ExitStack() as undo:
            for path, draft in self._drafts.items():
                try:
                    if draft.is_dir():
                        # An empty folder may stand there. One that holds anything cannot be removed.
                        with suppress(FileNotFoundError):
                            path.rmdir()
                        draft.rename(path)
                        undo.callback(_remove, path)
                    else:
                        # Creating the name is the one step that a second command cannot take too.
                        path.touch(exist_ok=False)
                        undo.callback(_remove, path)
                        draft.replace(path)
                except OSError as error:
                    if not (isinstance(error, FileExistsError) or (path.is_dir() and any(path.iterdir()))):
                        raise self._not_written(error) from None
                    raise OcufedError(
                        f"{path} was written by another command meanwhile, and was left as it is. This one "
                        "wrote nothing. Choose another name."
                    ) from None
            undo.pop_all()

    def _not_written(self, error: OSError) -> OcufedError:
        names = " and ".join(map(str, self._drafts)) or error.filename
        return OcufedError(
            f"{names} could not be written: {error.strerror or error}. Nothing was left behind, so the same "
            "command can be run again."
        )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
