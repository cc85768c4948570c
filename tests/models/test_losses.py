import math
from typing import get_args

import pytest
import torch

from ocufed.recipe import TrainSettings
from ocufed.training.losses import LOSSES, class_weights, classification_loss, nt_xent


def naive_loss(train, counts, logits, targets):
    raw = [1 - count / sum(counts) for count in counts]
    total = 0
    for row, target in zip(logits.tolist(), targets.tolist(), strict=True):
        p = [math.exp(x) / sum(map(math.exp, row)) for x in row]
        error = sum(grade * share for grade, share in enumerate(p)) - target
        loss = {
            "cross_entropy": -math.log(p[target]),
            "focal": -((1 - p[target]) ** train.focal_gamma) * math.log(p[target]),
            "ordinal": abs(error) + error**2,
        }[train.loss]
        weighted = train.loss == "focal" or train.balance == "class_weights"
        total += loss * (raw[target] / sum(raw) if weighted else 1)
    return total / len(targets)


def test_every_loss_of_the_schema_is_in_the_table():
    assert set(LOSSES) == set(get_args(TrainSettings.model_fields["loss"].annotation))


@pytest.mark.parametrize("balance", ["none", "class_weights", "oversample"])
@pytest.mark.parametrize("name", LOSSES)
def test_losses_equal_naive_ones(name, balance):
    for classes in range(2, 6):
        train = TrainSettings(loss=name, balance=balance, focal_gamma=classes - 1.5)
        counts = torch.randint(1, 500, (classes,)).tolist()
        logits, targets = 3 * torch.randn(9, classes), torch.randint(classes, (9,))
        found = classification_loss(train, counts)(logits, targets)
        assert found.item() == pytest.approx(naive_loss(train, counts, logits, targets), rel=1e-5)


def test_class_weights_by_hand():
    assert class_weights([60, 30, 10]).tolist() == pytest.approx([0.2, 0.35, 0.45])
    assert class_weights([0, 0]).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", LOSSES)
def test_the_size_weighted_mean_of_batches_is_the_whole_sets_loss(name):
    loss = classification_loss(TrainSettings(loss=name, balance="class_weights"), [90, 9, 1])
    logits, targets = torch.randn(10, 3), torch.tensor([0, 0, 0, 1, 2, 2, 1, 0, 2, 2])
    in_batches = (3 * loss(logits[:3], targets[:3]) + 7 * loss(logits[3:], targets[3:])) / 10
    assert in_batches.item() == pytest.approx(loss(logits, targets).item(), rel=1e-5)


@pytest.mark.parametrize("gamma", [0, 0.5, 1.5])
@pytest.mark.parametrize("name", LOSSES)
def test_certain_answers_give_finite_gradients(name, gamma):
    logits = torch.tensor([[200.0, -200.0], [200.0, -200.0]], dtype=torch.bfloat16, requires_grad=True)
    loss = classification_loss(TrainSettings(loss=name, focal_gamma=gamma), [3, 1])
    value = loss(logits, torch.tensor([0, 1]))
    value.backward()
    assert value.isfinite() and logits.grad.isfinite().all()


@pytest.mark.parametrize(("images", "temperature"), [(1, 0.5), (2, 0.5), (7, 0.1)])
def test_nt_xent_equals_the_papers_formula(images, temperature):
    first, second = torch.randn(2, images, 5)
    views = [view.tolist() for pair in zip(first, second, strict=True) for view in pair]

    def closeness(a, b):
        cosine = sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)
        return math.exp(cosine / temperature)

    terms = [
        -math.log(closeness(a, views[i ^ 1]) / sum(closeness(a, b) for b in views if b is not a))
        for i, a in enumerate(views)
    ]
    with torch.autocast("cpu", torch.bfloat16):
        found = nt_xent(first, second, temperature)
    assert found.item() == pytest.approx(sum(terms) / len(terms), abs=1e-5)
