"""A classifier while it is fine-tuned. `methods/tuning.py` makes a plain one of its weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ocufed.errors import OcufedError
from ocufed.methods.tuning import fixed_factor
from ocufed.models.classifier import Classifier, before_last_stages, stages_of
from ocufed.recipe import FinetuneFit, ModelSettings


class TunedClassifier(Classifier):
    """Its further tensors start at zero, where it computes just what the plain classifier does."""

    def __init__(self, model: ModelSettings, classes: int, tuning: FinetuneFit) -> None:
        super().__init__(model, classes)
        stages = stages_of(self.encoder)
        if tuning.blocks and tuning.blocks > len(stages):
            raise OcufedError(
                f"The head reads {len(stages)} blocks or stages of {model.name}, and finetune.blocks is "
                f"{tuning.blocks}. Lower it, or remove it to train the whole backbone."
            )
        if tuning.rank and not self.encoder.is_vit:
            raise OcufedError(f"finetune.rank needs a ViT, and {model.name} is none. Remove it.")
        if tuning.rank:
            self.freeze_encoder()
            self._add_adapters(stages[-(tuning.blocks or len(stages)) :], tuning.rank)
        elif tuning.blocks:
            self._freeze(before_last_stages(self.encoder, tuning.blocks))
        self.grade_outputs = _ZeroLinear(self.encoder.width, 2) if tuning.learns_grades else None

    def _add_adapters(self, blocks: list[nn.Module], rank: int) -> None:
        adapted = {layer for block in blocks for layer in block.modules()}
        for name, layer in list(self.named_modules()):
            if layer in adapted and isinstance(layer, nn.Linear):
                layer.adapter = _Adapter(fixed_factor(name, rank, layer.in_features), layer.out_features)
                layer.register_forward_hook(_add_adapters_output)

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> what the head reads, (N, width) in float32."""
        return self.dropout(self.encoder(images)).float()

    def logits(self, features: Tensor) -> Tensor:
        # A head that was solved on standardised features has large terms that cancel, but not in bfloat16.
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)


class _ZeroLinear(nn.Linear):
    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class _Adapter(nn.Module):
    fixed: Tensor

    def __init__(self, fixed: np.ndarray, outputs: int) -> None:
        super().__init__()
        self.register_buffer("fixed", torch.tensor(fixed), persistent=False)
        self.weight = nn.Parameter(torch.zeros(outputs, len(fixed)))

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.linear(functional.linear(tokens, self.fixed), self.weight)


def _add_adapters_output(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + layer.adapter(inputs[0])
