"""A processor tunes a ViT in slices side by side, against the same batch on one thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ocufed.training.side_by_side import side_by_side
from tuned_studies import trainer_at


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


def trainer_on(site, *changes):
    """Twelve images, in float32, and a head that passes a gradient to the backbone."""
    settings = "finetune={optimizer: sgd, lr: 0.1, warmup_epochs: 0, batch_size: 12}"
    trainer, start, rows = trainer_at(site, "compute={device: cpu, precision: float32}", settings, *changes)
    head = np.random.default_rng(0).normal(0, 0.1, start["head.weight"].shape).astype(np.float32)
    return trainer, start | {"head.weight": head}, rows


def sizes_seen_by(trainer):
    seen = []
    trainer.network.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    return seen


@pytest.mark.parametrize(
    ("cores", "changes", "slices"),
    [
        (2, [], [4, 4, 4]),
        (3, [], [4, 4, 4]),
        (4, ["finetune.batch_size=9"], [3, 4, 5]),
        (2, ["finetune.rank=2"], [4, 4, 4]),
        (2, ["finetune.blocks=1"], [4, 4, 4]),
    ],
)
def test_slices_take_the_whole_batchs_step(two_sites, threads, cores, changes, slices):
    trainer, start, _ = trainer_on(two_sites["north"], *changes)
    alone = trainer.train_round(1, {"weights": start}, {})
    threads(cores)
    trainer, start, _ = trainer_on(two_sites["north"], *changes)
    seen = sizes_seen_by(trainer)
    sliced = trainer.train_round(1, {"weights": start}, {})

    assert sorted(seen) == slices
    assert sliced.training.loss == pytest.approx(alone.training.loss, abs=1e-5)
    moved = {name: array - start[name] for name, array in alone.update["weights"].items()}
    assert max(np.abs(each).max() for name, each in moved.items() if name.startswith("encoder.")) > 1e-4
    for name, change in moved.items():
        np.testing.assert_allclose(sliced.update["weights"][name] - start[name], change, atol=1e-6)


def test_slices_score_in_the_images_order(two_sites, threads):
    def scored():
        trainer, start, rows = trainer_on(two_sites["north"])
        rows = rows[:9]
        found = trainer.probabilities(start, rows), trainer.features(start, rows, lambda: None)
        return trainer.validate(start, rows), *found

    validation, probabilities, features = scored()
    threads(4)
    sliced = scored()
    assert (sliced[0].loss, sliced[0].correct) == (pytest.approx(validation.loss), validation.correct)
    np.testing.assert_allclose(sliced[1], probabilities, atol=1e-6)
    np.testing.assert_allclose(sliced[2], features, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "slices"),
    [([], [4, 4, 4]), (["compute.precision=bfloat16"], [4, 4, 4]), (["model.dropout=0.5"], [12])],
)
def test_a_round_on_several_threads_repeats_its_bits(two_sites, threads, changes, slices):
    threads(3)
    trainer, start, _ = trainer_on(two_sites["north"], "finetune.optimizer=adamw", *changes)
    seen = sizes_seen_by(trainer)
    first, *others = (trainer.train_round(1, {"weights": start}, {}).update for _ in range(5))
    assert seen == slices * 5
    for other in others:
        np.testing.assert_equal(other, first)


def test_each_slice_runs_at_once_on_its_share_of_the_cores(threads):
    threads(4)
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    assert side_by_side(work, "ab") == [("a", 2, True), ("b", 2, True)]
    with torch.no_grad():
        assert side_by_side(work, "ab") == [("a", 2, False), ("b", 2, False)]


def test_a_slices_error_arrives_and_leaves_later_threads_all_the_cores(threads):
    threads(2)
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda item: 1 / item, [1, 0])
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == 2
