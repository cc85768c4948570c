import pytest
import torch

from ocufed.models.networks import build_network
from ocufed.recipe import ModelSettings


@pytest.fixture
def mae():
    return build_network(ModelSettings(name="tiny_vit", size=32, pretrained=False), "mae", 2).eval()


def pixels_of(hidden):
    return hidden.view(-1, 1, 4, 4).repeat_interleave(8, 2).repeat_interleave(8, 3).expand(-1, 3, -1, -1)


@pytest.mark.parametrize(("ratio", "count"), [(0.75, 12), (0.5, 8), (0.001, 1), (0.999, 15)])
def test_the_mask_hides_its_share_of_every_image_evenly(mae, ratio, count):
    hidden = mae.mask(torch.empty(2000, 0), ratio)
    assert (hidden.sum(dim=1) == count).all()
    assert hidden.float().mean(dim=0).tolist() == pytest.approx([count / 16] * 16, abs=0.05)


def test_the_encoder_sees_nothing_of_a_hidden_patch(mae):
    images = torch.rand(2, 3, 32, 32)
    hidden = mae.mask(images, 0.75)
    tokens = mae.encode(images, hidden)
    assert tokens.shape[1] == 1 + 4
    assert torch.equal(mae.encode(images.masked_fill(pixels_of(hidden), 1), hidden), tokens)
    assert not torch.equal(mae.encode(images.masked_fill(~pixels_of(hidden), 1), hidden), tokens)


def test_the_loss_counts_hidden_patches_alone(mae):
    images = torch.rand(2, 3, 32, 32)
    hidden = mae.mask(images, 0.75)
    guesses = torch.randn(2, 16, 8 * 8 * 3).masked_fill(~hidden[..., None], 1e6)
    mae.decoder.register_forward_hook(lambda module, inputs, output: guesses)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    errors = []
    for image, patch in hidden.nonzero().tolist():
        top, left = 8 * (patch // 4), 8 * (patch % 4)
        true = (images[image, :, top : top + 8, left : left + 8].permute(1, 2, 0) - mean) / std
        errors.append((guesses[image, patch].view(8, 8, 3) - true).square().mean().item())
    assert mae.loss(images, hidden).item() == pytest.approx(sum(errors) / len(errors), rel=1e-5)


def test_a_perfect_decoder_rebuilds_the_image(mae):
    images = torch.rand(2, 3, 32, 32)
    hidden = mae.mask(images, 0.75)
    perfect = mae._to_patches(mae.encoder.normalise(images))
    mae.decoder.register_forward_hook(lambda module, inputs, output: perfect)
    masked, rebuilt = mae.rebuild(images, hidden)
    assert torch.equal(masked, images.masked_fill(pixels_of(hidden), 0.5))
    assert torch.allclose(rebuilt, images, atol=1e-6)


def test_the_global_seed_decides_the_mask(mae):
    images = torch.rand(2, 3, 32, 32)
    losses = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        losses.append(mae(images, 0.75).item())
    assert losses[0] == losses[1] != losses[2]
