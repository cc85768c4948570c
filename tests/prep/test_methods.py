"""Otsu, CLAHE, the MONAI transforms and the quality measures."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from prep.commands import prepare
from prep.drawings import difference, fundus, save
from site_data_prep.photograph import prepare_photograph
from site_data_prep.site import Preprocessing, read_site


def test_otsu_cuts_off_a_dark_half_as_the_published_method_does(images):
    pixels = fundus()
    pixels[:, :170] //= 5
    save(images / "a.png", pixels)
    assert prepare(images, "--method", "otsu").box("a.png") == pytest.approx([170, 10, 110, 220], abs=1)
    assert prepare(images, "--forget-options").box("a.png") == pytest.approx([60, 10, 220, 220], abs=2)


def test_the_site_records_its_preprocessing_and_predict_gets_the_same_pixels(images):
    path = save(images / "a.png", fundus())
    site = prepare(images, "--method", "otsu", "--clahe", "--size", 900)
    recorded = json.loads((site.folder / "site.json").read_text())["preprocessing"]
    assert recorded == {"images": "fundus", "method": "otsu", "clahe": True, "size": 900}
    stored = Image.open(site.image("a.png"))
    assert np.array_equal(prepare_photograph(path, read_site(site.folder)[0].preprocessing), stored)
    plain = prepare_photograph(path, Preprocessing(**recorded | {"clahe": False}))
    assert difference(plain[..., 1], stored.getchannel("G")) > 3


def test_a_method_for_the_other_kind_of_photograph_is_refused(images):
    assert "periocular, none" in prepare(images, "--method", "otsu", kind="face", exit_code=2).output


def test_the_transforms_compose_in_monai_and_give_the_sites_image(images):
    import torch
    from monai.transforms import Compose, ScaleIntensityRange

    from site_data_prep.transforms import FieldOfViewCrop, GreenClahe, OtsuCrop

    path = save(images / "a.png", fundus())
    tensor = torch.from_numpy(fundus().transpose(2, 0, 1)).float()
    for method, crop in (("field_of_view", FieldOfViewCrop), ("otsu", OtsuCrop)):
        result = Compose([crop(256), GreenClahe(), ScaleIntensityRange(0, 255, 0, 1)])(tensor)
        stored = prepare_photograph(path, Preprocessing(images="fundus", method=method, clahe=True, size=256))
        assert difference(255 * result.numpy().transpose(1, 2, 0), stored) < 1.5

    red, green, blue = fundus().transpose(2, 0, 1)
    expected = [red, cv2.createCLAHE(2.0, (8, 8)).apply(green.copy()), blue]
    assert np.array_equal(GreenClahe()(np.stack([red, green, blue])), expected)
    with pytest.raises(ValueError, match="before any intensity scaling"):
        GreenClahe()(tensor / 255)
    with pytest.raises(ValueError, match="3 x height x width"):
        OtsuCrop(64)(fundus())


def test_poor_photographs_are_flagged_and_excluded_only_on_request(images):
    half = fundus(4)
    half[:, :150] //= 14
    # The retina is out of focus; the camera's aperture never is.
    blurred = cv2.GaussianBlur(fundus(1, surround=(180, 95, 45)), (0, 0), 6) * (fundus(1) > 0)
    poor = {
        "blurred.png": (blurred, "Blurred"),
        "dark.png": (fundus(2) // 5, "Too dark"),
        "bright.png": (cv2.convertScaleAbs(fundus(3), alpha=2.4), "Over-exposed"),
        "half.png": (half, "Part of the field of view is missing"),
    }
    save(images / "good.png", fundus())
    for name, (pixels, _) in poor.items():
        save(images / name, pixels)

    site = prepare(images)
    assert not site.excluded
    assert site.kept["good.png"]["review"] == ""
    for name, (_, fault) in poor.items():
        assert fault in site.kept[name]["review"]
    # The drawing's ground colour has the grey level 115, and the vessels are darker.
    assert float(site.kept["good.png"]["brightness"]) == pytest.approx(112 / 255, abs=0.02)
    assert float(site.kept["good.png"]["coverage"]) == pytest.approx(1, abs=0.01)
    assert float(site.kept["half.png"]["coverage"]) == pytest.approx(0.63, abs=0.03)

    site = prepare(images, "--exclude-poor-quality")
    assert list(site.kept) == ["good.png"]
    for name, (_, fault) in poor.items():
        assert fault in site.excluded[name]["reason"]


def test_the_measures_do_not_depend_on_the_size_asked_for(images):
    save(images / "a.png", fundus())
    small, large = (float(prepare(images, "--size", n).kept["a.png"]["sharpness"]) for n in (32, 900))
    assert small == pytest.approx(large, rel=0.05)
