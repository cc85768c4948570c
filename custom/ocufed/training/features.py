"""A frozen encoder's features of a site's images. Each is computed once, and they never leave the site."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ocufed.data.images import UnreadableImage, read_image
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.models.encoder import Encoder
from ocufed.models.unset import UnsetWeights
from ocufed.study.schema import ModelSettings
from ocufed.training.checkpoints import LostState, read_arrays, write_arrays
from ocufed.training.device import Device
from ocufed.training.trainer import to_tensors
from ocufed.updates.weighting import Arrays

ENCODER = "encoder."


class FeatureCache:
    """Files are named after the encoder and the image's content, so none is ever stale.

    With `model.layers` a file holds every block, so that another choice of layers computes nothing anew.
    """

    def __init__(
        self,
        model: ModelSettings,
        weights: Arrays,
        folders: Mapping[str, Path],
        device: Device,
        check_abort: Callable[[], None],
    ) -> None:
        """`folders` are by site. `check_abort` is called before each image, and may raise to stop."""
        self._model, self._device, self._check_abort = model, device.device, check_abort
        self._weights = {k.removeprefix(ENCODER): a for k, a in weights.items() if k.startswith(ENCODER)}
        digest = hashlib.sha256(repr((model.name, model.size, bool(model.layers))).encode())
        for name in sorted(self._weights):
            digest.update(self._weights[name].tobytes())
        self._folders = {site: folder / digest.hexdigest()[:16] for site, folder in folders.items()}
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
        """A core for each image, since one image is too little work to share among cores."""
        cores, compute = torch.get_num_threads(), partial(self._compute, self._encoder)
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        try:
            results = pool.map(compute, [paths[0] for paths in missing.values()])
            for file, found in zip(missing, results, strict=True):
                write_arrays(file, {"features": {"all": found}})
                for path in missing[file]:
                    self._keep(path, found)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    @torch.no_grad()
    def _compute(self, encoder: Encoder, path: str) -> np.ndarray:
        """Alone and in float32, so that an image's features depend on no batch and no precision."""
        self._check_abort()
        image = to_tensor(to_model_size(read_image(path), self._model.size)[None]).to(self._device)
        network = encoder.summaries if self._model.layers else encoder
        return network(image)[0].cpu().numpy()

    @cached_property
    def _encoder(self) -> Encoder:
        with UnsetWeights():
            encoder = Encoder(self._model)
        encoder.load_state_dict(to_tensors(self._weights))
        return encoder.eval().to(self._device)
