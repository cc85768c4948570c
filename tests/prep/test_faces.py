import cv2
import numpy as np
import pytest
from matplotlib import cbook
from PIL import ExifTags, Image

from prep.commands import prepare, rows
from prep.drawings import difference, fundus, save
from site_data_prep.crops.periocular import find_periocular
from site_data_prep.exclusions import UnusablePhotograph

CORNERS = ("imgleft_outer", "imgleft_inner", "imgright_inner", "imgright_outer")


def corners(row):
    return np.array([[float(row[f"{corner}_{axis}"]) for axis in "xy"] for corner in CORNERS])


def corner_error(found, right):
    return np.linalg.norm(found - right, axis=1).max() / np.linalg.norm(right[0] - right[3])


@pytest.fixture(scope="module")
def portrait():
    """The US Navy's public-domain portrait of Grace Hopper, 512 x 600, which comes with Matplotlib."""
    return np.asarray(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


@pytest.fixture(scope="module")
def site(portrait, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces") / "photographs"
    save(folder / "upright.png", portrait)
    for quarters, tag in ((1, 6), (2, 3), (3, 8)):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        save(folder / f"turned{quarters}.png", np.rot90(portrait, quarters))
        save(folder / f"exif{tag}.jpg", np.rot90(portrait, quarters), exif=exif)
    save(folder / "tilted.png", np.asarray(Image.fromarray(portrait).rotate(20, Image.Resampling.BICUBIC)))
    save(folder / "small.jpg", cv2.copyMakeBorder(portrait, 200, 1400, 2200, 500, cv2.BORDER_CONSTANT))
    save(folder / "eyes.png", portrait[150:225, 175:350])
    save(folder / "two.png", np.hstack([portrait, portrait[:, ::-1]]))
    save(folder / "fundus.png", fundus())
    return prepare(folder, "--size", 128, kind="face")


def test_the_crop_holds_the_eyes_and_brows_and_not_the_mouth(site):
    # In this portrait the brows reach up to row 170, the eyes lie on row 192, and the lips start on row 270.
    x, y, w, h = site.box("upright.png")
    assert 130 < y < 165
    assert 205 < y + h < 260
    assert x < 200 and x + w > 330
    assert corners(site.kept["upright.png"])[:, 1] == pytest.approx(192, abs=8)


@pytest.mark.parametrize(
    "source",
    [
        "turned1.png",
        "turned2.png",
        "turned3.png",
        "exif3.jpg",
        "exif6.jpg",
        "exif8.jpg",
        "tilted.png",
        "small.jpg",
    ],
)
def test_the_same_level_crop_comes_from_a_turned_or_small_face(site, source):
    upright = np.asarray(Image.open(site.image("upright.png")))
    # The upside-down crop shows that the limit can tell.
    assert difference(Image.open(site.image(source)), upright) < 5 < difference(upright[::-1], upright) / 2


def test_boxes_and_corners_are_in_the_upright_photograph(site):
    upright = corners(site.kept["upright.png"])
    assert site.box("exif6.jpg") == pytest.approx(site.box("upright.png"), abs=3)
    assert corner_error(corners(site.kept["turned2.png"]), (512, 600) - upright) < 0.02
    assert corner_error(corners(site.kept["small.jpg"]), upright + np.array([2200, 200])) < 0.02


def test_what_cannot_be_cropped_is_listed_for_review(site):
    assert "more than one face" in site.excluded["two.png"]["reason"]
    assert "No face" in site.excluded["fundus.png"]["reason"]
    assert "review.html" in site.excluded["eyes.png"]["reason"]
    page = (site.folder / "review.html").read_text()
    assert max(map(page.index, ["two.png", "eyes.png"])) < page.index("upright.png")


def test_a_drawn_box_brings_a_close_up_into_the_site(images, portrait):
    save(images / "eyes.png", np.rot90(portrait[150:225, 175:350]))
    assert "No photograph could be kept" in prepare(images, kind="face", exit_code=1).output
    (images.parent / "site/corrections.csv").write_text(
        "source,action,crop_x,crop_y,crop_w,crop_h,turn\neyes.png,crop,0,0,75,175,90\n"
    )
    prepared = np.asarray(Image.open(prepare(images, "--size", 175, kind="face").image("eyes.png")))
    assert difference(prepared[50:125], portrait[150:225, 175:350]) < 4


def test_the_monai_transform_gives_the_sites_crop(site, portrait):
    from site_data_prep.transforms import PeriocularCrop

    result = PeriocularCrop(128)(portrait.transpose(2, 0, 1).copy())
    assert difference(result.transpose(1, 2, 0), Image.open(site.image("upright.png"))) < 2


def test_all_london_faces_are_cropped_within_5_per_cent_of_the_makers_marks(real_data, tmp_path):
    folder = real_data / "faces"
    site = prepare(folder / "images", "--labels", folder / "labels.csv", kind="face", out=tmp_path / "site")
    kept = site.kept
    assert len(kept) == 162
    assert len({row["patient"] for row in kept.values()}) == 81
    assert not rows(site.folder / "duplicates.csv")
    marks = rows(folder / "eye_landmarks.csv")
    assert len(marks) == 81
    assert max(corner_error(corners(kept[row["image"]]), corners(row)) for row in marks) < 0.05


def test_no_face_is_invented_on_a_real_fundus(real_data):
    for path in sorted((real_data / "field_of_view/hard").iterdir())[::6]:
        with pytest.raises(UnusablePhotograph, match="No face"):
            find_periocular(np.asarray(Image.open(path).convert("RGB")))
