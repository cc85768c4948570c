import cv2
import numpy as np
import pytest
from PIL import Image

from prep.commands import prepare
from prep.drawings import FIELD, fundus, save, through_jpeg
from site_data_prep.crops.crop import cut
from site_data_prep.crops.field_of_view import NO_RIM, find_field_of_view


def edge_error(box, edges):
    """The worst edge's distance from where it should be, as a share of the diameter."""
    x, y, w, h = box
    return np.abs(np.subtract((x, y, x + w, y + h), edges)).max() / (edges[2] - edges[0])


def pasted(pixels, grey):
    """Off-centre on a canvas twice as wide, and the shift of a box's four edges."""
    height, width = pixels.shape[:2]
    left, top = 4 * width // 5, height // 7
    canvas = np.full((height + height // 5, 2 * width, 3), grey, np.uint8)
    canvas[top : top + height, left : left + width] = pixels
    return canvas, np.array([left, top, left, top])


def shaded(pixels):
    return (pixels * np.linspace(-0.15, 1, pixels.shape[1]).clip(0.02)[:, None]).astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "edges"),
    [
        pytest.param(fundus(), FIELD, id="plain"),
        pytest.param(fundus() // 9, FIELD, id="dark"),
        pytest.param(shaded(fundus()), FIELD, id="one side in shadow"),
        pytest.param(cv2.convertScaleAbs(fundus(), alpha=3, beta=20), FIELD, id="over-exposed"),
        pytest.param(fundus(field=(20, -20, 300, 260)), (20, 0, 300, 240), id="clipped"),
        pytest.param(fundus(field=(15, 30, 305, 220)), (15, 30, 305, 220), id="elliptical"),
        pytest.param(fundus(size=(240, 240), field=(0, 0, 240, 240)), (0, 0, 240, 240), id="already cropped"),
        pytest.param(fundus(surround=128), FIELD, id="grey surround"),
        pytest.param(fundus(surround=255), FIELD, id="white surround"),
    ],
)
def test_the_whole_field_is_found(pixels, edges):
    crop = find_field_of_view(through_jpeg(pixels))
    assert edge_error(crop.box, edges) < 0.02
    assert not crop.doubts


@pytest.mark.parametrize("seed", range(20))
def test_a_field_of_any_size_place_and_surround_is_found(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(250, 700, 2).tolist()
    diameter = int(random.uniform(0.5, 0.98) * min(width, height))
    x, y = random.integers(0, (width - diameter, height - diameter)).tolist()
    field = (x, y, x + diameter, y + diameter)
    pixels = fundus(seed, size=(width, height), field=field, surround=random.choice([0, 12, 128, 255]))
    assert edge_error(find_field_of_view(through_jpeg(pixels)).box, field) < 0.02


def test_bands_that_the_camera_masked_off_are_not_kept_as_margin():
    pixels = fundus()
    pixels[:35] = pixels[205:] = 0
    assert edge_error(find_field_of_view(through_jpeg(pixels)).box, (60, 35, 280, 205)) < 0.02


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_a_tight_photograph_on_a_jpeg_canvas_keeps_its_rim(grey):
    canvas, shift = pasted(fundus(size=(600, 600), field=(4, 4, 596, 596)), grey)
    crop = find_field_of_view(through_jpeg(canvas))
    assert edge_error(crop.box, shift + np.array([4, 4, 596, 596])) < 0.02
    assert not crop.doubts


def test_text_in_a_corner_is_blanked():
    clean = fundus(size=(600, 600), field=(0, 0, 600, 600))
    marked = cv2.putText(clean.copy(), "DOE J", (5, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    region = cut(marked, find_field_of_view(marked), 600)
    assert region[:50, :110].max() == 0
    assert np.count_nonzero(region[..., 0]) == pytest.approx(np.pi * 300**2, rel=0.01)


def test_a_photograph_without_a_rim_is_kept_whole_and_doubted():
    crop = find_field_of_view(fundus()[60:180, 110:230])
    assert (tuple(crop.box), crop.doubts) == ((0, 0, 120, 120), (NO_RIM,))


def test_the_manifest_has_the_box_before_padding_in_the_pixels_of_the_original(images):
    save(images / "clipped.jpg", fundus(size=(3200, 2100), field=(400, -150, 2800, 2250)))
    site = prepare(images, "--size", 240)
    assert edge_error(site.box("clipped.jpg"), (400, 0, 2800, 2100)) < 0.005
    prepared = np.asarray(Image.open(site.image("clipped.jpg")))
    assert prepared.shape == (240, 240, 3)
    lit = np.flatnonzero(prepared[:, 120, 0] > 60)
    assert (lit[0], lit[-1]) == pytest.approx((15, 224), abs=1)


@pytest.mark.parametrize("grey", [None, 0, 128, 255])
def test_drive_boxes_are_within_2_per_cent_of_the_makers_masks(real_data, images, grey):
    expected = {}
    for path in (real_data / "field_of_view/drive").iterdir():
        mask = Image.open(real_data / f"field_of_view/drive_masks/{path.stem}_mask.gif").convert("L")
        pixels = np.asarray(Image.open(path))
        pixels, shift = (pixels, np.zeros(4)) if grey is None else pasted(pixels, grey)
        expected[save(images / f"{path.stem}.jpg", pixels).name] = shift + mask.getbbox()
    site = prepare(images)
    assert len(expected) == 8
    assert max(edge_error(site.box(name), edges) for name, edges in expected.items()) < 0.02


def test_hard_photographs_lose_no_retina_and_keep_no_margin(real_data, tmp_path):
    folder = real_data / "field_of_view/hard"
    site = prepare(folder, out=tmp_path / "site")
    assert len(site.kept) == 36
    for source, row in site.kept.items():
        # Judged by a plain threshold above the darkest corner, and not by the rim that the product fits.
        photograph = Image.open(folder / source)
        width = photograph.width
        photograph.thumbnail((500, 500), Image.Resampling.BOX, reducing_gap=1)
        level = cv2.medianBlur(np.asarray(photograph.convert("RGB")), 3).max(axis=2).astype(int)
        level -= level[[0, 0, -1, -1], [0, -1, 0, -1]].min()
        x, y, w, h = (round(value * photograph.width / width) for value in site.box(source))
        assert (level[y : y + h, x : x + w] > 30).sum() > 0.995 * (level > 30).sum(), source
        assert edge_error(cv2.boundingRect(np.uint8(level[y : y + h, x : x + w] > 4)), (0, 0, w, h)) < 0.02
        assert NO_RIM not in row["review"], source
