"""Where a file of pretrained weights is: in a folder, in the hub's cache or on the hub."""

import json
import os
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import timm
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from ocufed.errors import OcufedError
from ocufed.models.backbones import BACKBONES, find_backbone
from ocufed.models.pins import PINS, sha256_of
from ocufed.study.schema import ModelSettings

FOLDER_VARIABLE = "OCUFED_WEIGHTS"
# The hub's other formats are pickles, which run code as they load.
FILE_NAME = "model.safetensors"
# Where transformers and timm say how weights want their pixels scaled.
SCALING_FILES = ("preprocessor_config.json", "config.json")

Scaling = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each colour."""


def weights_name(model: ModelSettings) -> str | None:
    """The hub name of the weights that the settings ask for. None asks for a random start."""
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
    """The file of that hub name. Where a folder is set it is the only place, so nothing goes online."""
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
    """The cached file, without any request; else a download. Pinned weights are those of their revision."""
    pin = PINS.get(name)
    revision = pin.revision if pin else None
    cached = huggingface_hub.try_to_load_from_cache(name, FILE_NAME, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    # The library read the variable when it was imported; its download helper reads it later.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        for file in () if _listed_scaling(name) else SCALING_FILES:
            with suppress(EntryNotFoundError):
                huggingface_hub.hf_hub_download(name, file)
        path = Path(huggingface_hub.hf_hub_download(name, FILE_NAME, revision=revision))
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between its releases.
        raise OcufedError(f"The pretrained weights {name} could not be fetched. {_remedy(error)}") from None
    if pin and sha256_of(path) != pin.sha256:
        path.resolve().unlink()
        raise OcufedError(f"The download of {name} is not the pinned file, and was deleted. Fetch it again.")
    return path


def pixel_scaling(name: str, weights: Path) -> Scaling | None:
    """What the weights were trained with, where a file beside them, our table or timm's says so."""
    for path in filter(Path.is_file, map(weights.with_name, SCALING_FILES)):
        try:
            config = json.loads(path.read_bytes())
            config = config.get("pretrained_cfg", config)
            mean, std = (config.get(f"image_{key}", config.get(key)) for key in ("mean", "std"))
            if not config.get("do_normalize", True):
                mean, std = (0, 0, 0), (1, 1, 1)
            if mean is not None:
                return tuple(float(mean[i]) for i in range(3)), tuple(float(std[i]) for i in range(3))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise OcufedError(f"{path} gives no mean and std of three colours. Mend or delete it.") from None
    return _listed_scaling(name)


def _listed_scaling(name: str) -> Scaling | None:
    for backbone in BACKBONES.values():
        if backbone.weights == name:
            return backbone.mean, backbone.std
    in_timm = name.removeprefix("timm/")
    config = timm.get_pretrained_cfg(in_timm) if in_timm in timm.list_pretrained() else None
    return (config.mean, config.std) if config else None


def _remedy(error: Exception) -> str:
    if isinstance(error, RepositoryNotFoundError):
        return "The model hub has no such model, or it needs a login. Check model.pretrained."
    if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
        return f"The model hub has no {FILE_NAME} under that name, and Ocufed loads no other format."
    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    return (
        f"The download failed ({cause}). If this machine is offline, run `ocufed weights STUDY --out FOLDER` "
        f"on one that is not, copy the folder here and set {FOLDER_VARIABLE} to it."
    )
