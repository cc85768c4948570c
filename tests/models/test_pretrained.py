"""The real checkpoints, against the `transformers` library's reading of them."""

import pytest
import timm
import torch
from safetensors.torch import load_file

from ocufed.data.transforms import to_tensor
from ocufed.models.model_file import load_model
from ocufed.models.networks import build_network
from ocufed.models.porting import port
from ocufed.models.weights import starting_weights
from ocufed.recipe import ModelSettings
from ocufed.report.build import build_report
from site_data_prep.photograph import list_photographs, prepare_photograph
from site_data_prep.site import Preprocessing
from small_sites import write_study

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
@pytest.mark.parametrize(
    ("name", "family"), [("dinov2_small", "Dinov2"), ("dinov2_small_registers", "Dinov2WithRegisters")]
)
def test_dinov2_gives_the_features_of_transformers_at_another_size_than_its_own(name, family, hub_weights):
    import transformers

    sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
    config = getattr(transformers, f"{family}Config")(**sizes)
    checkpoint, kind = load_file(hub_weights(name)), getattr(transformers, f"{family}Model")
    reference = kind.from_pretrained(None, config=config, state_dict=checkpoint).eval()
    images = torch.rand(1, 3, 112, 112)
    features = pretrained(name, "classify", 112).encoder(images)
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


@torch.no_grad()
def test_dinov2_with_registers_gives_the_tokens_of_transformers(tmp_path):
    from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14}
    reference = Dinov2WithRegistersModel(Dinov2WithRegistersConfig(**sizes, image_size=70)).eval()
    reference.embeddings.register_tokens.normal_()
    options = {"img_size": 42, "embed_dim": 32, "depth": 1, "num_heads": 2}
    vit, images = timm.create_model("vit_small_patch14_reg4_dinov2", **options), torch.rand(1, 3, 42, 42)
    reference.save_pretrained(tmp_path)
    vit.load_state_dict(port(load_file(tmp_path / "model.safetensors"), vit))
    expected = reference(images).last_hidden_state
    torch.testing.assert_close(vit.forward_features(images), expected, atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        ("Dinov2", "vit_small_patch14_dinov2"),
        ("Dinov2WithRegisters", "vit_small_patch14_reg4_dinov2"),
        ("ViT", "vit_small_patch16_224"),
    ],
)
def test_the_encoder_of_a_classifier_saved_by_transformers_loads(family, architecture, tmp_path):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 128}
    config = getattr(transformers, f"{family}Config")(
        **sizes, patch_size=14, image_size=42, layer_norm_eps=1e-6
    )
    classifier = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    classifier.save_pretrained(tmp_path)
    options = {"img_size": 42, "patch_size": 14, "embed_dim": 32, "depth": 1, "num_heads": 2}
    vit, images = timm.create_model(architecture, num_classes=0, **options), torch.rand(1, 3, 42, 42)
    vit.load_state_dict(port(load_file(tmp_path / "model.safetensors"), vit))
    expected = classifier.base_model(images).last_hidden_state
    torch.testing.assert_close(vit.forward_features(images), expected, atol=1e-4, rtol=0)


def test_the_licence_of_pretrained_weights_follows_them_into_later_studies(federation, tmp_path, hub_weights):
    hub_weights("resnet18")
    model = {"name": "resnet18", "size": 32}
    study = write_study(tmp_path, model=model, train={"rounds": 2}, arms={"a": {"strategy": "linear_probe"}})
    init = None
    for hospitals in (federation(), federation()):
        hospitals.run(study, *["model.pretrained=false"] * bool(init), init=init)
        init = hospitals.download / "models/a/fold-0.safetensors"
        told = load_model(init)[1].pretrained_weights
        assert told.startswith("timm/resnet18.a1_in1k at revision 491b427b45c9") and "Apache-2.0" in told
        assert told in build_report(hospitals.download).read_text()
