"""SimCLR's network (Chen et al. 2020). Its loss is `training.losses.nt_xent`."""

from torch import Tensor, nn

from ocufed.models.encoder import Encoder
from ocufed.recipe import ModelSettings

PROJECTION_WIDTH = 128


class SimClr(nn.Module):
    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        self.encoder = Encoder(model)
        width = self.encoder.width
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH))

    def forward(self, images: Tensor) -> Tensor:
        """(N, 3, size, size) in [0, 1] -> projections (N, 128)."""
        return self.projector(self.encoder(images))
