"""A convolutional network small enough for tests and the demo."""

from itertools import pairwise

from torch import Tensor, nn

CHANNELS = (3, 16, 32, 32, 64)
STRIDES = (2, 2, 1, 1)


class TinyCnn(nn.Module):
    """Four layers, with the attributes and methods of a timm model that has no classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.head_hidden_size = CHANNELS[-1]
        self.feature_info = [{"module": f"stages.{i}"} for i in range(len(STRIDES))]
        self.stages = nn.Sequential()
        for (before, after), stride in zip(pairwise(CHANNELS), STRIDES, strict=True):
            convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
            self.stages.append(nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)))
        # First filters that start blind to brightness find small spots within a hundred steps.
        first = next(self.parameters()).detach()
        first -= first.mean(dim=(2, 3), keepdim=True)

    def forward_features(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) -> (N, 64, H/4, W/4)."""
        return self.stages(images)

    def forward_head(self, maps: Tensor) -> Tensor:
        """(N, 64, h, w) -> (N, 64)."""
        return maps.mean(dim=(2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))
