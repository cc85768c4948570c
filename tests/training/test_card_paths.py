"""What a site does differently on a card, with the processor standing in for one."""

import errno

import numpy as np
import pytest

from in_process import PowerCut
from ocufed.data.images import ImageCache
from ocufed.stored.background import BackgroundCheckpoints
from ocufed.stored.checkpoints import Checkpoints
from ocufed.training import trainer
from ocufed.training.device import Device
from small_sites import STUDY

SCAFFOLD = STUDY | {"arms": {"a": {"strategy": "scaffold"}}}


@pytest.fixture(autouse=True)
def as_on_a_card(monkeypatch):
    monkeypatch.setattr(Device, "is_card", True)
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)


def counting(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_state_stays_between_rounds_and_a_cut_before_it_is_on_disk_changes_no_bit(federation, monkeypatch):
    built, loaded = (
        counting(monkeypatch, trainer, "build_optimizer"),
        counting(monkeypatch, ImageCache, "load"),
    )
    calm, stormy = federation(), federation()
    assert calm.run(SCAFFOLD).finished
    # Three rounds at two sites, which have 103 labelled images.
    assert (len(built), len(loaded)) == (2, 103)

    def before_round_three(site, task, config, data):
        if config.round == 3:
            for _, executor, _ in stormy._executors.values():
                executor.learner.site.checkpoints._wait()
            stage = next(
                path for path in (stormy.output("north") / "state/rounds").iterdir() if not path.suffix
            )
            (stage / "2.safetensors").unlink()
            raise PowerCut

    stormy.before = before_round_three
    with pytest.raises(PowerCut):
        stormy.run(SCAFFOLD)
    stormy.before = lambda *_: None
    assert "goes on from round 2" in stormy.run(SCAFFOLD, resume=True).failure
    assert stormy.run(SCAFFOLD, resume=True).finished
    np.testing.assert_equal(stormy.weights(), calm.weights())


def test_a_full_disk_is_told_at_the_next_save(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(Checkpoints, "save_round", full)
    checkpoints = BackgroundCheckpoints(tmp_path)
    checkpoints.save_state("stage", 1, {}, [])
    with pytest.raises(OSError, match="full"):
        checkpoints.save_state("stage", 2, {}, [1])
