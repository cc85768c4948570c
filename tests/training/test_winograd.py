"""Winograd's convolution against PyTorch's own in float64."""

import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from ocufed.training.winograd import convolve, use_winograd

# Sides that tiles do and do not fill, and a batch that is computed in several parts.
SHAPES = [(1, 1, 1, 1, 1), (5, 3, 2, 40, 44), *np.random.default_rng(0).integers(1, 14, (12, 5)).tolist()]


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("count", "inputs", "outputs", "height", "width"), SHAPES)
def test_outputs_and_gradients_are_the_direct_convolutions(count, inputs, outputs, height, width):
    torch.manual_seed(0)
    given = torch.randn(count, inputs, height, width), torch.randn(outputs, inputs, 3, 3)
    slope = torch.randn(count, outputs, height, width)

    def with_gradients(function, kind):
        leaves = [each.to(kind).requires_grad_() for each in given]
        result = function(*leaves)
        return result.detach(), *torch.autograd.grad(result, leaves, slope.to(kind))

    expected = with_gradients(lambda *both: functional.conv2d(*both, padding=1), torch.float64)
    for found, exact in zip(with_gradients(convolve, torch.float32), expected, strict=True):
        assert found.shape == exact.shape and relative_error(found, exact) < 2e-5


def test_a_resnet_trains_alike_and_scores_the_same():
    torch.manual_seed(0)
    plain = timm.create_model("resnet18", num_classes=2, zero_init_last=False)
    fast, images = copy.deepcopy(plain), torch.rand(4, 3, 64, 64)
    use_winograd(fast)
    assert list(fast.state_dict()) == list(plain.state_dict())
    assert torch.equal(fast.eval()(images), plain.eval()(images))
    assert 0 < relative_error(fast.train()(images).detach(), plain.train()(images).detach()) < 1e-3


@pytest.mark.parametrize(
    "other",
    [
        {"stride": 2},
        {"dilation": 2},
        {"groups": 2},
        {"bias": True},
        {"padding": 0},
        {"padding_mode": "reflect"},
    ],
)
def test_other_convolutions_are_left_as_they_are(other):
    layer, images = nn.Conv2d(64, 64, 3, **{"padding": 1, "bias": False} | other), torch.rand(4, 64, 16, 16)
    before = layer(images)
    use_winograd(layer)
    assert torch.equal(layer(images), before)
