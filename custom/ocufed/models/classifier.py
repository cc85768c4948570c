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
        self._freeze(_frozen_modules(self.encoder.trunk, model))

    def freeze_encoder(self) -> None:
        """From now on, train the head alone."""
        self._freeze(list(self.encoder.trunk.modules()))

    def _freeze(self, modules: list[nn.Module]) -> None:
        self._frozen = modules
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


def _frozen_modules(trunk: nn.Module, model: ModelSettings) -> list[nn.Module]:
    if model.trainable == "all":
        return []
    modules = list(trunk.modules())
    if model.trainable == "head":
        return modules
    try:
        # The last stage is all that follows the stage before it: a ResNet's layer4, a ViT's last block.
        before = trunk.get_submodule(getattr(trunk, "feature_info", [])[-2]["module"])
    except (IndexError, AttributeError):
        raise OcufedError(
            f"timm names no stages of {model.name}, so `trainable: last_stage` has no meaning for it. "
            "Set model.trainable to all or head."
        ) from None
    return modules[: modules.index(list(before.modules())[-1]) + 1]
