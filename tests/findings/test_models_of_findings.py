"""The model files of a study of several findings, and their uses. The sites are synthetic."""

import json

import pandas as pd
import pytest
import torch
from safetensors import safe_open

from finding_sites import EXACT_HEAD, POLICY, SCREENING
from in_process import Federation
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import load_model


@pytest.fixture(scope="module")
def hospitals(finding_sites, tmp_path_factory):
    """`north` labels retinopathy and oedema, and `south` retinopathy and glaucoma."""
    sites = {name: finding_sites[name] for name in ("north", "south")}
    hospitals = Federation(tmp_path_factory.mktemp("models-of-findings"), sites, policy=POLICY)
    arms = {"joint": {"strategy": "fedavg"}, "alone": {"strategy": "local"}}
    hospitals.run(SCREENING | EXACT_HEAD | {"sites": list(sites), "arms": arms, "final": True})
    return hospitals


@pytest.fixture(scope="module")
def model(hospitals):
    return hospitals.download / "models/joint/final.safetensors"


def test_the_file_has_each_finding_in_a_format_that_earlier_releases_refuse(model):
    _, info = load_model(model)
    assert [(each.name, each.labelled_at, each.refers) for each in info.findings] == [
        ("retinopathy", ("north", "south"), True),
        ("oedema", ("north",), True),
        ("glaucoma", ("south",), False),
    ]
    assert info.by_name["oedema"].definition.positive == ("1", "2")
    assert all(0 < each.threshold < 1 and each.target == 0.9 for each in info.findings)
    with safe_open(model, "numpy") as file:
        assert json.loads(file.metadata()["ocufed"])["format_version"] == 2


def test_a_local_model_has_only_the_findings_that_its_site_labels(hospitals):
    ensemble, info = load_ensemble(hospitals.output("south") / "models/alone/local-final.safetensors")
    assert list(info.by_name) == ["retinopathy", "glaucoma"]
    # The rows of oedema, which were left out, never moved from zero.
    assert ensemble.members[0].head.weight.abs().sum(dim=1).min() > 0
    probabilities = ensemble(torch.rand(3, 3, 32, 32))
    torch.testing.assert_close(probabilities.view(3, 2, 2).sum(dim=2), torch.ones(3, 2))


def test_a_sites_page_has_the_findings_that_it_labels(hospitals):
    page = (hospitals.output("south") / "errors.html").read_text()
    assert "joint: global model, fold 0, glaucoma" in page and "oedema" not in page
    scores = pd.read_csv(hospitals.output("south") / "scores/joint/global-fold-0.csv")
    known = scores[(scores["split"] == "test") & (scores["target:glaucoma"] >= 0)]
    _, info = load_model(hospitals.download / "models/joint/final.safetensors")
    wrong = (known["p_5"] >= info.by_name["glaucoma"].threshold) != known["target:glaucoma"]
    assert f"glaucoma</h2>\n<p>Wrong on {wrong.sum()} of {len(known)} test" in page
