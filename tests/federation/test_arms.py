"""What the arms compute, through the job's own workflows."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.federation.shareables import pack_answer, read_answer, read_tensors
from ocufed.models.model_file import load_model
from ocufed.models.networks import build_network
from ocufed.study.planner import plan_study
from ocufed.study.seeds import seed_for
from ocufed.training.batches import epoch_order
from ocufed.training.start import fresh_weights
from small_sites import UNMASKED, write_study

assert_same = np.testing.assert_equal


def updates(hospitals, task, kind, number):
    found = [
        (site, answer)
        for site, name, config, answer in hospitals.answers
        if (name, config.round) == (task, number)
    ]
    return {site: read_answer(answer).tensors[kind] for site, answer in found}


def tasks_of(hospitals):
    """From now on, the tensors of each task, by (task, step, round)."""
    seen = {}

    def note(site, task, config, shareable):
        seen[task, config.step, config.round] = {
            k: {n: a.copy() for n, a in v.items()} for k, v in read_tensors(shareable).items()
        }

    hospitals.before = note
    return seen


def test_the_global_model_is_the_mean_weighted_by_training_images(federation, tmp_path):
    hospitals = federation()
    record = hospitals.run(write_study(tmp_path, privacy=UNMASKED), "train.rounds=1")
    # North: 55 labelled patients, less 11 and 5 held out. South: 24 of two images, less 5 and 2.
    assert {site: each.folds[0].train for site, each in record.sites.items()} == {"north": 39, "south": 34}
    sent, mean = updates(hospitals, "train", "weights", 1), hospitals.weights()["server/fedavg/fold-0"]
    expected = (39 * sent["north"]["head.weight"] + 34 * sent["south"]["head.weight"]) / 73
    np.testing.assert_allclose(mean["head.weight"], expected, atol=1e-7)
    counter = mean["encoder.trunk.stages.0.1.num_batches_tracked"]
    assert (counter.shape, counter.dtype, counter) == ((), np.int64, 3)


def test_fedprox_at_mu_0_is_fedavg_and_all_arms_start_alike(federation, tmp_path):
    arms = {
        "fedavg": {"strategy": "fedavg"},
        "zero": {"strategy": "fedprox", "mu": 0},
        "adaptive": {"strategy": "fedprox", "mu": "adaptive"},
        "local": {"strategy": "local"},
        "pooled": {"strategy": "pooled"},
    }
    hospitals = federation()
    seen = tasks_of(hospitals)
    record = hospitals.run(write_study(tmp_path, arms=arms))
    weights = hospitals.weights()
    assert_same(weights["server/zero/fold-0"], weights["server/fedavg/fold-0"])
    assert not np.array_equal(
        *(weights[f"server/{arm}/fold-0"]["head.weight"] for arm in ("adaptive", "fedavg"))
    )
    starts = [each["weights"] for (task, _, number), each in seen.items() if number == 1 and "train" in task]
    assert len(starts) == 5
    for start in starts:
        assert_same(start, starts[0])
    stages = dict(zip(arms, record.stages.values(), strict=True))
    assert stages["adaptive"].rounds[0].settings == {"mu": 0.1}
    assert [each.images for each in stages["pooled"].rounds[0].training.values()] == [73]


def test_the_same_seed_gives_the_same_weights_and_another_seed_others(federation, tmp_path):
    study = write_study(tmp_path, arms={"a": {"strategy": "scaffold", "personalize": {"epochs": 1}}})
    runs = []
    for seed in (0, 0, 1):
        hospitals = federation()
        hospitals.run(study, f"seed={seed}", "model.dropout=0.3", "train.rounds=2")
        runs.append(hospitals.weights())
    assert_same(runs[0], runs[1])
    assert not np.array_equal(*(run["server/a/fold-0"]["head.weight"] for run in runs[1:]))


def test_a_federation_of_one_site_is_plain_pytorch_training(federation, two_sites, tmp_path):
    still = {"horizontal_flip": 0, "vertical_flip": 0, "rotation": 0}
    train = {"rounds": 2, "local_epochs": 2, "batch_size": 13, "lr": 0.01, "keep": "last", "augment": still}
    arms = {"fedavg": {"strategy": "fedavg"}, "local": {"strategy": "local"}}
    hospitals = federation({"north": two_sites["north"]})
    study = hospitals.run(write_study(tmp_path, sites=["north"], train=train, arms=arms)).study

    network = build_network(study.model, "classify", 2).to(memory_format=torch.channels_last)
    start = fresh_weights(study, plan_study(study).steps[0], pretrained=False)
    network.load_state_dict({name: torch.tensor(array) for name, array in start.items()})
    rows = SiteData(two_sites["north"], study).split(0, "train")
    images, targets = np.stack([read_image(path) for path in rows["path"]]), rows["target"].to_numpy()
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * 3)
    for epoch in range(4):
        for batch in epoch_order(targets, False, seed_for(0, "train", 0, 0, "order", epoch)).reshape(3, 13):
            optimizer.zero_grad()
            functional.cross_entropy(
                network(to_tensor(images[batch])), torch.tensor(targets[batch])
            ).backward()
            optimizer.step()
            schedule.step()

    weights = hospitals.weights()
    assert_same(weights["server/fedavg/fold-0"], weights["north/local/local-fold-0"])
    for name, tensor in network.state_dict().items():
        np.testing.assert_allclose(weights["server/fedavg/fold-0"][name], tensor, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("absent", [False, True])
def test_the_servers_variate_is_the_size_weighted_mean_over_all_enrolled_sites(federation, tmp_path, absent):
    hospitals = federation()
    seen = tasks_of(hospitals)
    note = hospitals.before
    hospitals.before = lambda site, task, config, data: (
        note(site, task, config, data) or not (absent and (site, task, config.round) == ("south", "train", 2))
    )
    study = write_study(
        tmp_path, arms={"a": {"strategy": "scaffold"}}, federation={"min_sites": 1}, privacy=UNMASKED
    )
    record = hospitals.run(study)
    assert record.finished
    assert [each.absent for each in next(iter(record.stages.values())).rounds] == [[], ["south"] * absent, []]
    variates = {"north": 0, "south": 0}
    for number in (1, 2):
        for site, change in updates(hospitals, "train", "variates", number).items():
            variates[site] = variates[site] + change["head.weight"]
    expected = (39 * variates["north"] + 34 * variates["south"]) / 73
    np.testing.assert_allclose(seen["train", 0, 3]["variate"]["head.weight"], expected, atol=1e-6)


def test_the_best_round_is_kept_and_personalization_starts_from_it(federation, tmp_path):
    hospitals = federation()
    seen = tasks_of(hospitals)

    def second_round_is_best(site, task, config, answer):
        message = read_answer(answer)
        if task in ("train", "validate") and (validation := message.documents["curves"].validation):
            validation.loss = 0.1 if (task, config.round) == ("train", 3) else 0.9
            return pack_answer(message)

    hospitals.outside = second_round_is_best
    arms = {"a": {"strategy": "fedavg", "personalize": {"epochs": 1}}}
    record = hospitals.run(
        write_study(tmp_path, arms=arms, privacy=UNMASKED), "train.rounds=9", "train.patience=2"
    )
    trained = next(iter(record.stages.values()))
    assert trained.kept == {"global": 2} and len(trained.rounds) == 5
    assert_same(hospitals.weights()["server/a/fold-0"], seen["train", 0, 3]["weights"])
    assert_same(seen["personalize", 2, 1]["weights"], seen["train", 0, 3]["weights"])


@pytest.mark.parametrize(("method", "model"), [("mae", "tiny_vit"), ("simclr", "tiny_cnn")])
def test_federated_pretraining_lowers_held_out_loss_and_hands_on_its_encoder(
    federation, tmp_path, method, model
):
    hospitals = federation(policy={"min_cell": 2})
    seen = tasks_of(hospitals)
    pretrain = {"method": method, "rounds": 5, "local_epochs": 2, "keep": "last", "batch_size": 8}
    study = write_study(tmp_path, pretrain=pretrain, arms={"a": {"strategy": "scaffold"}})
    record = hospitals.run(study, f"model.name={model}", "train.rounds=1")
    rounds = next(iter(record.stages.values())).rounds
    assert rounds[0].training["all sites"].images == 39 + 34 + 5  # the unlabelled join
    assert rounds[-1].validation["all sites"].loss < rounds[0].validation["all sites"].loss
    pretrained, start = seen["validate", 0, 5]["weights"], seen["train", 1, 1]["weights"]
    encoder = [name for name in start if name.startswith("encoder.")]
    assert len(encoder) == len(start) - 2
    assert_same([start[name] for name in encoder], [pretrained[name] for name in encoder])


def test_a_start_from_another_studys_model(federation, tmp_path):
    first, second = federation(), federation()
    first.run(write_study(tmp_path), "train.rounds=1")
    seen = tasks_of(second)
    record = second.run(
        write_study(tmp_path), "train.rounds=1", init=first.download / "models/fedavg/fold-0.safetensors"
    )
    assert_same(seen["train", 0, 1]["weights"], first.weights()["server/fedavg/fold-0"])
    assert "SHA-256" in record.init


def test_a_model_file_says_when_the_default_threshold_stood_in(federation, tmp_path):
    hospitals = federation(policy={"min_cell": 20})
    hospitals.run(write_study(tmp_path, evaluation={"operating_point": "sensitivity"}), "train.rounds=1")
    _, info = load_model(hospitals.download / "models/fedavg/fold-0.safetensors")
    assert (info.finding.threshold, info.finding.operating_point, info.finding.threshold_problem) == (
        0.5,
        "default",
        "no_validation",
    )


def test_a_site_that_missed_every_round_did_not_train_the_model(federation, tmp_path):
    hospitals = federation()
    hospitals.before = lambda site, task, config, data: (site, task) != ("south", "train")
    hospitals.run(write_study(tmp_path, federation={"min_sites": 1}, privacy=UNMASKED))
    assert load_model(hospitals.download / "models/fedavg/fold-0.safetensors")[1].trained_at == ("north",)


def test_the_frozen_part_travels_once_and_the_model_file_is_whole(federation, tmp_path):
    hospitals = federation()
    seen = tasks_of(hospitals)
    hospitals.run(write_study(tmp_path), "model.trainable=last_stage", "evaluation.folds=2")
    (frozen,) = (each["weights"] for (task, *_), each in seen.items() if task == "receive")
    moving = {
        name.rsplit(".", 2)[0] for key, each in seen.items() if key[0] == "train" for name in each["weights"]
    }
    assert moving == {"encoder.trunk.stages.3", "head"}
    sent, whole = (
        updates(hospitals, "train", "weights", 1)["north"],
        hospitals.weights()["server/fedavg/fold-1"],
    )
    assert whole.keys() == frozen.keys() | sent.keys() and not frozen.keys() & sent.keys()
    assert_same({name: whole[name] for name in frozen}, frozen)
