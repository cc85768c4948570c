"""One site's fine-tuning, against the same steps written out in plain PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ocufed.data.grades import grades_of
from ocufed.data.images import read_image
from ocufed.data.transforms import to_tensor
from ocufed.methods.tuning import as_plain_classifier
from ocufed.models.classifier import Classifier
from ocufed.models.networks import model_problems
from ocufed.training.trainer import to_tensors
from site_data_prep.labels.meaning import REFERRAL_WORDS
from small_sites import make_site
from tuned_studies import STILL, planned, trainer_at


def pixels_of(rows):
    return to_tensor(np.stack([read_image(path) for path in rows["path"]]))


def plain(model, weights):
    network = Classifier(model, 2)
    network.load_state_dict(to_tensors(as_plain_classifier(weights)))
    return network


def test_a_step_has_three_outputs_a_clipped_gradient_and_a_rate_for_the_head(two_sites):
    settings = "{optimizer: sgd, weight_decay: 0, lr: 0.5, head_lr: 0.02, clip_norm: 0.1, warmup_epochs: 0}"
    one_still_batch = "finetune.batch_size=12", f"finetune.augment={STILL}"
    trainer, start, rows = trainer_at(two_sites["north"], f"finetune={settings}", *one_still_batch)
    found = trainer.train_round(1, {"weights": start}, {}).update["weights"]

    network, grades = plain(trainer.stage.model, start), torch.tensor(grades_of(rows))
    assert set(grades.tolist()) == {0, 1, 2, 3}
    # Two independent outputs, which begin as copies of the head's log odds.
    weight = (network.head.weight[1] - network.head.weight[0]).detach().repeat(2, 1).requires_grad_()
    bias = ((network.head.bias[1] - network.head.bias[0]).detach() + torch.tensor([2, -3])).requires_grad_()
    features = network.encoder(pixels_of(rows))
    loss = functional.cross_entropy(network.head(features), (grades >= 2).long())
    for logits, cut in zip((features @ weight.T + bias).T, (1, 3), strict=True):
        loss += functional.binary_cross_entropy_with_logits(logits, (grades >= cut).float())
    loss.backward()
    named = dict(network.named_parameters()) | {"grade_outputs.weight": weight, "grade_outputs.bias": bias}
    length = torch.cat([each.grad.flatten() for each in named.values() if each.grad is not None]).norm()
    assert length > 0.1
    for name, parameter in named.items():
        rate = 0.5 if name.startswith("encoder.") else 0.02
        step = 0 if parameter.grad is None else (-rate * 0.1 / length * parameter.grad).numpy()
        np.testing.assert_allclose(found[name] - start[name], step, atol=3e-7, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("settings", "blocks"),
    [("{}", {0, 1, 2}), ("{blocks: 2}", {1, 2}), ("{blocks: 3}", {0, 1, 2}), ("{blocks: 1, rank: 2}", {2})],
)
def test_only_the_blocks_asked_for_change_and_none_that_the_head_does_not_read(two_sites, settings, blocks):
    trainer, start, _ = trainer_at(two_sites["north"], f"finetune={settings}")
    tuned = as_plain_classifier(trainer.train_round(2, {"weights": start}, {}).update["weights"])
    changed = {name for name in tuned if not np.array_equal(tuned[name], start[name])}
    assert {int(name.split(".")[3]) for name in changed if ".blocks." in name} == blocks
    assert ("encoder.trunk.pos_embed" in changed) == (settings == "{}") and "head.weight" in changed


def test_merged_adapters_give_the_same_scores_and_their_mean_is_the_mean_of_the_weights(two_sites):
    trainer, start, rows = trainer_at(two_sites["north"], "finetune={rank: 4, lr: 0.001}")
    one, other = (trainer.train_round(n, {"weights": start}, {}).update["weights"] for n in (1, 2))
    with torch.no_grad():
        merged = plain(trainer.stage.model, other)(pixels_of(rows)).softmax(1).numpy()
    np.testing.assert_allclose(trainer.probabilities(other, rows), merged, atol=1e-5)
    assert np.abs(merged - trainer.probabilities(other | encoder_of(start), rows)).max() > 0.01

    of_mean = as_plain_classifier({name: (one[name] + other[name]) / 2 for name in one})
    one, other = as_plain_classifier(one), as_plain_classifier(other)
    for name in of_mean:
        np.testing.assert_allclose(of_mean[name], (one[name] + other[name]) / 2, atol=1e-6)
    name = "encoder.trunk.blocks.0.mlp.fc1.weight"
    assert np.linalg.matrix_rank(other[name] - start[name], tol=1e-5) == 4


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ([], [4, 4, 4]),
        (["compute.micro_batch=3"], [3, 3, 3, 3]),
        # BatchNorm's statistics would change with the parts.
        (["model={name: tiny_cnn, layers: []}"], [12]),
    ],
)
def test_a_processor_tunes_a_vit_in_small_parts(two_sites, monkeypatch, changes, parts):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    trainer, start, _ = trainer_at(
        two_sites["north"], "compute.device=cpu", "finetune.batch_size=12", *changes
    )
    seen = []
    trainer.network.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    trainer.train_round(1, {"weights": start}, {})
    assert seen == parts


def encoder_of(weights):
    return {name: array for name, array in weights.items() if name.startswith("encoder.")}


def test_a_site_with_words_in_place_of_grades_has_none_to_learn(tmp_path):
    site = make_site(tmp_path, list(REFERRAL_WORDS) * 4)
    trainer, start, rows = trainer_at(site)
    assert set(grades_of(rows)) == {-1} and set(rows["target"]) == {0, 1}
    assert not trainer.train_round(2, {"weights": start}, {}).update["weights"]["grade_outputs.weight"].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["finetune.blocks=4"], "The head reads 3 blocks"),
        (["finetune.rank=2", "model={name: tiny_cnn, layers: []}"], "finetune.rank needs a ViT"),
    ],
)
def test_what_a_backbone_lacks_is_named(changes, message):
    _, stage = planned(*changes)
    (problem,) = model_problems(stage.model, "classify", stage.tuning)
    assert message in problem
