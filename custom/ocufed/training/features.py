"""A frozen encoder's features of a site's images. Each is computed once, and they never leave the site."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ocufed.data.images import UnreadableImage, read_image
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.models.encoder import Encoder
from ocufed.study.schema import ModelSettings
from ocufed.training.averaging import Arrays
from ocufed.training.checkpoints import LostState, read_arrays, write_arrays
from ocufed.training.device import Device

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
        checkpoint: Callable[[], None],
    ) -> None:
        """`folders` are by site. `checkpoint` is called before each image, and may raise to stop."""
        self._model, self._device, self._checkpoint = model, device.device, checkpoint
        self._weights = {k.removeprefix(ENCODER): a for k, a in weights.items() if k.startswith(ENCODER)}
        digest = hashlib.sha256(repr((model.name, model.size, bool(model.layers))).encode())
        for name in sorted(self._weights):
            digest.update(self._weights[name].tobytes())
        self._folders = {site: folder / digest.hexdigest()[:16] for site, folder in folders.items()}
        self._known: dict[str, np.ndarray] = {}

    def of(self, rows: pd.DataFrame) -> np.ndarray:
        """(images, width), for rows with `site` and `path`."""
        return np.stack(
            [self._fetch(site, path) for site, path in zip(rows["site"], rows["path"], strict=True)]
        )

    def _fetch(self, site: str, path: str) -> np.ndarray:
        if path in self._known:
            return self._known[path]
        try:
            file = self._folders[site] / f"{hashlib.sha256(Path(path).read_bytes()).hexdigest()}.safetensors"
        except OSError as error:
            raise UnreadableImage(path) from error
        try:
            found = read_arrays(file)["features"]["all"]
        except LostState:
            found = self._compute(path)
            write_arrays(file, {"features": {"all": found}})
        layers = [layer - 1 for layer in self._model.layers]
        self._known[path] = found[layers].reshape(-1) if layers else found
        return self._known[path]

    @torch.no_grad()
    def _compute(self, path: str) -> np.ndarray:
        """Alone and in float32, so that an image's features depend on no batch and no precision."""
        self._checkpoint()
        image = to_tensor(to_model_size(read_image(path), self._model.size)[None]).to(self._device)
        network = self._encoder.summaries if self._model.layers else self._encoder
        return network(image)[0].cpu().numpy()

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = Encoder(self._model)
        encoder.load_state_dict({name: torch.tensor(array) for name, array in self._weights.items()})
        return encoder.eval().to(self._device)
