import numpy as np
import pytest
import torch

from ocufed.inference.attention import _capped, attention_maps, map_beside_photograph
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.networks import build_network
from ocufed.recipe import ModelSettings


def stretched(maps):
    return np.array([(one - one.min()) / np.ptp(one) for one in maps.detach().numpy()])


def test_grad_cam_of_a_resnet_is_its_class_activation_map(model_file):
    """With a mean and one linear layer after the last maps, the two are provably equal."""
    ensemble, _ = load_ensemble(model_file("test_resnet", size=128))
    (network,) = ensemble.members
    images = torch.nn.functional.interpolate(torch.rand(1, 3, 4, 4), 128).repeat(2, 1, 1, 1)
    features = network.encoder.trunk.forward_features(network.encoder.normalise(images))
    towards_ill = torch.einsum("nchw,c->nhw", features, network.head.weight[1] - network.head.weight[0])
    ill = int(towards_ill.max() > 0)
    expected = stretched((towards_ill if ill else -towards_ill).relu())
    maps = attention_maps(ensemble, images, torch.tensor([ill, 1 - ill]))
    assert maps[0] == pytest.approx(expected[0], abs=1e-4)
    assert (maps[0] * maps[1]).max() == 0


@pytest.mark.parametrize(("name", "readers"), [("tiny_vit", slice(1, None)), ("test_vit", slice(0, 1))])
def test_a_vits_map_is_the_attention_of_the_tokens_that_the_head_reads(name, readers, model_file):
    ensemble, _ = load_ensemble(model_file(name, size=48))
    trunk = ensemble.members[0].encoder.trunk
    last, seen = trunk.blocks[-1].attn, []
    last.qkv.register_forward_hook(lambda module, inputs, output: seen.append(output))
    images = torch.rand(2, 3, 48, 48)
    before = ensemble(images)
    queries, keys, _ = seen[0].unflatten(2, (3, last.num_heads, -1)).unbind(2)
    weights = (torch.einsum("nqhd,nkhd->nhqk", queries, keys) / last.head_dim**0.5).softmax(dim=3)
    expected = weights[:, :, readers, 1:].mean(dim=(1, 2)).unflatten(1, trunk.patch_embed.grid_size)
    assert attention_maps(ensemble, images, torch.tensor([0, 1])) == pytest.approx(
        stretched(expected), abs=1e-3
    )
    assert torch.equal(ensemble(images), before)


def test_a_head_on_chosen_blocks_is_explained_by_the_patches_that_it_reads(model_file):
    """A head that reads the mean of one channel and the maximum of another, both of block 2."""
    ensemble, _ = load_ensemble(model_file("tiny_vit", size=48, layers=(2, 4)))
    (network,) = ensemble.members
    trunk = network.encoder.trunk
    network.head.weight.zero_()
    network.head.weight[1, [96 + 5, 2 * 96 + 7]] = torch.tensor([36.0, 1.0])
    images = torch.rand(1, 3, 48, 48)
    tokens = trunk._pos_embed(trunk.patch_embed(network.encoder.normalise(images)))
    patches = trunk.norm(trunk.blocks[:2](tokens))[0, 1:]
    above_mean = patches - patches.mean(dim=0)
    expected = above_mean[:, 5].clone()
    expected[patches[:, 7].argmax()] += above_mean[:, 7].max()
    maps = attention_maps(ensemble, images.repeat(2, 1, 1, 1), torch.tensor([1, 0]))
    assert maps == pytest.approx(stretched(torch.stack([expected, -expected]).relu().view(2, 6, 6)), abs=1e-4)


def test_one_outlying_patch_does_not_outshine_the_others():
    maps = torch.zeros(2, 24, 24)
    maps[:, 23, 12], maps[0, 5, :10] = 1000, torch.arange(1.0, 11)
    capped = _capped(maps)
    assert capped[0, 23, 12] == 6 and capped[0, 5, :10].tolist() == [1, 2, 3, 4, 5, 6, 6, 6, 6, 6]
    assert torch.equal(capped[1], maps[1])


def test_the_tiny_cnn_learns_a_small_lesion_and_its_map_points_at_it():
    network = build_network(ModelSettings(name="tiny_cnn", size=64, pretrained=False), "classify", 2)
    targets = torch.arange(12) % 2

    def batch():
        images = 0.3 + 0.03 * torch.randn(12, 3, 64, 64)
        places = torch.randint(4, 57, (6, 2))
        for image, (y, x) in zip(images[1::2], places, strict=True):
            image[:2, y : y + 5, x : x + 5] += 0.6
        return images, places

    optimizer = torch.optim.AdamW(network.parameters(), lr=0.005)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(batch()[0]), targets).backward()
        optimizer.step()
    ensemble = Ensemble([network], [2]).eval()
    images, places = batch()
    scores = ensemble(images)[:, 1]
    assert scores[1::2].min() > scores[::2].max()
    for heat, place in zip(
        attention_maps(ensemble, images[1::2], targets[1::2]), places.numpy(), strict=True
    ):
        drawn = map_beside_photograph(np.zeros((64, 64, 3), np.uint8), heat)[:, 384:].sum(axis=2)
        brightest = np.array(np.unravel_index(drawn.argmax(), drawn.shape)) / 6
        assert np.abs(brightest - place - 2).max() < 12


def fundus_with_a_pupil(side):
    """A bright disc on black, as (1, 3, side, side), with a black spot in its middle."""
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    lit = (np.hypot(x, y) < 0.36 * side) & (np.hypot(x, y) > 0.1 * side)
    return (0.2 + 0.8 * torch.rand(1, 3, side, side)) * torch.from_numpy(lit)


@pytest.mark.parametrize(
    ("name", "settings"), [("tiny_cnn", {}), ("tiny_vit", {}), ("tiny_vit", {"layers": (2, 4)})]
)
def test_no_map_lights_up_the_black_border(name, settings, model_file):
    ensemble, _ = load_ensemble(model_file(name, size=64, **settings))
    maps = attention_maps(ensemble, fundus_with_a_pupil(64).repeat(2, 1, 1, 1), torch.tensor([0, 1]))
    eighth = maps.shape[1] // 8
    assert eighth and maps.max() == 1
    for turns in range(4):
        assert not np.rot90(maps, turns, (1, 2))[:, :eighth].any()


def test_the_picture_has_no_colour_in_the_border_and_keeps_it_on_a_pupil():
    photograph = (255 * fundus_with_a_pupil(384)[0]).byte().permute(1, 2, 0).contiguous().numpy()
    drawn = map_beside_photograph(photograph, np.ones((7, 7), np.float32))[:, 384:]
    radius = np.hypot(*(np.mgrid[:384, :384] - 191.5)) / 384
    assert not drawn[radius > 0.365].any() and drawn[radius < 0.355].any(axis=1).all()
