import errno
import os

import numpy as np
import pytest

from ocufed.stored.checkpoints import LostState, read_arrays, write_arrays

GROUPS = {"weights": {"w": np.arange(6, dtype=np.float32).reshape(2, 3).T, "steps": np.array(7)}}


def test_every_tensor_returns_with_its_shape_and_type(tmp_path):
    write_arrays(tmp_path / "state", GROUPS)
    for name, array in read_arrays(tmp_path / "state")["weights"].items():
        np.testing.assert_array_equal(array, GROUPS["weights"][name], strict=True)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:9], lambda b: b"", lambda b: b[:-1] + b"\x01"]
)
def test_a_cut_or_changed_file_is_noticed(tmp_path, damage):
    path = tmp_path / "state"
    write_arrays(path, GROUPS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LostState, match="cut short or damaged"):
        read_arrays(path)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    write_arrays(tmp_path / "state", GROUPS)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_arrays(tmp_path / "state", {"weights": {"w": np.zeros(2)}})
    assert read_arrays(tmp_path / "state")["weights"]["steps"] == 7
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
