import pytest
import torch

from ocufed.models.networks import build_network, model_problems
from ocufed.models.unset import UnsetWeights
from ocufed.recipe import ModelSettings
from ocufed.training.losses import nt_xent


def settings(name, **changes):
    return ModelSettings(**{"name": name, "size": 32, "pretrained": False} | changes)


def encoder_shapes(network):
    return {key: value.shape for key, value in network.state_dict().items() if key.startswith("encoder.")}


@pytest.mark.parametrize(
    ("name", "method", "own"),
    [
        ("tiny_cnn", "classify", "head"),
        ("tiny_cnn", "simclr", "projector"),
        ("tiny_vit", "classify", "head"),
        ("tiny_vit", "simclr", "projector"),
        ("tiny_vit", "mae", "decoder"),
        # Register tokens, no class token, and a last norm after the pooling.
        ("test_vit3", "mae", "decoder"),
        ("test_vit2", "mae", "decoder"),
        ("test_efficientnet", "classify", "head"),
    ],
)
def test_methods_share_the_encoder_and_train_every_parameter(name, method, own):
    model = settings(name, size=48)
    assert model_problems(model, method) == []
    network = build_network(model, method, 3)
    assert {key.split(".")[0] for key in network.state_dict()} == {"encoder", own}
    assert encoder_shapes(network) == encoder_shapes(build_network(model, "classify", 2))
    images = torch.rand(2, 3, 48, 48)
    with torch.autocast("cpu", torch.bfloat16):
        result = network(images, 0.75) if method == "mae" else network(images)
    assert result.shape == {"classify": (2, 3), "simclr": (2, 128), "mae": ()}[method]
    result.sum().backward()
    assert all(p.grad is not None for p in network.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("name", "trainable", "parts"),
    [
        ("resnet18", "last_stage", ("encoder.trunk.layer4.", "head.")),
        ("tiny_vit", "last_stage", ("encoder.trunk.blocks.3.", "encoder.trunk.norm.", "head.")),
        ("tiny_cnn", "last_stage", ("encoder.trunk.stages.3.", "head.")),
        ("tiny_cnn", "head", ("head.",)),
        ("tiny_cnn", "all", ("encoder.trunk.", "head.")),
    ],
)
def test_a_step_changes_the_trainable_part_alone_batch_norm_included(name, trainable, parts):
    network = build_network(settings(name, trainable=trainable), "classify", 2)
    for parameter in network.parameters():
        # A ResNet's blocks start with a zero scale, behind which no gradient would arrive.
        parameter.data += 0.05 * torch.rand_like(parameter)
    before = {key: value.clone() for key, value in network.state_dict().items()}
    network.eval().train()(torch.rand(4, 3, 32, 32)).square().mean().backward()
    torch.optim.SGD(network.parameters(), lr=1, weight_decay=0.1).step()
    changed = {key for key, value in network.state_dict().items() if not torch.equal(value, before[key])}
    assert changed == {key for key in before if key.startswith(parts)}


def test_dropout_acts_before_the_head_in_training_alone():
    network = build_network(settings("tiny_cnn", dropout=0.4), "classify", 2)
    seen = []
    network.head.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    images = torch.rand(16, 3, 32, 32)
    network(images)
    network.eval()(images)
    assert (seen[0] == 0).float().mean().item() == pytest.approx(0.4, abs=0.06)
    assert torch.equal(seen[1], network.encoder(images))


@pytest.mark.parametrize(("name", "method"), [("tiny_vit", "mae"), ("tiny_cnn", "simclr")])
def test_pretraining_lowers_the_loss_on_other_images(name, method):
    network = build_network(settings(name), method, 2)

    def loss(seed):
        torch.manual_seed(seed)
        images = torch.nn.functional.interpolate(torch.rand(8, 3, 2, 2), 32, mode="bilinear")
        return (
            network(images, 0.5)
            if method == "mae"
            else nt_xent(network(images), network(images.flip(3)), 0.5)
        )

    before = loss(1000).item()
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.001)
    for step in range(50):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()
    assert loss(1000).item() < 0.75 * before


@pytest.mark.parametrize(
    ("changes", "method", "expected"),
    [
        ({"name": "resnet81"}, "classify", ["Did you mean 'resnet18'?"]),
        ({"name": "resnet18.a9_in1k"}, "classify", ["no backbone named"]),
        ({"name": "hf-hub:timm/resnet18.a1_in1k"}, "classify", ["no backbone named"]),
        ({"name": "resnet18"}, "mae", ["needs a plain ViT"]),
        ({"name": "dinov2_small", "size": 512}, "classify", ["Set it to 504 or 518."]),
        ({"name": "tiny_cnn", "pretrained": True}, "mae", ["has no pretrained weights", "needs a plain ViT"]),
        ({"name": "resnet18", "pretrained": "/home/me/weights.pth"}, "classify", ["OCUFED_WEIGHTS"]),
        ({"name": "resnet18", "pretrained": "../weights"}, "classify", ["OCUFED_WEIGHTS"]),
        ({"name": "test_vit", "size": 40}, "mae", ["Set it to 32 or 48."]),
        ({"name": "densenet121", "size": 32, "pretrained": True}, "classify", []),
        ({"name": "vit_base_mae", "size": 224, "pretrained": True}, "mae", []),
    ],
)
def test_problems_are_named_with_their_remedies(changes, method, expected):
    state = torch.get_rng_state()
    problems = model_problems(settings(**changes), method)
    assert len(problems) == len(expected)
    assert all(words in problem for words, problem in zip(expected, problems, strict=True))
    assert torch.equal(torch.get_rng_state(), state)


# Swin has buffers that no state dict holds.
@pytest.mark.parametrize("name", ["tiny_vit", "resnet18", "swin_tiny_patch4_window7_224"])
def test_a_network_built_unset_draws_nothing_and_is_whole_once_loaded(name):
    drawn = build_network(settings(name, size=64), "classify", 2).eval()
    before = torch.get_rng_state()
    with UnsetWeights():
        unset = build_network(settings(name, size=64), "classify", 2).eval()
    assert torch.equal(torch.get_rng_state(), before)
    unset.load_state_dict(drawn.state_dict())
    images = torch.rand(2, 3, 64, 64)
    assert torch.equal(unset(images), drawn(images))
