"""State on disk, at a site or at the server. A file is whole or absent, and damage is noticed."""

import json
import shutil
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ocufed.errors import OcufedError
from ocufed.methods.tuning import as_plain_classifier
from ocufed.stored.tensor_file import bytes_of, write_tensors
from ocufed.study.plan import FittedModel, Stage
from ocufed.updates.weighting import Arrays
from site_data_prep.files import PARTIAL_SUFFIX, write_atomically


class LostState(OcufedError):
    """A checkpoint is missing or damaged."""


def write_durably(path: Path, data: bytes) -> None:
    """Replace `path`, so that a full disk, a kill or a power cut leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data, sync=True)


def remove_partial_files(folder: Path) -> None:
    """Delete the files that a killed process was writing. No other process may be writing there now."""
    for path in folder.rglob(f".*{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)


def _checksum(arrays: Arrays) -> str:
    return json.dumps({name: zlib.crc32(bytes_of(arrays[name])) for name in sorted(arrays)})


def write_arrays(path: Path, groups: Mapping[str, Arrays]) -> None:
    arrays = {
        f"{group}/{name}": np.asarray(array) for group in groups for name, array in groups[group].items()
    }
    write_tensors(path, arrays, {"crc32": _checksum(arrays)}, sync=True)


def read_arrays(path: Path) -> dict[str, Arrays]:
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
            whole = (file.metadata() or {}).get("crc32") == _checksum(arrays)
    except (FileNotFoundError, SafetensorError):
        whole = False
    if not whole:
        raise LostState(f"The checkpoint {path.parent.name}/{path.name} is missing, cut short or damaged.")
    groups: dict[str, Arrays] = {}
    for key, array in arrays.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = array
    return groups


class Checkpoints:
    """Rounds of the stage in progress, and the results of finished stages, by `Stage.key`.

    What else belongs to a stage is named `KEY.WHAT`, such as a result that came from a site.
    """

    def __init__(self, folder: Path) -> None:
        self._rounds = folder / "rounds"
        self._results = folder / "results"

    def save_round(
        self, key: str, number: int, groups: Mapping[str, Arrays], keep: Collection[int] | None
    ) -> None:
        """Save a round, then drop the stage's other rounds but for those in `keep`. None keeps all."""
        path = self._round_file(key, number)
        write_arrays(path, groups)
        for other in path.parent.glob("*.safetensors"):
            if keep is not None and int(other.stem) not in (number, *keep):
                other.unlink()

    def load_round(self, key: str, number: int) -> dict[str, Arrays]:
        return read_arrays(self._round_file(key, number))

    def has_round(self, key: str, number: int) -> bool:
        return self._round_file(key, number).exists()

    def save_state(self, key: str, number: int, groups: Mapping[str, Arrays], keep: Collection[int]) -> None:
        """Save what a site goes on from after a federated round. A subclass may finish that later."""
        self.save_round(key, number, groups, keep)

    def load_state(self, key: str, number: int) -> dict[str, Arrays]:
        return self.load_round(key, number)

    def _round_file(self, key: str, number: int) -> Path:
        return self._rounds / key / f"{number}.safetensors"

    def save_result(self, key: str, weights: Arrays) -> None:
        write_arrays(self._results / f"{key}.safetensors", {"weights": weights})

    def load_result(self, key: str) -> Arrays:
        return read_arrays(self._results / f"{key}.safetensors")["weights"]

    def has_result(self, key: str) -> bool:
        return (self._results / f"{key}.safetensors").exists()

    def frozen_part(self, stage: Stage) -> Arrays:
        """Return the weights that the stage's rounds and its result leave out of a whole model."""
        return self.load_result(stage.frozen_key) if stage.frozen_key else {}

    def whole_result(self, stage: Stage) -> Arrays:
        """Return a finished stage's result together with its frozen part."""
        return self.frozen_part(stage) | self.load_result(stage.key)

    def model_loader(self) -> Callable[[FittedModel, str], list[Arrays]]:
        """Return a function that loads the whole weights of a model's members, as its file holds them.

        Its second argument is the site that released the model, or "". Models that are loaded one after
        another share their frozen part.
        """
        frozen = lru_cache(1)(lambda key: self.load_result(key) if key else {})
        return lambda model, holder: [
            as_plain_classifier(
                frozen(stage.frozen_key) | self.load_result(f"{stage.key}.{holder}".rstrip("."))
            )
            for stage in model.members
        ]

    def rename(self, keys: Mapping[str, str]) -> None:
        """Give checkpoints their new keys. If that is cut short, calling it again finishes it."""
        for path in [*self._rounds.glob("*"), *self._results.glob("*.safetensors")]:
            key, dot, rest = path.name.partition(".")
            if keys.get(key, key) != key:
                path.replace(path.with_name(keys[key] + dot + rest))

    def prune(self, in_progress: str | None, needed: Collection[str]) -> None:
        """Delete the rounds of all stages but the one in progress, and the results that are not needed."""
        for folder in self._rounds.glob("*"):
            if folder.name.split(".")[0] != in_progress:
                shutil.rmtree(folder)
        for path in self._results.glob("*.safetensors"):
            if path.name.split(".")[0] not in needed:
                path.unlink()
