import pytest
import torch

from ocufed.recipe import FitSettings
from ocufed.study.records import Validation
from ocufed.training.optimizers import learning_rate
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.updates.weighting import mean_loss


def rounds(**sites):
    return [
        {
            site: Validation(loss=loss, images=10, correct=0)
            for site, loss in zip(sites, losses, strict=True)
            if loss
        }
        for losses in zip(*sites.values(), strict=True)
    ]


def test_warm_up_and_cosine_decay_equal_torchs_across_rounds():
    fit = FitSettings(lr=2e-5, min_lr=1e-5, warmup_epochs=5, warmup_start=0.01, rounds=5, local_epochs=10)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2e-5)
    parts = [
        torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=5),
        torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 45, 1e-5),
    ]
    schedule = torch.optim.lr_scheduler.SequentialLR(optimizer, parts, [5])
    for epoch in range(50):
        assert learning_rate(fit, epoch) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize(
    ("keep", "losses", "kept"),
    [
        ("best", [0.9, 0.7, 0.5], 3),
        ("best", [0.9, 0.4, 0.5], 2),
        ("last", [0.9, 0.4, 0.5], 3),
        ("best", [None, None], 2),
        ("best", [0.5, None, 0.6], 1),
    ],
)
def test_the_kept_round(keep, losses, kept):
    assert kept_round(FitSettings(keep=keep), rounds(a=losses)) == kept


def test_patience_counts_rounds_since_the_lowest_loss():
    fit = FitSettings(patience=2)
    assert not out_of_patience(fit, rounds(a=[0.5, 0.4, 0.6]))
    assert out_of_patience(fit, rounds(a=[0.5, 0.4, 0.6, 0.45]))
    assert not out_of_patience(FitSettings(), rounds(a=[0.1, *[0.9] * 50]))


@pytest.mark.parametrize("losses", [[0.9, None, 0.8, 0.7], [0.02, 0.01, None, None]], ids=["hard", "easy"])
def test_an_absent_site_decides_neither_the_kept_round_nor_patience(losses):
    improving = rounds(a=[0.5, 0.4, 0.3, 0.2], b=losses)
    assert kept_round(FitSettings(), improving) == 4
    assert not out_of_patience(FitSettings(patience=1), improving)


def test_validation_losses_are_weighed_by_size():
    parts = [Validation(loss=1, images=30, correct=0), Validation(loss=5, images=10, correct=0)]
    assert mean_loss(parts) == 2
