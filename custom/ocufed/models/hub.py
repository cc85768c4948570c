"""Finding pretrained weights and their pixel scaling: in a folder, in the hub's cache or on the hub."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from ocufed.errors import OcufedError
from ocufed.models.backbones import BACKBONES, find_backbone
from ocufed.models.pins import PINS, Pin, sha256_of
from ocufed.recipe import ModelSettings

FOLDER_VARIABLE = "OCUFED_WEIGHTS"
# The hub's other formats are pickles, which run code as they load.
FILE_NAME = "model.safetensors"
# Where transformers and timm say how weights want their pixels scaled.
SCALING_FILES = ("preprocessor_config.json", "config.json")
# Of pixels from 0 to 1. A usual standard deviation is about 0.25, and about 60 for pixels of 0 to 255.
LARGEST_STD = 4

Scaling = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each colour."""


def weights_name(model: ModelSettings) -> str | None:
    """Return the hub name of the weights that the settings ask for, or None for a random start."""
    if model.pretrained is False:
        return None
    backbone = find_backbone(model)
    name = backbone.weights if model.pretrained is True else model.pretrained
    if name is None or not isinstance(backbone.architecture, str):
        raise OcufedError(
            f"{model.name} has no pretrained weights. Set model.pretrained to false, "
            "or choose a backbone that has them, such as resnet18."
        )
    try:
        validate_repo_id(name)
    except ValueError:
        raise OcufedError(
            f"model.pretrained is '{name}', which is not true, false or a name on the model hub such as "
            f"timm/resnet18.a1_in1k. For weights of your own, give a name of that form, and put them at "
            f"OWNER/NAME/{FILE_NAME} in the folder that {FOLDER_VARIABLE} names."
        ) from None
    return name


def in_folder(folder: Path, name: str) -> Path:
    return folder / name / FILE_NAME


def locate(name: str, backbone: str) -> Path:
    """Return the file of that hub name. If a folder is set, nothing else is tried, so nothing goes online."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return from_hub(name)
    path = in_folder(Path(folder).expanduser(), name)
    if not path.is_file():
        raise OcufedError(
            f"The pretrained weights for {backbone} are missing: {FOLDER_VARIABLE} is set, and there is no "
            f"{path}. On a machine with internet access, run `ocufed weights STUDY --out FOLDER` and copy "
            f"that folder's contents to {folder}; or unset {FOLDER_VARIABLE} to use the model hub."
        )
    return path


def from_hub(name: str) -> Path:
    """Return the weights' file in the hub's cache, with the file that states their scaling beside it.

    Only what the cache lacks is requested. Pinned weights are those of their revision.
    """
    pin = PINS.get(name)
    cached = huggingface_hub.try_to_load_from_cache(name, FILE_NAME, revision=pin.revision if pin else None)
    path = Path(cached) if isinstance(cached, str) else _download_weights(name, pin)
    for file in SCALING_FILES:
        if not pixel_scaling(name, path):
            _download_scaling(name, file, path)
    return path


def _download_weights(name: str, pin: Pin | None) -> Path:
    try:
        path = _download(name, FILE_NAME, pin.revision if pin else None)
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between its releases.
        raise OcufedError(f"The pretrained weights {name} could not be fetched. {_remedy(error)}") from None
    if pin and sha256_of(path) != pin.sha256:
        path.resolve().unlink()
        raise OcufedError(f"The download of {name} is not the pinned file, and was deleted. Fetch it again.")
    return path


def _download_scaling(name: str, file: str, weights: Path) -> None:
    """Fetch one of `SCALING_FILES`, if the hub has it. The cache names the weights' folder by revision."""
    try:
        _download(name, file, weights.parent.name)
    except Exception as error:
        if not _is_absent(error):
            raise OcufedError(
                f"{file}, which says how the weights {name} want their pixels scaled, could not be fetched "
                f"({_cause(error)}). Try again when the hub can be reached. Or: {scaling_remedy(weights)}"
            ) from None


def _download(name: str, file: str, revision: str | None) -> Path:
    # The library read the variable when it was imported; its download helper reads it later.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))


def pixel_scaling(name: str, weights: Path) -> Scaling | None:
    """Return the scaling that a file beside the weights, our table or timm's states, or else None."""
    for path in filter(Path.is_file, map(weights.with_name, SCALING_FILES)):
        try:
            if scaling := _stated_scaling(json.loads(path.read_bytes())):
                return scaling
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise OcufedError(
                f"{path} gives no mean and std of three colours, for pixels from 0 to 1. Mend it."
            ) from None
    return _listed_scaling(name)


def scaling_remedy(weights: Path) -> str:
    """Return the sentences that tell how to state the scaling by hand, which needs no network."""
    return (
        f"Write their makers' values into {weights.with_name(SCALING_FILES[0])}. For ImageNet's, that is: "
        '{"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}'
    )


def _stated_scaling(config: dict[str, Any]) -> Scaling | None:
    """Return the scaling in a config of transformers or timm, for pixels from 0 to 1."""
    config = config.get("pretrained_cfg", config)
    stated = [config.get(f"image_{key}", config.get(key)) for key in ("mean", "std")]
    if not config.get("do_normalize", True):
        stated = [(0, 0, 0), (1, 1, 1)]
    if stated[0] is None:
        return None
    white = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    mean, std = (tuple(float(values[i]) / white for i in range(3)) for values in stated)
    if not (all(abs(value) <= 1 for value in mean) and all(0 < value <= LARGEST_STD for value in std)):
        raise ValueError("not on the scale of the pixels")
    return mean, std


def _listed_scaling(name: str) -> Scaling | None:
    for backbone in BACKBONES.values():
        if backbone.weights == name:
            return backbone.mean, backbone.std
    return _timm_scalings().get(name)


@cache
def _timm_scalings() -> dict[str, Scaling]:
    """Return the scaling of all the weights that timm knows, by their hub names."""
    scalings = {}
    for model in timm.list_pretrained():
        if config := timm.get_pretrained_cfg(model):
            for name in (model, f"timm/{model}", config.hf_hub_id or model):
                scalings[name] = config.mean, config.std
    return scalings


def _is_absent(error: Exception) -> bool:
    """Return whether the hub answered that it has no such file, as opposed to not answering."""
    return isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)


def _cause(error: Exception) -> str:
    return str(error.__cause__ or error).strip().partition("\n")[0]


def _remedy(error: Exception) -> str:
    if isinstance(error, RepositoryNotFoundError):
        return "The model hub has no such model, or it needs a login. Check model.pretrained."
    if _is_absent(error):
        return f"The model hub has no {FILE_NAME} under that name, and Ocufed loads no other format."
    return (
        f"The download failed ({_cause(error)}). If this machine is offline, run "
        "`ocufed weights STUDY --out FOLDER` on one that is not, copy the folder here and set "
        f"{FOLDER_VARIABLE} to it."
    )
