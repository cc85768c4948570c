"""A frozen encoder's features of a site's images. Each is computed once, and they never leave the site."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ocufed.data.images import UnreadableImage, read_image
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.models.encoder import Encoder
from ocufed.models.unset import UnsetWeights
from ocufed.recipe import ModelSettings
from ocufed.stored.checkpoints import LostState, read_arrays, write_arrays
from ocufed.stored.tensor_file import bytes_of
from ocufed.training.device import Device
from ocufed.training.kernels import use_fast_kernels
from ocufed.training.trainer import to_tensors
from ocufed.updates.weighting import Arrays

ENCODER = "encoder."
_IMAGES_AT_ONCE_ON_A_GPU = 32


class FeatureCache:
    """Files are named after the encoder, device and precision and the image's content, so none is ever stale.

    With `model.layers` a file holds every block, so that another choice of layers computes nothing anew.
    """

    def __init__(
        self,
        model: ModelSettings,
        weights: Arrays,
        folders: Mapping[str, Path],
        device: Device,
        check_abort: Callable[[], None],
        turn: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`folders` are by site. `check_abort` is called before each image, and may raise to stop.

        Missing features are computed within `turn()`.
        """
        self._turn = turn
        self._model, self._device, self._check_abort = model, device.device, check_abort
        self._bfloat16 = device.bfloat16_features
        self._weights = {k.removeprefix(ENCODER): a for k, a in weights.items() if k.startswith(ENCODER)}
        digest = hashlib.sha256(repr((model.name, model.size, bool(model.layers))).encode())
        for name in sorted(self._weights):
            digest.update(bytes_of(self._weights[name]))
        key = digest.hexdigest()[:16] + "-cuda" * (self._device.type == "cuda") + "-bfloat16" * self._bfloat16
        self._folders = {site: folder / key for site, folder in folders.items()}
        self._known: dict[str, np.ndarray] = {}

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        """(images, width), for rows with `site` and `path`."""
        missing: dict[Path, list[str]] = {}
        for site, path in zip(rows["site"], rows["path"], strict=True):
            if path not in self._known:
                file = self._file(site, path)
                try:
                    self._keep(path, read_arrays(file)["features"]["all"])
                except LostState:
                    missing.setdefault(file, []).append(path)
        if missing:
            with self._turn():
                self._compute_all(missing)
        if rows.empty:
            return np.zeros((0, self._encoder.width), np.float32)
        return np.stack([self._known[path] for path in rows["path"]])

    def _file(self, site: str, path: str) -> Path:
        try:
            return self._folders[site] / f"{hashlib.sha256(Path(path).read_bytes()).hexdigest()}.safetensors"
        except OSError as error:
            raise UnreadableImage(path) from error

    def _keep(self, path: str, found: np.ndarray) -> None:
        layers = [layer - 1 for layer in self._model.layers]
        self._known[path] = found[layers].reshape(-1) if layers else found

    def _compute_all(self, missing: Mapping[Path, list[str]]) -> None:
        files, paths = list(missing), [each[0] for each in missing.values()]
        cores, encoder = torch.get_num_threads(), self._encoder
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        try:
            if self._device.type == "cuda":
                step = _IMAGES_AT_ONCE_ON_A_GPU
                batches = (
                    list(pool.map(self._read, paths[i : i + step])) for i in range(0, len(paths), step)
                )
                results = chain.from_iterable(self._compute(encoder, batch) for batch in batches)
            else:
                # A core for each image, since one is too little work to share. Its bits depend on no batch.
                results = chain.from_iterable(
                    pool.map(lambda p: self._compute(encoder, [self._read(p)]), paths)
                )
            for file, found in zip(files, results, strict=True):
                write_arrays(file, {"features": {"all": found}})
                for path in missing[file]:
                    self._keep(path, found)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _read(self, path: str) -> np.ndarray:
        self._check_abort()
        return to_model_size(read_image(path), self._model.size)

    @torch.inference_mode()
    def _compute(self, encoder: Encoder, images: list[np.ndarray]) -> np.ndarray:
        network = encoder.summaries if self._model.layers else encoder
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            return network(to_tensor(np.stack(images), self._device)).float().cpu().numpy()

    @cached_property
    def _encoder(self) -> Encoder:
        with UnsetWeights():
            encoder = Encoder(self._model)
        encoder.load_state_dict(to_tensors(self._weights))
        use_fast_kernels(encoder, self._device, self._bfloat16)
        return encoder.eval().to(self._device)
