"""Preparing one photograph into a site's folder, and the record of how that went."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from site_data_prep.colours import colour_doubts
from site_data_prep.crops.crop import Crop, cut, shrink
from site_data_prep.crops.field_of_view import find_field_of_view
from site_data_prep.digests import content_mark
from site_data_prep.duplicates import fingerprint
from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.files import write_atomically
from site_data_prep.photograph import crop_photograph, encode_jpeg, read_photograph
from site_data_prep.quality import Quality, measure
from site_data_prep.site import Preprocessing

IMAGES_FOLDER = "images"
PREVIEWS_FOLDER = "previews"
_PREVIEW_SIDE = {"fundus": 536, "face": 800}
_MEASURED_SIDE = 512


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """`image` and `preview` are relative to the site. A failure has a category, a reason and no image."""

    image: str = ""
    preview: str = ""
    width: int = 0
    height: int = 0
    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    angle: float = 0.0
    eye_corners: tuple[tuple[float, float], ...] = ()
    quality: Quality | None = None
    doubts: tuple[str, ...] = ()
    # Those among them that a drawn box answers.
    crop_doubts: tuple[str, ...] = ()
    category: Category | None = None
    reason: str = ""
    file_size: int = 0
    # For review.html: the box before it was turned, the aperture's box, and the source's content mark.
    turned_box: tuple[float, ...] = ()
    aperture: tuple[float, ...] = ()
    mark: str = ""


def prepare_into(
    site: Path, images: Path, source: str, preprocessing: Preprocessing, drawn: Crop | None
) -> tuple[ImageRecord, bytes]:
    """Write the prepared image and a preview of its source. Returns the record and the fingerprint."""
    fundus = preprocessing.images == "fundus"
    try:
        photograph = read_photograph(images / source, preprocessing)
    except UnusablePhotograph as error:
        return ImageRecord(category=error.category, reason=error.reason), b""
    small = shrink(photograph.pixels, _PREVIEW_SIDE[preprocessing.images])
    preview = _store(site, PREVIEWS_FOLDER, source, encode_jpeg(small, preview=True))
    width, height = photograph.width, photograph.height
    mark = content_mark(images / source)
    try:
        prepared = crop_photograph(images / source, photograph, preprocessing, drawn)
    except UnusablePhotograph as error:
        return ImageRecord(
            "", preview, width, height, category=error.category, reason=error.reason, mark=mark
        ), b""
    crop, region = prepared.crop, prepared.region
    if preprocessing.size < _MEASURED_SIDE:
        # The measures must not depend on --size: a small image would always seem blurred.
        in_copy = crop.moved(photograph.pixels.shape[1] / width, photograph.pixels.shape[0] / height)
        region = cut(photograph.pixels, in_copy, _MEASURED_SIDE)
    # A fundus is compared by its field of view, however it was cropped; a face by its whole frame.
    compared, measured = region if fundus else small, crop
    if fundus and (drawn or preprocessing.method != "field_of_view"):
        field = find_field_of_view(photograph.pixels)
        compared = cut(photograph.pixels, field, _MEASURED_SIDE)
        if drawn and crop.aperture and not crop.oval:
            # The black round a loose box is no darkness.
            region, measured = compared, field
    record = ImageRecord(
        _store(site, IMAGES_FOLDER, source, prepared.jpeg),
        preview,
        width,
        height,
        box=crop.bounds().within(width, height),
        angle=round(crop.angle, 1),
        eye_corners=tuple((round(x, 1), round(y, 1)) for x, y in crop.eye_corners),
        quality=measure(region, measured, fundus),
        doubts=photograph.doubts + crop.doubts + (colour_doubts(region) if fundus else ()),
        crop_doubts=crop.doubts,
        file_size=(images / source).stat().st_size,
        turned_box=tuple(map(round, crop.box)) if crop.angle else (),
        aperture=tuple(map(round, crop.aperture or ())),
        mark=mark,
    )
    return record, fingerprint(compared).tobytes()


def _store(site: Path, folder: str, source: str, jpeg: bytes) -> str:
    """The name reveals nothing, and changes with the pixels, so that no cache can show an old crop."""
    name = f"{folder}/{hashlib.sha256(os.fsencode(source) + jpeg).hexdigest()[:20]}.jpg"
    write_atomically(site / name, jpeg)
    return name
