"""Under `keep_models: auto`, a simulated site's local head keeps no second copy of the backbone."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from ocufed import OcufedError
from ocufed.cli.main import main
from ocufed.models.given import read_given
from ocufed.models.model_file import load_model
from small_sites import STUDY

ARMS = {
    "alone": {"strategy": "local"},
    "all": {"strategy": "pooled"},
    "joint": {"strategy": "fedavg", "personalize": {}},
}
HEADS = STUDY | {
    "model": STUDY["model"] | {"trainable": "head"},
    "train": {"optimizer": "lbfgs", "rounds": 2},
    "final": True,
    "keep_models": "auto",
    "arms": ARMS,
}


def test_it_loads_in_its_run_and_is_made_one_file_to_be_handed_on(federation, tmp_path, monkeypatch):
    monkeypatch.setattr("ocufed.site.results.write_site_page", lambda *given, **named: None)
    hospitals = federation(policy={"min_cell": 1, "share_local_models": True})
    assert hospitals.run(HEADS, "share_local_models=true").finished
    models, released = hospitals.output("north") / "models", hospitals.download / "models/alone/north"
    local, lender = models / "alone/local-final.safetensors", models / "joint/personalized-final.safetensors"
    assert local.stat().st_size < lender.stat().st_size / 10

    one = tmp_path / "one.safetensors"
    assert CliRunner().invoke(main, ["export", str(local), "--out", str(one)]).exit_code == 0
    assert one.read_bytes() == (released / "final.safetensors").read_bytes() and read_given(one)
    with pytest.raises(OcufedError, match="makes one file"):
        read_given(local)
    with pytest.raises(OcufedError, match=r"missing or damaged here.*makes one file"):
        load_model(shutil.copy(local, tmp_path / "alone.safetensors"))

    changed = np.fromfile(lender, np.uint8)
    changed[len(changed) // 2] ^= 1
    changed.tofile(lender)
    with pytest.raises(OcufedError, match="is damaged"):
        load_model(local)
