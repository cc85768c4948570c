"""An encoder, dropout and a linear head, of which all or a part is trained."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from ocufed.errors import OcufedError
from ocufed.models.encoder import Encoder
from ocufed.recipe import ModelSettings


def softmax_by_finding(logits: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return probabilities of the same shape. The last axis holds `sizes` classes of each finding in turn."""
    return torch.cat([part.softmax(dim=-1) for part in logits.split(list(sizes), dim=-1)], dim=-1)


class Classifier(nn.Module):
    def __init__(self, model: ModelSettings, classes: int) -> None:
        """`classes` counts those of all findings."""
        super().__init__()
        self.encoder = Encoder(model)
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(self.encoder.width, classes)
        self._freeze(_frozen_modules(self.encoder, model))

    def freeze_encoder(self) -> None:
        """From now on, train the head alone."""
        self._freeze(list(self.encoder.trunk.modules()))

    def _freeze(self, modules: list[nn.Module]) -> None:
        self._frozen = [*modules, *self.encoder.unread]
        for module in self._frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        self.train()

    def frozen_names(self) -> set[str]:
        """Return the entries of the state dict that training never changes, if a part is frozen."""
        frozen = {self.encoder, *self._frozen} if self._frozen else set()
        owners = {name for name, module in self.named_modules() if module in frozen}
        return {name for name in self.state_dict() if name.rpartition(".")[0] in owners}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # A frozen BatchNorm would otherwise go on changing its running statistics.
        for module in self._frozen:
            module.training = False
        return self

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> logits (N, classes)."""
        return self.head(self.dropout(self.encoder(images)))


def _frozen_modules(encoder: Encoder, model: ModelSettings) -> list[nn.Module]:
    if model.trainable == "all":
        return []
    if model.trainable == "head":
        return list(encoder.trunk.modules())
    if len(stages_of(encoder)) < 2:
        raise OcufedError(
            f"timm names no stages of {model.name}, so `trainable: last_stage` has no meaning for it. "
            "Set model.trainable to all or head."
        )
    return before_last_stages(encoder, 1)


def stages_of(encoder: Encoder) -> list[nn.Module]:
    """Return the backbone's stages up to the last that the head reads: a ResNet's layers, a ViT's blocks."""
    modules = dict(encoder.trunk.named_modules(remove_duplicate=False))
    names = [each["module"] for each in getattr(encoder.trunk, "feature_info", [])]
    stages = [modules[name] for name in names if name in modules]
    return stages[: max(encoder.layers) + 1] if encoder.layers else stages


def before_last_stages(encoder: Encoder, count: int) -> list[nn.Module]:
    """Return the modules that stay frozen if only the last `count` stages train, with all that follows."""
    modules, stages = list(encoder.trunk.modules()), stages_of(encoder)
    if count == len(stages):
        return modules[: modules.index(stages[0])]
    return modules[: modules.index(list(stages[-count - 1].modules())[-1]) + 1]
