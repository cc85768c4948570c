"""The classifiers of a model file, as one network that gives probabilities."""

from collections.abc import MutableSequence, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models.classifier import Classifier, softmax_by_finding
from ocufed.models.encoder import Encoder
from ocufed.models.model_file import ModelInfo, load_model
from ocufed.models.unset import UnsetWeights


class Ensemble(nn.Module):
    """A single model is an ensemble of one."""

    members: Any

    def __init__(self, members: list[Classifier], sizes: Sequence[int]) -> None:
        """`sizes` is the number of each finding's classes. Their probabilities lie side by side."""
        super().__init__()
        self.sizes = tuple(sizes)
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> the mean of the members' probabilities, (N, classes)."""
        return self.probabilities(torch.stack([encoder(images) for encoder in self.encoders]))

    @property
    def encoders(self) -> list[Encoder]:
        return [member.encoder for member in self.members]

    def probabilities(self, features: Tensor) -> Tensor:
        """Return the mean of the members' probabilities, given what their heads read: (members, N, width)."""
        logits = torch.stack([member.head(features[i]) for i, member in enumerate(self.members)])
        # Splitting into one part would add an idle node to an exported graph, and change its checksum.
        each = softmax_by_finding(logits, self.sizes) if len(self.sizes) > 1 else logits.softmax(dim=2)
        return each.mean(dim=0)


def use_whole_float32() -> None:
    """Stop cuDNN from rounding a convolution's float32 inputs to ten bits, and from adding in any order."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def load_ensemble(path: Path, device: str = "cpu") -> tuple[Ensemble, ModelInfo]:
    """Return the model in a file, ready to predict, and its record."""
    if device not in ("auto", "cpu", "cuda"):
        raise OcufedError(f"The device is auto, cpu or cuda, not {device}.")
    cuda = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not cuda:
        raise OcufedError("This machine has no usable CUDA device. Use --device cpu.")
    if cuda:
        use_whole_float32()
    states, info = load_model(path)
    if not all(tensor.isfinite().all() for state in states for tensor in state.values()):
        raise OcufedError(f"The model {path} has weights that are not finite numbers. Train it again.")
    try:
        ensemble = build_ensemble(states, info)
    except RuntimeError:
        raise OcufedError(
            f"The weights in {path} are not those of a {info.model.name} with {sum(info.sizes)} "
            f"classes. Use it with the versions that trained it: Ocufed {info.ocufed_version}, "
            "and the timm that the run's report names."
        ) from None
    return ensemble.to("cuda" if cuda else "cpu"), info


def build_ensemble(states: MutableSequence[Any], info: ModelInfo) -> Ensemble:
    """Return the ensemble of these state dicts. `states` is emptied, so only one is ever held twice."""
    members = []
    while states:
        # Building may still draw random numbers, which must not shift the caller's.
        with torch.random.fork_rng(devices=[]), UnsetWeights():
            members.append(Classifier(info.model, sum(info.sizes)))
        members[-1].load_state_dict({name: torch.as_tensor(each) for name, each in states.pop(0).items()})
    return Ensemble(members, info.sizes).eval().requires_grad_(False)
