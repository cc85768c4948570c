import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from ocufed.errors import OcufedError
from ocufed.inference import export as exporting
from ocufed.inference.export import model_card
from ocufed.inference.prediction import predict
from ocufed.models.model_file import ModelInfo, load_model
from ocufed.stored.upgrades.models import upgrade_model
from ocufed.study.records import FoldEstimate
from site_data_prep.photograph import prepare_photograph
from site_data_prep.site import Preprocessing

METRICS = """arm,model,site,fold,metric,value,ci_low,ci_high,n,note
fedavg,global,north,0,auc,0.91234,0.85,0.95,120,
fedavg,global,north,0,sensitivity,,,,0,undefined: no positive images
fedavg,global,north,0,specificity,,,,0,withheld: a class is small
fedavg,global,north,1,auc,0.5,,,99,
local,local:north,south,0,auc,0.6,,,80,
fedavg,personalized,north,0,auc,0.7,,,120,
fedavg,personalized,south,0,auc,0.8,0.4,0.9,80,unreliable interval: few patients
"""


@pytest.mark.parametrize(
    ("name", "seeds", "layers"),
    [("tiny_cnn", (0, 1), ()), ("tiny_vit", (0,), ()), ("tiny_vit", (0,), (2, 4))],
)
def test_onnx_gives_the_probabilities_of_predict(
    name, seeds, layers, model_file, photographs, tmp_path, invoke
):
    preprocessing = Preprocessing(images="fundus", method="field_of_view", size=32)
    path = model_file(name, seeds, layers=layers, preprocessing=preprocessing, threshold=0.3125)
    out = tmp_path / "new" / "model.onnx"
    assert invoke("export", path, "--out", out).exit_code == 0
    assert sorted(p.name for p in out.parent.iterdir()) == ["model-card.md", "model.onnx"]

    table = predict(path, photographs)
    prepared = np.stack([prepare_photograph(photographs / name, preprocessing) for name in table["image"]])
    images = prepared.transpose(0, 3, 1, 2).astype(np.float32) / 255
    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    for count in (1, 5):
        (found,) = session.run(["probabilities"], {"images": images[:count]})
        assert np.abs(found - table[["p_healthy", "p_ill"]].to_numpy()[:count]).max() < 1e-4
    assert json.loads(session.get_modelmeta().custom_metadata_map["ocufed"])["threshold"] == 0.3125
    assert str(Path(torch.__file__).parent).encode() not in out.read_bytes()
    card = (out.parent / "model-card.md").read_text()
    assert all(words in card for words in ("0.3125 or more", "north, south", "not a medical device"))


def test_a_graph_that_disagrees_is_not_written(model_file, tmp_path, monkeypatch):
    convert, (other, _) = exporting._convert, exporting.load_ensemble(model_file(seeds=(1,)))
    monkeypatch.setattr(exporting, "_convert", lambda ensemble, info, out: convert(other, info, out))
    with pytest.raises(OcufedError, match="Nothing was written"):
        exporting.export(model_file(), tmp_path / "new" / "model.onnx")
    assert list((tmp_path / "new").iterdir()) == []


@pytest.mark.parametrize("name", ["model.onnx", "model-card.md"])
def test_neither_output_is_overwritten(name, model_file, tmp_path, invoke):
    (tmp_path / name).write_text("mine")
    result = invoke("export", model_file(), "--out", tmp_path / "model.onnx")
    assert result.exit_code == 1 and f"{name} exists already" in result.output
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("place", "changes", "rows"),
    [
        ("models/fedavg", {}, ["| north | 120 | 0.912 (0.850 to 0.950) | undefined | withheld |  |"]),
        (
            "sites/south/models",
            {"kind": "personalized", "site": "south"},
            ["| south | 80 | 0.800 (0.400 to 0.900, unreliable) |  |  |  |"],
        ),
        (
            "sites/north",
            {"kind": "local", "site": "north", "arm": "local"},
            ["| south | 80 | 0.600 (no interval) |  |  |  |"],
        ),
        ("elsewhere", {}, []),
    ],
)
def test_the_card_quotes_this_models_results_alone(place, changes, rows, model_file, tmp_path):
    (tmp_path / "metrics.csv").write_text(METRICS)
    path = model_file(path=tmp_path / place / "fold-0.safetensors", **changes)
    card = model_card(path, load_model(path)[1], 1, path, 0.0)
    assert [line for line in card.splitlines() if line.startswith(("| north", "| south"))] == rows


def final_card(model_file, tmp_path, *estimates):
    (tmp_path / "metrics.csv").write_text(METRICS)
    changes = {"fold": None, "estimates": estimates, "threshold": 0.116, "operating_point": "sensitivity"}
    path = model_file(path=tmp_path / "models/fedavg/final.safetensors", **changes)
    card = model_card(path, load_model(path)[1], 1, path, 0.0)
    return card, [line for line in card.splitlines() if line.startswith(("| north", "| south"))]


def test_a_final_models_card_tells_its_own_test_from_the_folds_estimates(model_file, tmp_path):
    card, rows = final_card(
        model_file,
        tmp_path,
        FoldEstimate(
            site="north", metric="auc", value=0.8, low=0.0, high=0.9, images=600, how="cross_validated"
        ),
        FoldEstimate(
            site="south", external=True, metric="sensitivity", value=0.0, note="few_patients", how="tested"
        ),
    )
    assert rows == [
        "| north | 600 | 0.800 (0.000 to 0.900) |  |  |  |",
        "| south (external) |  |  | 0.000 (no interval, unreliable) |  |  |",
    ]
    assert "this very model was tested, at the threshold above" in card and "The others are estimates" in card
    assert "out-of-fold" in card and "None" not in card


def test_an_older_models_card_quotes_no_figure_from_another_threshold(model_file, tmp_path):
    stored = [FoldEstimate(site="north", metric=name, value=0.8) for name in ("auc", "specificity")]
    card, rows = final_card(model_file, tmp_path, *stored)
    assert rows == ["| north |  | 0.800 (no interval) |  |  |  |"] and "earlier version" in card


def test_a_users_text_stays_text_in_the_card(model_file):
    path = model_file(classes=("non_referable", "a|b"), data_note="<img src=x>\n# _Title_")
    card = model_card(path, load_model(path)[1], 1, path, 0.0)
    assert r"\<img src=x\> \# \_Title\_" in card and r"non_referable or a\|b" in card


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"threshold_problem": "no_validation"}, "the validation data were too few, so 0.5 stands in"),
        ({"threshold_problem": "unreachable"}, "no useful one met the study's rule, so 0.5 stands in"),
        ({"operating_point": "sensitivity", "threshold": 0.0}, "gives every image the same answer"),
        ({"operating_point": "specificity", "threshold": 1.0}, "gives every image the same answer"),
        ({"operating_point": "youden"}, "0.5 was chosen on validation data, by Youden's index"),
        ({}, "0.5 was fixed beforehand"),
    ],
)
def test_the_card_and_predict_say_how_the_threshold_came_about(
    changes, told, model_file, photographs, invoke
):
    path = model_file(**changes)
    assert told in model_card(path, load_model(path)[1], 1, path, 0.0)
    assert told in invoke("predict", path, photographs / "a.jpg", "--out", path.with_suffix(".csv")).output


def test_a_released_models_threshold_of_a_half_is_not_called_chosen(model_file):
    path = model_file(operating_point="sensitivity")
    record = load_model(path)[1].header()
    del record["threshold_problem"]
    released = ModelInfo(**upgrade_model(record))
    card = model_card(path, released, 1, path, 0.0)
    assert "0.5 may stand in" in card and "was chosen" not in card


def test_the_card_names_a_given_start_and_another_label_column(model_file):
    path = model_file(started_from="a model file", label_column="glaucoma")
    card = model_card(path, load_model(path)[1], 1, path, 0.0)
    assert "| Started from | a model file |" in card and "model.pretrained" not in card
    assert "as healthy or ill, by the sites' column glaucoma |" in card
