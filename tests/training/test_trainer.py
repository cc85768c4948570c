"""Rounds on real networks, among them the faults that users of similar software have met."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.study.loading import load_study
from ocufed.study.planner import plan_study
from ocufed.training.device import choose_device
from ocufed.training.optimizers import trainable
from ocufed.training.start import fresh_weights
from ocufed.training.trainer import Trainer
from ocufed.updates.weighting import weighted_sum
from small_sites import write_study

SCAFFOLD, FEDPROX = "arms.fedavg.strategy=scaffold", "arms.fedavg.strategy=fedprox"


@pytest.fixture
def trainer(tmp_path, two_sites):
    """Makes a trainer on so many of north's images, drawn with replacement, and its starting weights."""

    def make(images, *changes):
        study = load_study(write_study(tmp_path), changes)
        stage, data = plan_study(study).steps[0], SiteData(two_sites["north"], study)
        rows = data.split(0, "train").sample(images, replace=True, random_state=images)
        made = Trainer(study, stage, rows, ImageCache(10), choose_device(study.compute))
        made.test_rows = data.split(0, "test")
        return made, fresh_weights(study, stage, pretrained=False)

    return make


def scaffold_rounds(trainers, weights, rounds):
    strategy, names = trainers[0].stage.method, trainable(trainers[0].network)
    server, states = strategy.first_state({name: weights[name] for name in names}), [{}] * len(trainers)
    for number in range(1, rounds + 1):
        pairs = zip(trainers, states, strict=True)
        results = [each.train_round(number, {"weights": weights} | server, state) for each, state in pairs]
        states, by_site = [each.state for each in results], {str(i): each for i, each in enumerate(results)}
        sizes = {site: each.training.images for site, each in by_site.items()}
        means = {
            kind: weighted_sum({site: each.update[kind] for site, each in by_site.items()}, sizes)
            for kind in ("weights", "variates")
        }
        weights, server = strategy.step(weights, means, server, names)
    return weights


@pytest.mark.parametrize(("images", "batch"), [(33, 32), (5, 32)])
def test_a_last_batch_of_one_and_a_site_smaller_than_a_batch_both_train(trainer, images, batch):
    # At 32 px, ResNet-18's last maps are 1 x 1, so BatchNorm would see a single value.
    made, start = trainer(images, "model.name=resnet18", f"train.batch_size={batch}")
    result = made.train_round(1, {"weights": start}, {})
    assert result.training.images == images
    assert not np.array_equal(result.update["weights"]["head.weight"], start["head.weight"])


def test_a_round_changes_neither_what_it_was_given_nor_what_an_earlier_one_gave(trainer):
    made, start = trainer(8, SCAFFOLD)
    variate = {name: np.ones(p.shape, np.float32) for name, p in trainable(made.network).items()}
    first = made.train_round(1, {"weights": start, "variate": variate}, {})
    given = first.update["weights"], first.state, variate
    before = copy.deepcopy(given)
    made.train_round(2, first.update | {"variate": variate}, first.state)
    np.testing.assert_equal(given, before)


def test_scaffold_leaves_resnets_running_variances_positive(trainer):
    made = [trainer(images, SCAFFOLD, "model.name=resnet18", "train.batch_size=4") for images in (8, 12)]
    weights = scaffold_rounds([each for each, _ in made], made[0][1], rounds=3)
    variances = [array for name, array in weights.items() if name.endswith("running_var")]
    assert len(variances) == 20 and all((array > 0).all() for array in variances)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_scaffold_learns_with_sites_of_20_200_and_2000_images(trainer, optimizer):
    made = [
        trainer(images, SCAFFOLD, f"train.optimizer={optimizer}", "train.batch_size=32")
        for images in (20, 200, 2000)
    ]
    first = made[0][0]
    weights = scaffold_rounds([each for each, _ in made], made[0][1], rounds=3)
    assert all(np.isfinite(array).all() for array in weights.values())
    assert roc_auc_score(first.test_rows["target"], first.probabilities(weights, first.test_rows)[:, 1]) > 0.9


def test_a_large_mu_reduces_drift(trainer):
    made, start = trainer(160, FEDPROX, "train.optimizer=sgd")
    names = trainable(made.network)
    ends = [made.train_round(1, {"weights": start}, {}, {"mu": mu}).update["weights"] for mu in (0, 20)]
    free, held = (sum(np.square(end[name] - start[name]).sum() for name in names) for end in ends)
    assert held < free / 4


def test_bfloat16_trains_float32_weights_to_nearly_the_same_loss(trainer):
    results = [
        made.train_round(1, {"weights": start}, {})
        for made, start in (trainer(32, f"compute.precision={each}") for each in ("float32", "bfloat16"))
    ]
    assert results[1].update["weights"]["head.weight"].dtype == np.float32
    assert 0 < abs(results[0].training.loss - results[1].training.loss) < 0.05


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_gives_nearly_the_cpus_round(trainer):
    results = [
        scaffold_rounds([made], start, rounds=2)
        for made, start in (
            trainer(32, SCAFFOLD, "train.optimizer=sgd", f"compute.device={d}") for d in ("cpu", "cuda")
        )
    ]
    np.testing.assert_allclose(results[0]["head.weight"], results[1]["head.weight"], atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["resnet18", "tiny_vit"])
def test_a_round_on_cuda_repeats_bit_for_bit(trainer, name, precision):
    # Enough tokens for attention's gradient to be summed in several blocks.
    changes = (
        f"model.name={name}",
        "model.size=256",
        "compute.device=cuda",
        f"compute.precision={precision}",
    )
    first, second = (
        made.train_round(1, {"weights": start}, {}).update
        for made, start in (trainer(48, *changes) for _ in range(2))
    )
    np.testing.assert_equal(first, second)


def test_a_batch_in_parts_takes_the_whole_batchs_step(trainer):
    # Without BatchNorm, which sees each part alone.
    settings = (FEDPROX, "model.name=tiny_vit", "train.optimizer=sgd", "train.batch_size=14")
    made = [trainer(30, *settings, *more) for more in ([], ["compute.micro_batch=4"])]
    whole, parts = (each.train_round(1, {"weights": start}, {}, {"mu": 0.1}) for each, start in made)
    assert parts.training.loss == pytest.approx(whole.training.loss, abs=1e-5)
    for name, array in whole.update["weights"].items():
        np.testing.assert_allclose(parts.update["weights"][name], array, atol=1e-5)
