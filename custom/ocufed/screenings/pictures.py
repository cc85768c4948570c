"""A screened photograph as a grader sees it. Nothing is stored: each is made when it is asked for."""

from pathlib import Path
from typing import NamedTuple

from ocufed.screenings.records import DrawnBox
from site_data_prep.crops.crop import Crop, pad_to_square, shrink
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.formats.decoding import decode
from site_data_prep.photograph import crop_photograph, encode_jpeg, read_photograph
from site_data_prep.site import Preprocessing

_CROP_SIDE, _WHOLE_SIDE = 900, 2400


class Placement(NamedTuple):
    """The original's width and height, and its crop if one was found or drawn."""

    size: tuple[int, int]
    crop: Crop | None


def whole_picture(path: Path) -> bytes:
    """Return the uncropped photograph as a JPEG. Raises UnusablePhotograph."""
    return encode_jpeg(shrink(decode(path, _WHOLE_SIDE).pixels, _WHOLE_SIDE))


def cropped_picture(path: Path, preprocessing: Preprocessing, box: DrawnBox | None) -> bytes:
    """Return what the model was shown, larger and in its own colours, or the whole if it has no crop."""
    photograph, large = (
        read_photograph(path, preprocessing),
        preprocessing.model_copy(update={"size": _CROP_SIDE}),
    )
    try:
        pixels = crop_photograph(path, photograph, large, box.crop() if box else None).region
    except UnusablePhotograph:
        pixels = shrink(photograph.pixels, _CROP_SIDE)
    # A retina must lie exactly under its map. A strip of eyes and brows needs the width more.
    return encode_jpeg(pad_to_square(pixels) if preprocessing.images == "fundus" else pixels)


def placement_of(path: Path, preprocessing: Preprocessing, box: DrawnBox | None) -> Placement:
    """Return where the crop lies. Raises UnusablePhotograph if the file cannot be read."""
    photograph = read_photograph(path, preprocessing)
    try:
        crop = crop_photograph(path, photograph, preprocessing, box.crop() if box else None).crop
    except UnusablePhotograph:
        crop = None
    return Placement((photograph.width, photograph.height), crop)
