"""The classifiers of a model file, as one network that gives probabilities."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models.classifier import Classifier
from ocufed.models.model_file import ModelInfo, load_model
from ocufed.models.unset import UnsetWeights


class Ensemble(nn.Module):
    """A single model is an ensemble of one."""

    def __init__(self, members: list[Classifier]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> the mean of the members' probabilities, (N, classes)."""
        return torch.stack([member(images).softmax(dim=1) for member in self.members]).mean(dim=0)


def load_ensemble(path: Path) -> tuple[Ensemble, ModelInfo]:
    """The model in a file, on the CPU and ready to predict."""
    states, info = load_model(path)
    members = []
    while states:
        state = states.pop(0)
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise OcufedError(f"The model {path} has weights that are not finite numbers. Train it again.")
        # Building may still draw random numbers, which must not shift the caller's.
        with torch.random.fork_rng(devices=[]), UnsetWeights():
            members.append(Classifier(info.model, len(info.classes)))
        try:
            members[-1].load_state_dict(state)
        except RuntimeError:
            raise OcufedError(
                f"The weights in {path} are not those of a {info.model.name} with {len(info.classes)} "
                f"classes. Use it with the versions that trained it: Ocufed {info.ocufed_version}, "
                "and the timm that the run's report names."
            ) from None
    return Ensemble(members).eval().requires_grad_(False), info
