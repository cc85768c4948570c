"""Changes in 8 bits: on small arrays, and through a job's own workflows."""

import itertools
from collections import Counter

import numpy as np
import pytest

from in_process import PowerCut
from ocufed.federation.shareables import read_answer, read_tensors
from ocufed.report.run import open_run
from ocufed.report.sections.methods import methods_section
from ocufed.study.loading import WITHOUT_MASKS
from ocufed.updates.codec import Question
from ocufed.updates.compression import ShortMasks, pack, unpack
from ocufed.updates.keys import KeyRing
from small_sites import write_study

INT8, MASKS = "federation.compression=int8", "privacy.secure_aggregation=true"
SGD = {"rounds": 3, "optimizer": "sgd", "lr": 0.02, "keep": "last"}


def test_a_change_worked_by_hand():
    old = {"w": np.float32([1, 1, 1]), "variance": np.float32([1]), "steps": np.array(3)}
    new = {"w": np.float32([255, 6.5, 0.5]), "variance": np.float32([1e-9]), "steps": np.array(4)}
    packed, lost = pack(old, new, {"w": np.float32([0, 0, -1])}, ["w"])
    # The changes 254, 5.5 and -1.5, in steps of 2.
    np.testing.assert_equal(packed, new | {"w": np.int8([127, 3, -1]), "w.scales": [2]})
    np.testing.assert_equal(lost, {"w": [0, -0.5, 0.5]})
    np.testing.assert_equal(unpack(old, packed), new | {"w": [255, 7, -1]})


def test_changes_below_a_step_add_up_and_a_large_one_coarsens_only_its_block():
    change = np.full(600, 0.001, np.float32)
    change[0], change[512:] = 1, 0
    held, lost = {"w": np.zeros(600, np.float32)}, {}
    for _ in range(50):
        packed, lost = pack(held, {"w": held["w"] + change}, lost, ["w"])
        held = unpack(held, packed)
    np.testing.assert_allclose(held["w"][:256], 50 * change[:256], atol=0.5 / 127)
    np.testing.assert_allclose(held["w"][256:], 50 * change[256:], rtol=1e-4)


@pytest.mark.parametrize("count", [2, 12])
def test_masked_sums_neither_overflow_nor_lose_what_was_cut_or_rounded(count):
    rings = [KeyRing(f"s{i}", bytes(32), None) for i in range(count)]
    roster, sizes = {r.site: r.public for r in rings}, {r.site: 10 + 300 * i for i, r in enumerate(rings)}
    sites = {r.site: ShortMasks(32, r.site, r.secrets(roster, list(roster)), parameters=["w"]) for r in rings}
    server, change = ShortMasks(32, parameters=["w"]), np.float32([5, -5, 1e-5, 0.3])
    model, total, moved = {"w": np.zeros(4, np.float32)}, sum(sizes.values()), []
    for number in range(3):
        asked = Question(
            bytes([number]), {"weights": model}, {"weights": {"w": ((4,), "float32")}}, ["w"], total
        )
        update = {"w": change * (number == 0)}
        sent = {site: codec.encode(asked, "weights", update, sizes[site]) for site, codec in sites.items()}
        assert {each["w"].dtype.name for each in sent.values()} == {"uint16"}
        moved.append(server.decode(asked, "weights", server.combine(sent, sizes), total)["w"])
    # The first range is 2.
    np.testing.assert_allclose(np.array(moved)[:, 0], [2, 2, 1], atol=1e-3)
    np.testing.assert_allclose(sum(moved), change, atol=count * 2**-14)


def metered(hospitals):
    """The bytes of the tensors in each round's tasks and answers."""
    counted = Counter()

    def count(way, read):
        def hook(site, task, config, data):
            if task in ("train", "validate"):
                size = sum(array.nbytes for arrays in read(data).values() for array in arrays.values())
                counted[way, config.step, config.round + (task == "validate")] += size

        return hook

    hospitals.before = count("down", read_tensors)
    hospitals.outside = count("up", lambda answer: read_answer(answer).tensors)
    return counted


def distance(one, other):
    return sum(np.sum(np.square(one[name] - other[name])) for name in one if "num_batches" not in name) ** 0.5


def test_every_strategy_sends_a_quarter_and_ends_near_its_plain_weights(federation, all_sites, tmp_path):
    arms = {name: {"strategy": name} for name in ("fedavg", "fedprox", "scaffold", "fedadam")}
    arms["pretrained"] = {"strategy": "fedavg", "pretrain": SGD | {"method": "simclr", "rounds": 2}}
    study, runs = write_study(tmp_path, sites=list(all_sites), arms=arms, train=SGD), {}
    for name, changes in {
        "plain": [WITHOUT_MASKS],
        "int8": [INT8, WITHOUT_MASKS],
        "masked": [INT8, MASKS],
    }.items():
        hospitals = federation(all_sites)
        counted = metered(hospitals)
        assert hospitals.run(study, *changes).finished
        runs[name] = counted, hospitals.weights()
        assert ("rounded to 8 bits" in repr(methods_section(open_run(hospitals.download)))) == (
            INT8 in changes
        )
    start = federation(all_sites)
    start.run(study, "train.rounds=1", "train.lr=1e-9", *(f"arms.{name}=null" for name in list(arms)[1:]))

    plain_bytes, plain = runs.pop("plain")
    for name, (counted, weights) in runs.items():
        assert counted.keys() == plain_bytes.keys()
        for (way, step, number), size in counted.items():
            most = 1 if (way, number) == ("down", 1) else 0.52 if (name, way) == ("masked", "up") else 0.27
            assert size <= most * plain_bytes[way, step, number], (name, way, step, number)
        for arm in arms:
            ours, theirs = (each[f"server/{arm}/fold-0"] for each in (weights, plain))
            trained = [key for key in ours if "running" not in key]
            ours, theirs = ({key: each[key] for key in trained} for each in (ours, theirs))
            assert (
                0 < distance(ours, theirs) < 0.05 * distance(theirs, start.weights()["server/fedavg/fold-0"])
            )


@pytest.mark.parametrize(
    ("strategy", "changes"), [("fedadam", [INT8, WITHOUT_MASKS]), ("scaffold", [INT8, MASKS])]
)
def test_a_cut_in_every_round_resumes_to_the_same_bits(federation, tmp_path, strategy, changes):
    study, calm, stormy = (
        write_study(tmp_path, arms={"a": {"strategy": strategy}}),
        federation(),
        federation(),
    )
    calm.run(study, *changes)
    cut = set()

    def once_after_the_last_site_has_worked(site, task, config, answer):
        if site == "north" and config.round and (task, config.round) not in cut:
            cut.add((task, config.round))
            raise PowerCut

    stormy.outside = once_after_the_last_site_has_worked
    for attempt in itertools.count():
        try:
            assert stormy.run(study, *changes, resume=attempt > 0).finished
            break
        except PowerCut:
            continue
    assert attempt == 4
    np.testing.assert_equal(stormy.weights(), calm.weights())


def test_a_site_that_missed_a_round_gets_the_whole_model_and_all_train_from_the_same(
    federation, tmp_path, monkeypatch
):
    from ocufed.site import tasks

    hospitals, kinds, starts, train = federation(), {}, {}, tasks._WORK["train"]

    def absent_twice(site, task, config, data):
        kinds[site, task, config.round] = sorted(read_tensors(data))
        return (site, task, config.round) not in (("north", "train", 2), ("north", "train", 5))

    def noting(site, config, tensors):
        starts[site.name, config.round] = tensors
        return train(site, config, tensors)

    hospitals.before = absent_twice
    monkeypatch.setitem(tasks._WORK, "train", noting)
    study = write_study(tmp_path, arms={"a": {"strategy": "scaffold"}}, train={"rounds": 5})
    assert hospitals.run(study, INT8, WITHOUT_MASKS, "federation.min_sites=1").finished
    brief = ["change variate", "change weights"]
    assert (kinds["north", "train", 3], kinds["south", "train", 3]) == (["variate", "weights"], brief)
    assert (kinds["north", "train", 4], kinds["north", "validate", 5]) == (brief, ["weights"])
    for number in (3, 4):
        np.testing.assert_equal(starts["north", number], starts["south", number])
