"""The real checkpoints, against the `transformers` library's reading of them."""

import pytest
import torch
from safetensors.torch import load_file

from ocufed.data.transforms import to_tensor
from ocufed.models.networks import build_network
from ocufed.models.weights import starting_weights
from ocufed.study.schema import ModelSettings
from site_data_prep.photograph import list_photographs, prepare_photograph
from site_data_prep.site import Preprocessing

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def pretrained(name, method, size=224):
    model = ModelSettings(name=name, size=size)
    weights = starting_weights(model, method, 2, seed=0)
    with torch.device("meta"):
        network = build_network(model, method, 2)
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def mae(hub_weights):
    hub_weights("vit_base_mae")
    return pretrained("vit_base_mae", "mae")


@torch.no_grad()
def test_vit_base_gives_the_features_and_the_loss_of_transformers(mae, hub_weights):
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    # The library's default configuration is this checkpoint's, so the weights are all that is fetched.
    reference = ViTMAEForPreTraining.from_pretrained(
        None, config=ViTMAEConfig(), state_dict=load_file(hub_weights("vit_base_mae"))
    ).eval()
    images = torch.rand(1, 3, 224, 224)
    theirs = reference((images - MEAN) / STD)
    hidden = theirs.mask.bool()
    assert hidden.sum() == 147
    assert (mae.decoder(mae.encode(images, hidden), hidden) - theirs.logits).abs().max() < 1e-4
    assert mae.loss(images, hidden).item() == pytest.approx(theirs.loss.item(), abs=1e-5)

    reference.config.mask_ratio = 0.0
    in_order = torch.arange(196.0)[None]
    features = reference.vit((images - MEAN) / STD, noise=in_order).last_hidden_state
    assert (mae.encoder.trunk.forward_features(mae.encoder.normalise(images)) - features).abs().max() < 1e-4


def test_the_checkpoint_rebuilds_a_real_photograph(shared_data, mae):
    path = list_photographs(shared_data / "faces")[0]
    images = to_tensor(prepare_photograph(path, Preprocessing(images="face", method="none", size=224))[None])
    _, rebuilt = mae.rebuild(images, mae.mask(images, 0.75))
    mean_colour = images.mean(dim=(2, 3), keepdim=True)
    assert (rebuilt - images).square().mean() < 0.1 * (mean_colour - images).square().mean()


@torch.no_grad()
def test_dinov2_gives_the_features_of_transformers_at_another_size_than_its_own(hub_weights):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    checkpoint = load_file(hub_weights("dinov2_small"))
    reference = Dinov2Model.from_pretrained(None, config=config, state_dict=checkpoint).eval()
    images = torch.rand(1, 3, 112, 112)
    features = pretrained("dinov2_small", "classify", 112).encoder(images)
    assert (features - reference((images - MEAN) / STD).pooler_output).abs().max() < 1e-4


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_resnet_starts_from_every_tensor_of_its_checkpoint(name, hub_weights):
    checkpoint = load_file(hub_weights(name))
    weights = starting_weights(ModelSettings(name=name), "classify", 5, seed=0)
    trunk = {
        k.removeprefix("encoder.trunk."): v for k, v in weights.items() if k.startswith("encoder.trunk.")
    }
    assert set(checkpoint) - set(trunk) == {"fc.weight", "fc.bias"}
    assert all(torch.equal(tensor, checkpoint[key]) for key, tensor in trunk.items())
    assert weights["head.weight"].shape[0] == 5
