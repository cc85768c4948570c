"""The kernels for AMD's processors against PyTorch's usual ones, on whichever processor this is."""

import copy

import pytest
import timm
import torch

from ocufed.training import kernels


def logits_and_gradient(network, images, bfloat16=False):
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        logits = network(images).float()
    gradients = torch.autograd.grad(logits[:, 0].sum(), list(network.parameters()))
    return logits.detach(), torch.cat([each.flatten() for each in gradients])


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_a_vit_computes_and_learns_alike(bfloat16, tolerance, monkeypatch):
    monkeypatch.setattr(kernels, "_onednn_beats_mkl", lambda: True)
    torch.manual_seed(0)
    plain = timm.create_model("vit_tiny_patch16_224", img_size=48, depth=2, num_classes=8)
    fast, images = copy.deepcopy(plain), torch.randn(3, 3, 48, 48)
    kernels.use_fast_kernels(fast, torch.device("cpu"), bfloat16)
    assert list(fast.state_dict()) == list(plain.state_dict())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = logits_and_gradient(fast, images, bfloat16)
    for ours, usual in zip(found, logits_and_gradient(plain, images), strict=True):
        assert (ours - usual).norm() < tolerance * usual.norm()
    calls = {each.key: each.count for each in profile.key_averages()}
    assert ("aten::scaled_dot_product_attention" in calls) != bfloat16
    # The patches' embedding, and in float32 each block's four linear layers.
    assert bfloat16 or calls["aten::mkldnn_convolution"] + calls.get("aten::_slow_conv2d_forward", 0) == 9
