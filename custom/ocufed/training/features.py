"""The features of photographs, for studies, `predict` and `adapt` alike, and a site's cache of them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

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

Item = TypeVar("Item")


class FeatureExtractor:
    """Runs frozen encoders on prepared images. On a CPU, the bits depend on no batch and no core count."""

    def __init__(
        self, encoders: Sequence[Encoder], size: int, bfloat16: bool = False, every_block: bool = False
    ) -> None:
        """`encoders` are an ensemble's, on one device. They are switched to its fastest kernels.

        With `every_block`, an image's features are (blocks, width), whichever blocks the head reads.
        """
        self._size, self._bfloat16, self._device = size, bfloat16, encoders[0].mean.device
        self._networks = [encoder.summaries if every_block else encoder for encoder in encoders]
        for encoder in encoders:
            use_fast_kernels(encoder, self._device, bfloat16)

    def of(
        self,
        items: Sequence[Item],
        read: Callable[[Item], np.ndarray],
        on_image: Callable[[int], object] | None = None,
    ) -> np.ndarray:
        """Return (encoders, images, width). `on_image` is told how many images are done."""
        found: list[np.ndarray] = []

        def keep(item: Item, features: np.ndarray) -> None:
            found.append(features)
            if on_image:
                on_image(len(found))

        self.extract(items, read, keep)
        return np.stack(found, axis=1)

    def extract(
        self,
        items: Sequence[Item],
        read: Callable[[Item], np.ndarray],
        keep: Callable[[Item, np.ndarray], None],
    ) -> None:
        """Call `keep` with each item and its features, (encoders, width), in order and in this thread.

        `read` gives an item's prepared image at any size, and is called in other threads.
        """

        def at_size(item: Item) -> np.ndarray:
            return to_model_size(read(item), self._size)

        cores, step = torch.get_num_threads(), _IMAGES_AT_ONCE_ON_A_GPU
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        batches: Iterator[np.ndarray]
        try:
            if self._device.type == "cuda":
                starts = range(0, len(items), step)
                batches = (self._compute(list(pool.map(at_size, items[at : at + step]))) for at in starts)
            else:
                # A core for each image, since one image is too little work to share.
                batches = pool.map(lambda item: self._compute([at_size(item)]), items)
            for item, features in zip(items, chain.from_iterable(batches), strict=True):
                keep(item, features)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    @torch.inference_mode()
    def _compute(self, images: list[np.ndarray]) -> np.ndarray:
        """Return (images, encoders, width)."""
        inputs = to_tensor(np.stack(images), self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            return torch.stack([network(inputs).float() for network in self._networks], dim=1).cpu().numpy()


class FeatureCache:
    """Computes each image's features once, and keeps them in a file at its site. They never leave it.

    Files are named after the encoder, device and precision and the image's content, so none is ever stale.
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
        parts = [digest.hexdigest()[:16]]
        if self._device.type == "cuda":
            parts.append("cuda")
        if self._bfloat16:
            parts.append("bfloat16")
        self._folders = {site: folder / "-".join(parts) for site, folder in folders.items()}
        self._known: dict[str, np.ndarray] = {}

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the features, (images, width), of rows with `site` and `path`."""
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
        """Compute and store each missing file. `missing` has the paths of the images that it is for."""

        def keep(file: Path, found: np.ndarray) -> None:
            write_arrays(file, {"features": {"all": found[0]}})
            for path in missing[file]:
                self._keep(path, found[0])

        self._extractor().extract(list(missing), lambda file: self._read(missing[file][0]), keep)

    def _read(self, path: str) -> np.ndarray:
        self._check_abort()
        return read_image(path)

    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor([self._encoder], self._model.size, self._bfloat16, bool(self._model.layers))

    @cached_property
    def _encoder(self) -> Encoder:
        with UnsetWeights():
            encoder = Encoder(self._model)
        encoder.load_state_dict(to_tensors(self._weights))
        return encoder.eval().to(self._device)
