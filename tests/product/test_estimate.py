"""The estimate's sums, at a given pace. How true a timed pace is belongs to the benchmarks."""

import pytest

import ocufed
from ocufed import estimate
from ocufed.training.pace import Pace
from small_sites import write_study


def test_time_counts_every_image_trained_validated_and_tested(two_sites, tmp_path, monkeypatch):
    def seconds(pace):
        monkeypatch.setattr(estimate, "measure_pace", lambda *_: pace)
        return estimate.estimate(ocufed.load_study(write_study(tmp_path)), two_sites, {}).seconds

    # Train, validation and test: north has 39, 5 and 11 images, and south 34, 4 and 10.
    rounds, at_the_end = 3 * (73 * 1000 + 9), 9 + 21
    assert seconds(Pace(1000, 1, 0)) - seconds(Pace(0, 0, 0)) == pytest.approx(rounds + at_the_end)
