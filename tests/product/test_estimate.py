"""The estimate's sums, at a given pace. How true a timed pace is belongs to the benchmarks."""

import pytest

import ocufed
from ocufed.actions import estimate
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
