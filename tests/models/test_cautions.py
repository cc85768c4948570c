import cv2
import numpy as np
import pytest

import ocufed
from ocufed.inference.cautions import FAR, NO_FACE, distances
from ocufed.inference.scoring import examine
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import FeatureSpread
from ocufed.training.features import FeatureExtractor
from site_data_prep.colours import NO_FUNDUS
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
    own = FeatureExtractor(ensemble.encoders, info.model.size).of([examine(path, FUNDUS)[0]], np.asarray)[
        0, 0
    ]
    for away, expected in [(2.2, ""), (2.4, FAR)]:
        training = FeatureSpread(mean=(own + away).tolist(), sd=[1] * len(own))
        assert ocufed.predict(model_file(training_features=training), path)["caution"].tolist() == [expected]
