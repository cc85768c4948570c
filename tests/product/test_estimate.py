"""The estimate's sums, at a given pace. How true a timed pace is belongs to the benchmarks."""

import re

import pytest

import ocufed
from ocufed.actions import estimate
from ocufed.actions.disk import disk_of
from ocufed.actions.estimate import Timing
from ocufed.progress import ProgressLines
from small_sites import write_study


def test_time_counts_every_image_trained_validated_and_tested(two_sites, tmp_path, monkeypatch):
    def seconds(pace):
        monkeypatch.setattr(estimate, "measure_pace", lambda *_: pace)
        return estimate.estimate(ocufed.load_study(write_study(tmp_path)), two_sites, {}).seconds

    # Train, validation and test: north has 39, 5 and 11 images, and south 34, 4 and 10.
    rounds, at_the_end = 3 * (73 * 1000 + 9), 9 + 21
    assert seconds(Timing(1000, 1, 0)) - seconds(Timing(0, 0, 0)) == pytest.approx(rounds + at_the_end)


def test_the_time_left_follows_from_the_same_sums(federation, tmp_path):
    record = federation().run(write_study(tmp_path))
    (stage,) = record.stages.values()
    record.steps_done, stage.rounds = 0, stage.rounds[:1]
    # A round trains on 73 images and validates on 9, which count a third. At the end, 30 are scored.
    stage.rounds[0].seconds = 76 / 2
    (line,) = ProgressLines(None).of(record)
    assert line.endswith(f"about {(2 * 76 + 10) // 2} s left")


@pytest.mark.parametrize(
    "changes",
    [{"share_local_models": True}, {"keep_models": "auto", "model": {"trainable": "head"}}],
)
def test_the_disk_is_that_of_the_files_that_a_run_writes(federation, all_sites, tmp_path, changes):
    arms = {
        "alone": {"strategy": "local"},
        "all": {"strategy": "pooled"},
        "joint": {"strategy": "fedavg", "personalize": {"epochs": 1}},
    }
    model = {"name": "tiny_cnn", "size": 32, "pretrained": False} | changes.pop("model", {})
    study = write_study(tmp_path, arms=arms, external=["coast"], final=True, model=model, **changes)
    hospitals, held = federation(all_sites, policy={"share_local_models": True}), []

    def size(pattern):
        return sum(path.stat().st_size for path in hospitals.folder.rglob(f"{pattern}/**/*.safetensors"))

    hospitals.before = lambda *_: held.append(size("state"))
    assert hospitals.run(study, "train.rounds=2").finished
    disk = disk_of(ocufed.load_study(study))
    assert disk.models == sum(
        array.nbytes for file in hospitals.weights().values() for array in file.values()
    )
    assert disk.checkpoints / 3 < max(held) < 1.2 * disk.checkpoints


def test_the_advised_recipe_leaves_under_half_a_gigabyte_and_a_larger_run_is_told_how_to():
    assert disk_of(ocufed.load_study("dr-best")).models < 0.5e9
    assert "leaves 5.6 GB" in (text := str(disk_of(ocufed.load_study("dr-fast"))))
    assert re.search(r"With keep_models: final, it leaves \d+ MB", text)
    assert ocufed.load_study("dr-best", ["final=false"]).keeps_all_models
