import errno
import tracemalloc

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from ocufed.errors import OcufedError
from ocufed.inference.prediction import PredictOptions, predict, run_prediction
from ocufed.models.model_file import load_model
from ocufed.models.networks import build_network
from site_data_prep.site import Preprocessing, read_site

NAMES = ["a.jpg", "a.png", "b.jpg", "left/c.jpg", "left/d.tif"]


def test_scores_are_those_of_the_images_that_a_site_would_train_on(model_file, photographs, tmp_path, invoke):
    site, out = tmp_path / "site", tmp_path / "new" / "predictions.csv"
    options = ("--size", 64, "--clahe", "--folders", "ignore")
    assert invoke("prepare", "fundus", photographs, "--out", site, *options).exit_code == 0
    site_info, manifest = read_site(site)
    assert site_info.preprocessing == Preprocessing(
        images="fundus", method="field_of_view", clahe=True, size=64
    )
    path = model_file(preprocessing=site_info.preprocessing)
    assert invoke("predict", path, photographs, "--out", out).exit_code == 0

    table = pd.read_csv(out)
    assert list(table) == [
        "image",
        "status",
        "prediction",
        "score",
        "p_healthy",
        "p_ill",
        "reason",
        "caution",
    ]
    assert table["image"].tolist() == NAMES and (table["status"] == "ok").all()
    (state,), info = load_model(path)
    network = build_network(info.model, "classify", 2).eval()
    network.load_state_dict(state)
    expected = {}
    for row in manifest.itertuples():
        pixels = cv2.resize(
            cv2.imread(str(site / row.image))[..., ::-1], (32, 32), interpolation=cv2.INTER_AREA
        )
        expected[row.source] = (
            network(torch.tensor(pixels).permute(2, 0, 1)[None] / 255).softmax(1)[0, 1].item()
        )
    assert dict(zip(table["image"], table["score"], strict=True)) == pytest.approx(expected, abs=1e-5)
    assert np.diff(np.sort(table["score"])).min() > 1e-4


def test_the_stored_threshold_decides_and_a_tie_is_positive(model_file, photographs):
    scores = predict(model_file(), photographs)["score"]
    table = predict(model_file(threshold=scores.median(), kind="personalized", site="north"), photographs)
    assert table.sort_values("score")["prediction"].tolist() == ["healthy"] * 2 + ["ill"] * 3


def test_an_ensemble_averages_probabilities(model_file, photographs):
    first, second, both = (predict(model_file(seeds=s), photographs)["score"] for s in [(0,), (1,), (0, 1)])
    assert (first - second).abs().min() > 0.01
    assert both.tolist() == pytest.approx(((first + second) / 2).tolist(), abs=1e-6)


def test_the_grade_agrees_with_the_referral_and_the_score_is_a_sum(model_file, photographs):
    grades = {"classes": ("g0", "g1", "g2", "g3"), "positive": (2, 3)}
    threshold = predict(model_file(**grades), photographs)["score"].median()
    table = predict(model_file(**grades, threshold=threshold), photographs)
    assert table["score"].tolist() == pytest.approx((table["p_g2"] + table["p_g3"]).tolist())
    for row in table.to_dict("records"):
        side = ("g2", "g3") if row["positive"] else ("g0", "g1")
        assert row["prediction"] == max(side, key=lambda grade: row[f"p_{grade}"])
    # At this threshold, the most probable grade of all would contradict some referrals.
    assert ("p_" + table["prediction"]).tolist() != table.filter(like="p_g").idxmax(axis=1).tolist()
    assert table.sort_values("score")["positive"].tolist() == [False] * 2 + [True] * 3

    table = predict(model_file(classes=("x", "y", "z"), positive=(), threshold=None), photographs)
    assert table["score"].isna().all() and table["prediction"].notna().all() and "positive" not in table


def test_bad_files_get_a_status_and_shift_no_other_score(model_file, photographs, tmp_path, invoke):
    path, out = model_file(), tmp_path / "predictions.csv"
    clean = predict(path, photographs)
    (photographs / "=1+1.jpg").write_text("no picture")
    (photographs / "left" / "z.jpg").write_bytes((photographs / "a.jpg").read_bytes()[:900])
    cv2.imwrite(str(photographs / "ab.png"), np.zeros((80, 80, 3), np.uint8))
    (photographs / "labels.csv").write_text("image,label")
    result = invoke("predict", path, photographs, "--out", out, "--attention", tmp_path / "maps")
    assert result.exit_code == 0 and "Scored 5 of 8" in result.output

    table = pd.read_csv(out, index_col="image")
    bad = table.drop(NAMES)
    unreadable = "file damaged or unreadable"
    assert bad["status"].to_dict() == {
        "'=1+1.jpg": unreadable,
        "ab.png": "blank image",
        "left/z.jpg": unreadable,
    }
    assert (
        bad[["prediction", "score", "p_healthy", "p_ill"]].isna().all(axis=None)
        and bad["reason"].notna().all()
    )
    assert table.loc[NAMES, "score"].tolist() == pytest.approx(clean["score"].tolist(), abs=1e-6)
    maps = sorted(p.relative_to(tmp_path / "maps").as_posix() for p in (tmp_path / "maps").rglob("*.png"))
    assert maps == [f"{name}.png" for name in NAMES]


def test_one_file_is_scored_and_no_score_at_all_is_a_failure(model_file, photographs, tmp_path, invoke):
    assert predict(str(model_file()), str(photographs / "b.jpg"))["image"].tolist() == ["b.jpg"]
    (tmp_path / "broken.jpg").write_text("no picture")
    result = invoke("predict", model_file(), tmp_path / "broken.jpg", "--out", tmp_path / "out.csv")
    assert result.exit_code == 1 and "No photograph could be scored" in result.output
    assert pd.read_csv(tmp_path / "out.csv")["score"].isna().tolist() == [True]


def test_mistakes_are_refused_and_nothing_is_overwritten(model_file, photographs, tmp_path, invoke):
    path, old, new = model_file(), tmp_path / "old.csv", tmp_path / "new.csv"
    old.write_text("mine")
    (tmp_path / "empty").mkdir()
    for arguments, words in [
        ((path, photographs, "--out", old), "exists already"),
        ((path, photographs, "--out", old / "under.csv"), "cannot be written"),
        ((path, photographs, "--out", tmp_path), "is a folder"),
        ((path, photographs, "--out", new, "--attention", tmp_path), "exists already"),
        ((path, photographs, "--out", new, "--attention", photographs / "maps"), "lies inside"),
        ((path, tmp_path / "absent", "--out", new), "does not exist"),
        ((path, tmp_path / "empty", "--out", new), "no photograph"),
        ((old, photographs, "--out", new), "not an Ocufed model"),
    ]:
        result = invoke("predict", *arguments)
        assert result.exit_code == 1 and words in result.output
    assert old.read_text() == "mine" and not new.exists()
    with pytest.raises(OcufedError, match="exists already"):
        predict(path, photographs, old)


def test_of_two_commands_with_one_name_one_refuses_and_loses_nothing(model_file, photographs, tmp_path):
    out, maps = tmp_path / "out" / "predictions.csv", tmp_path / "out" / "maps"

    def the_other_finishes(step):
        out.write_text("theirs")

    with pytest.raises(OcufedError, match="written by another command"):
        run_prediction(model_file(), photographs, PredictOptions(out, attention=maps), the_other_finishes)
    assert list(out.parent.iterdir()) == [out] and out.read_text() == "theirs"


@pytest.mark.parametrize("failing", [1, 2])
def test_a_full_disk_leaves_nothing_and_the_rerun_works(
    model_file, photographs, tmp_path, monkeypatch, failing
):
    folder, calls = tmp_path / "out", []
    options = {"patients": folder / "patients.csv", "attention": folder / "maps", "name_pattern": "{patient}"}

    def write_until_full(path, table):
        calls.append(path)
        path.write_text("half")
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OcufedError, match="No space left"):
        patch.setattr("ocufed.inference.prediction.write_csv", write_until_full)
        predict(model_file(threshold=0.3), photographs, folder / "scores.csv", **options)
    assert not any(folder.iterdir())
    predict(model_file(threshold=0.3), photographs, folder / "scores.csv", **options)
    assert sorted(path.name for path in folder.iterdir()) == ["maps", "patients.csv", "scores.csv"]


def test_a_close_up_gets_advice_that_can_be_followed(model_file, photographs):
    faces = Preprocessing(images="face", method="periocular", size=64)
    (row,) = predict(model_file(preprocessing=faces), photographs / "a.jpg").itertuples()
    assert row.status == "no face found" and "whole face" in row.reason and "review" not in row.reason


def test_no_pixels_are_kept_beyond_their_batch(model_file, photographs, tmp_path):
    path = model_file(preprocessing=Preprocessing(images="fundus", method="none", size=256))
    peaks = {}
    for count in (32, 160):
        folder = tmp_path / str(count)
        folder.mkdir()
        for i in range(count):
            (folder / f"{i}.jpg").write_bytes((photographs / "a.jpg").read_bytes())
        tracemalloc.start()
        assert predict(path, folder)["score"].notna().sum() == count
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    # The smallest copy of an image, at the model's size, has 3,072 bytes.
    assert (peaks[160] - peaks[32]) / 128 < 2000
