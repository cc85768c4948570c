"""The weights that a training starts from."""

import shutil
from pathlib import Path

import timm
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models import hub
from ocufed.models.backbones import BACKBONES, find_backbone
from ocufed.models.encoder import Encoder
from ocufed.models.file_kinds import FileKind, kind_of
from ocufed.models.mae import MaskedAutoencoder
from ocufed.models.networks import build_network
from ocufed.models.pins import describe_weights
from ocufed.models.porting import is_from_transformers, port
from ocufed.recipe import ModelSettings, ObjectiveName
from ocufed.study.loading import load_study, preset_files
from site_data_prep.files import PARTIAL_SUFFIX


def starting_weights(
    model: ModelSettings, method: ObjectiveName, classes: int, seed: int
) -> dict[str, Tensor]:
    """Return the whole state dict: pretrained where the settings ask for that, and otherwise from `seed`."""
    path = fetch_weights(model)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = build_network(model, method, classes)
        if path:
            try:
                _load_pretrained(network, model, load_file(path))
            except (AssertionError, KeyError, RuntimeError, ValueError):
                raise OcufedError(
                    f"The weights {hub.weights_name(model)} ({path}) do not fit {model.name} at "
                    f"{model.size} px. Set model.name to the network that they were trained for, "
                    "or model.pretrained to true for this backbone's usual weights."
                ) from None
    weights = dict(network.state_dict())
    if scaling := pixel_scaling(model):
        weights["encoder.mean"], weights["encoder.std"] = torch.tensor(scaling).view(2, 3, 1, 1)
    return weights


def pixel_scaling(model: ModelSettings) -> hub.Scaling | None:
    """Return the scaling that the pretrained weights were trained with, or None for a random start."""
    name, path = hub.weights_name(model), fetch_weights(model)
    return _known_scaling(name, path) if name and path else None


def _known_scaling(name: str, path: Path) -> hub.Scaling:
    if scaling := hub.pixel_scaling(name, path):
        return scaling
    raise OcufedError(
        f"Nothing says how the weights {name} want their pixels scaled, and a guess could be wrong. "
        f"{hub.scaling_remedy(path)}"
    )


def fetch_weights(model: ModelSettings) -> Path | None:
    """Return the file of pretrained weights, downloaded if need be, or None for a random start."""
    name = hub.weights_name(model)
    return _checked(hub.locate(name, model.name)) if name else None


def pretrained_source(model: ModelSettings) -> str | None:
    """Return the pretrained weights' name, checksum and licence, or None for a random start."""
    name, path = hub.weights_name(model), fetch_weights(model)
    return describe_weights(name, path) if name and path else None


def weights_names(source: str) -> list[str]:
    """Return the hub names of the weights that a study file, a preset or a backbone needs."""
    if Path(source).is_file() or source in preset_files() or Path(source).suffix in (".yaml", ".yml"):
        models = [arm.model for arm in load_study(source).arms.values()]
    else:
        models = [ModelSettings().model_copy(update={"name": source})]
        try:
            find_backbone(models[0])
        except OcufedError:
            known = [*preset_files(), *BACKBONES]
            raise OcufedError(
                f"'{source}' is no study file, preset or backbone. Give a study file, the name of a timm "
                f"model, or one of {', '.join(known)}."
            ) from None
    return [name for model in models if (name := hub.weights_name(model))]


def store_weights(name: str, folder: Path) -> Path:
    """Put the weights of that hub name into a folder for machines that are offline, unless they are there."""
    path = hub.in_folder(folder, name)
    if not path.exists():
        source = _checked(hub.from_hub(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        for config in filter(Path.is_file, map(source.with_name, hub.SCALING_FILES)):
            shutil.copyfile(config, path.with_name(config.name))
        shutil.copyfile(source, path.with_suffix(PARTIAL_SUFFIX)).replace(path)
    # Better said here than on the offline machine.
    _known_scaling(name, _checked(path))
    return path


def _checked(path: Path) -> Path:
    try:
        with safe_open(path, "pt"):
            return path
    except SafetensorError:
        if (kind := kind_of(path)) not in (FileKind.SAFETENSORS, FileKind.UNKNOWN):
            raise OcufedError(
                f"{path} is {kind.value}, and pretrained weights must be a safetensors file. Fetch that, or "
                "save the state dict with safetensors.torch.save_file. Renaming a file does not convert it."
            ) from None
        raise OcufedError(
            f"The pretrained weights in {path} are damaged or incomplete. Delete the file and fetch it again."
        ) from None


def _load_pretrained(network: nn.Module, model: ModelSettings, checkpoint: dict[str, Tensor]) -> None:
    """Load the checkpoint strictly: a tensor that the file lacks must not stay random unnoticed."""
    encoder = network.encoder
    assert isinstance(encoder, Encoder)
    if not (encoder.is_vit and is_from_transformers(checkpoint)):
        encoder.trunk.load_state_dict(_through_timm(model, checkpoint))
        return
    ported = port(checkpoint, encoder.trunk)
    decoder = {
        key.removeprefix("decoder."): ported.pop(key) for key in list(ported) if key.startswith("decoder.")
    }
    encoder.trunk.load_state_dict(ported)
    if decoder and isinstance(network, MaskedAutoencoder):
        network.decoder.load_state_dict(decoder)


def _through_timm(model: ModelSettings, checkpoint: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the trunk's weights as timm loads them. It knows older key names, and other input sizes."""
    backbone = find_backbone(model)
    config = timm.get_pretrained_cfg(str(backbone.architecture))
    heads = config.classifier if config and config.classifier else ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    # A checkpoint from MAE pretraining, such as RETFound's, may still hold its decoder.
    prefixes += ("decoder_", "mask_token")
    # timm loads leniently when it has to drop a classifier itself, so it is handed none.
    trunk = {key: tensor for key, tensor in checkpoint.items() if not key.startswith(prefixes)}
    if not trunk:
        raise ValueError("timm would take an empty file as leave to download")
    overlay = {"state_dict": trunk, "num_classes": 0, "label_offset": 0}
    return backbone.create(model.size, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
