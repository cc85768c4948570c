"""From one file to one prepared image. `prepare` and `predict` both come this way."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from site_data_prep.crops.clahe import equalise_green
from site_data_prep.crops.crop import Box, Crop, cut, ellipse_mask, pad_to_square, whole
from site_data_prep.crops.field_of_view import find_field_of_view
from site_data_prep.crops.otsu import find_otsu_box
from site_data_prep.crops.periocular import find_periocular
from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.decoding import decode
from site_data_prep.formats.pixels import Decoded
from site_data_prep.formats.recognition import is_photograph
from site_data_prep.listing import is_hidden, list_files
from site_data_prep.site import Preprocessing

_FINDERS = {
    "field_of_view": find_field_of_view,
    "otsu": find_otsu_box,
    "periocular": find_periocular,
    "none": whole,
}
# The shortest side at which a crop is looked for. A face may fill little of its frame.
_SEARCH_SIDE = {"fundus": 512, "face": 1300}
# The grey level under which a surround holds no lettering.
_DARK = 32


@dataclass(frozen=True)
class Prepared:
    # In the pixels of the upright original.
    crop: Crop
    # The crop's pixels, before CLAHE and padding.
    region: np.ndarray
    # The file that a site stores.
    jpeg: bytes


def list_photographs(folder: Path) -> list[Path]:
    """The photographs under the folder, in a fixed order."""
    return [path for path in list_files(folder) if not is_hidden(path, folder) and is_photograph(path)]


def prepare_photograph(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    """Return exactly the pixels that a site would hold for this file: size x size x 3, RGB, uint8.

    Raises PrepError, with the reason, where the file cannot be read or cropped.
    """
    jpeg = crop_photograph(path, read_photograph(path, preprocessing), preprocessing).jpeg
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)


def read_photograph(path: Path, preprocessing: Preprocessing) -> Decoded:
    return decode(path, _SEARCH_SIDE[preprocessing.images])


def crop_photograph(
    path: Path, photograph: Decoded, preprocessing: Preprocessing, drawn: Crop | None = None
) -> Prepared:
    """Crop what `read_photograph` gave, or cut out the box that was `drawn` at review."""
    size, pixels = preprocessing.size, photograph.pixels
    scale = photograph.width / pixels.shape[1], photograph.height / pixels.shape[0]
    if drawn is None:
        if (
            np.ptp(pixels[::4, ::4].reshape(-1, 3).T.copy(), axis=1).max() < 3
            and preprocessing.method != "none"
        ):
            raise UnusablePhotograph(Category.BLANK, "The picture is blank: it is all one colour.")
        crop = _FINDERS[preprocessing.method](pixels).moved(*scale)
    else:
        crop = _checked(drawn, photograph)
        if preprocessing.method == "field_of_view":
            # A name that is burned in beside the retina must stay blanked.
            crop = replace(crop, aperture=find_field_of_view(pixels).moved(*scale).aperture)
    needed = min(photograph.width, photograph.height) * min(size / max(crop.box.w, crop.box.h), 1)
    if min(pixels.shape[:2]) < math.floor(needed):
        # The reduced copy has too few pixels inside the crop.
        pixels = decode(path, math.ceil(needed)).pixels
    in_copy = crop.moved(pixels.shape[1] / photograph.width, pixels.shape[0] / photograph.height)
    if drawn and _is_dark_outside(pixels, in_copy.aperture):
        # There is nothing to hide, and features are cached by a crop's exact pixels.
        in_copy = replace(in_copy, aperture=None)
    region = cut(pixels, in_copy, size)
    square = pad_to_square(region)
    return Prepared(crop, region, encode_jpeg(equalise_green(square) if preprocessing.clahe else square))


def _is_dark_outside(pixels: np.ndarray, aperture: Box | None) -> bool:
    if aperture is None:
        return False
    # JPEG ripples for a few pixels beyond the rim.
    outside = ellipse_mask(pixels.shape, aperture, 1 + 8 / min(aperture.w, aperture.h)) == 0
    return pixels[outside].max(initial=0) < _DARK


def _checked(drawn: Crop, photograph: Decoded) -> Crop:
    """Return the drawn crop, if at least half of it lies on the photograph along each axis."""
    x, y, w, h = drawn.bounds()
    left, top, wide, high = Box(x, y, w, h).within(photograph.width, photograph.height)
    if wide < w / 2 or high < h / 2 or left > x + w or top > y + h:
        raise UnusablePhotograph(
            Category.BY_REVIEWER,
            f"The box drawn at review lies outside this {photograph.width} x {photograph.height} "
            "photograph. Draw it again.",
        )
    return drawn


def encode_jpeg(pixels: np.ndarray, preview: bool = False) -> bytes:
    """Return a JPEG without metadata. A crop's colour is not subsampled, since lesions are small."""
    colour = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420 if preview else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    options = [cv2.IMWRITE_JPEG_QUALITY, 75 if preview else 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, colour]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()
