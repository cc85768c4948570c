import cv2
import numpy as np
import pandas as pd
import pytest
import torch

import ocufed
from ocufed.inference.cautions import FAR, NO_FACE, NO_FUNDUS, distances
from ocufed.inference.prediction import as_inputs, examine
from ocufed.inference.screening import decide
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import FeatureSpread
from site_data_prep.labels.entries import Identity
from site_data_prep.site import Preprocessing

FUNDUS = Preprocessing(images="fundus", method="field_of_view", size=64)
DISC = cv2.circle(np.zeros((240, 320, 3), np.uint8), (160, 120), 110, (1, 1, 1), -1)


def textured(colour, seed=0):
    """Vessels, or wrinkles, on one colour. BGR."""
    picture, random = np.full(DISC.shape, colour, np.uint8), np.random.default_rng(seed)
    for x, y, u, v in random.integers(0, 320, (40, 4)).tolist():
        cv2.line(picture, (x, y), (u, v), [0.6 * each for each in colour], 3)
    return picture


RETINA, SKIN = DISC * textured((35, 85, 190)), textured((130, 160, 210))
NOISE = np.random.default_rng(0).integers(0, 256, DISC.shape, np.uint8)
SCAN = DISC * textured((140, 140, 140))


def write(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), picture.astype(np.uint8))
    return path


@pytest.mark.parametrize("method", ["field_of_view", "otsu", "none"])
def test_a_fundus_model_doubts_all_but_a_good_fundus(method, tmp_path):
    preprocessing = FUNDUS.model_copy(update={"method": method})
    orange_noise = DISC * (NOISE * (0.2, 0.45, 1))
    for picture, expected in [
        (RETINA, []),
        (0.15 * RETINA, ["Too dark"]),
        (DISC * cv2.blur(textured((35, 85, 190)), (31, 31)), ["Blurred or hazy"]),
        *((picture, [NO_FUNDUS]) for picture in (SKIN, SCAN, NOISE, orange_noise)),
    ]:
        assert examine(write(tmp_path / "a.png", picture), preprocessing)[1][:1] == expected


def test_a_face_model_without_a_detector_doubts_a_fundus_a_scan_and_noise(tmp_path):
    preprocessing = Preprocessing(images="face", method="none", size=64)
    blotches = cv2.resize(NOISE[:16, :16], (320, 240))
    assert examine(write(tmp_path / "a.png", SKIN), preprocessing)[1] == []
    for picture in (RETINA, SCAN, NOISE, blotches):
        assert NO_FACE in examine(write(tmp_path / "a.png", picture), preprocessing)[1]


def test_real_faces_are_no_fundus_and_real_fundi_are(shared_data):
    faces = sorted((shared_data / "faces/images").iterdir())[::20]
    assert faces and all(NO_FUNDUS in examine(path, FUNDUS)[1] for path in faces)
    drive = sorted((shared_data / "field_of_view/drive").iterdir())
    assert drive and not any(examine(path, FUNDUS)[1] for path in drive)


def test_distance_is_the_root_mean_square_and_one_constant_feature_is_not_all():
    training = FeatureSpread(mean=(1, 0), sd=(2, 1))
    assert distances(np.array([[1, 0], [7, 4]]), training) == pytest.approx([0, 12.5**0.5])
    one_constant = FeatureSpread(mean=(0,) * 100, sd=(0,) + (1,) * 99)
    assert distances(np.eye(100)[:1], one_constant) == pytest.approx([1])


def test_features_far_from_the_training_data_get_a_caution(model_file, tmp_path):
    path = write(tmp_path / "a.png", RETINA)
    ensemble, info = load_ensemble(model_file())
    own = ensemble.features(as_inputs([examine(path, FUNDUS)[0]], ensemble, info))[0, 0]
    for away, expected in [(2.2, ""), (2.4, FAR)]:
        training = FeatureSpread(mean=(own + away).tolist(), sd=[1] * len(own))
        assert ocufed.predict(model_file(training_features=training), path)["caution"].tolist() == [expected]


@pytest.mark.parametrize(
    ("photographs", "decision"),
    [
        ([("L", 0.1, ""), ("R", 0.49, "")], "no referral"),
        ([("L", 0.1, ""), ("R", 0.5, "")], "refer"),
        ([("L", 0.1, "dark"), ("R", 0.9, "")], "refer"),
        ([("L", 0.9, "dark")], "refer"),
        ([("L", 0.1, "dark"), ("R", 0.1, "")], "retake"),
        ([("L", np.nan, "no score")], "retake"),
        ([("L", 0.1, "dark"), ("L", 0.2, "")], "no referral"),
        ([("", 0.1, "dark"), ("", 0.2, "")], "retake"),
    ],
)
def test_a_patients_decision(photographs, decision):
    table = pd.DataFrame([("L", 0.0, ""), *photographs], columns=["eye", "score", "caution"])
    identities = [Identity("other", "L"), *(Identity("p", eye) for eye in table["eye"][1:])]
    found = decide(table, identities, 0.5)
    assert found["decision"].tolist() == ["no referral", decision]
    assert found["score"][1] == pytest.approx(table["score"][1:].max(), nan_ok=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("{patient}_{eye}.png", []),
        ("x-{eye}-{patient}.png", ["--name-pattern", "x-{eye}-{patient}"]),
        ("{patient}/{eye}.png", ["--folders", "patients"]),
        ("{eye}{patient}x.png", ["--labels", "sheet.csv", "--patient-column", "Case"]),
    ],
)
def test_patients_are_found_as_prepare_finds_them(name, options, model_file, tmp_path, invoke, monkeypatch):
    monkeypatch.chdir(tmp_path)
    eyes = [(patient, eye) for patient in ("007", "008", "009") for eye in ("left", "right")]
    files = [name.format(patient=patient, eye=eye) for patient, eye in eyes]
    for file, picture in zip(files, [RETINA] * 3 + [0.15 * RETINA] + [RETINA] * 2, strict=True):
        write(tmp_path / "in" / file, picture)
    (tmp_path / "in" / files[-1]).write_text("no picture")
    pd.DataFrame({"image": files, "Case": [patient for patient, _ in eyes]}).to_csv("sheet.csv", index=False)
    for threshold, expected in [(1, ["no referral", "retake", "retake"]), (0, ["refer"] * 3)]:
        outputs = ["--out", f"{threshold}.csv", "--patients", f"p{threshold}.csv", "--device", "cpu"]
        result = invoke("predict", model_file(), "in", *outputs, "--threshold", threshold, *options)
        assert result.exit_code == 0 and "1: Too dark" in result.output and "was given" in result.output
        table = pd.read_csv(f"p{threshold}.csv", dtype=str)
        assert list(table) == ["patient", "decision", "score"]
        assert table["patient"].tolist() == ["007", "008", "009"] and table["decision"].tolist() == expected
        assert set(pd.read_csv(f"{threshold}.csv")["prediction"].dropna()) == {["ill", "healthy"][threshold]}


def test_a_photograph_without_an_id_is_a_patient_and_the_user_is_told(model_file, photographs, tmp_path):
    (tmp_path / "sheet.csv").write_text("image,patient\nb.jpg,7\nc.jpg,7\nabsent.jpg,8\n")
    table = ocufed.predict(
        model_file(), photographs, patients=tmp_path / "p.csv", labels=tmp_path / "sheet.csv"
    )
    assert pd.read_csv(tmp_path / "p.csv")["patient"].tolist() == ["a.jpg", "a.png", "7", "left/d.tif"]
    assert "3 of 5 photographs have no patient id" in table.attrs["notes"][-1]


def test_mistakes_are_refused_before_anything_is_written(model_file, photographs, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    out, patients = tmp_path / "out.csv", tmp_path / "patients.csv"
    for changes, options, words in [
        ({}, {"threshold": 90}, "from 0 to 1"),
        ({}, {"threshold": float("nan")}, "from 0 to 1"),
        ({}, {"device": "cuda"}, "no usable CUDA"),
        ({}, {"device": "tpu"}, "auto, cpu or cuda"),
        ({}, {"patients": out}, "name of their own"),
        ({}, {"patients": photographs / "a.jpg"}, "exists already"),
        ({}, {"name_pattern": "{patient}_*"}, "need --patients"),
        ({"classes": ("x", "y", "z"), "positive": ()}, {"patients": patients}, "no score of disease"),
    ]:
        with pytest.raises(ocufed.OcufedError, match=words):
            ocufed.predict(model_file(**changes), photographs, out, **options)
    assert not out.exists() and not patients.exists()
