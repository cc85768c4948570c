"""Preparing one photograph into a site's folder, and the record of how that went."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from site_data_prep.colours import colour_doubts
from site_data_prep.crops.crop import Box, Crop, cut, ellipse_mask, shrink, whole
from site_data_prep.crops.field_of_view import find_field_of_view
from site_data_prep.digests import content_mark
from site_data_prep.duplicates import fingerprint
from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.files import write_atomically
from site_data_prep.formats.pixels import Decoded
from site_data_prep.photograph import crop_photograph, encode_jpeg, read_photograph
from site_data_prep.quality import Quality, measure
from site_data_prep.site import Preprocessing

IMAGES_FOLDER = "images"
PREVIEWS_FOLDER = "previews"
_PREVIEW_SIDE = {"fundus": 536, "face": 800}
_MEASURED_SIDE = 512
# The shares of the field of view above which a drawn box holds all of it, and below which it holds none.
_WHOLE_FIELD, _NO_FIELD = 0.98, 0.02
_MISSED_FIELD = "The drawn box holds none of the field of view that was found"


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """How one photograph fared. Paths are relative to the site. A failure has a reason and no image."""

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
    # Under a drawn box: how the photograph would fare without it. That record has no image.
    automatic: "ImageRecord | None" = None

    @property
    def faults(self) -> tuple[str, ...]:
        """The reasons to call its quality poor."""
        return self.quality.faults if self.quality else ()


def prepare_into(
    site: Path, images: Path, source: str, preprocessing: Preprocessing, drawn: Crop | None
) -> tuple[ImageRecord, bytes]:
    """Write the prepared image and a preview of its source. Return the record and the fingerprint."""
    path = images / source
    try:
        photograph = read_photograph(path, preprocessing)
    except UnusablePhotograph as error:
        return ImageRecord(category=error.category, reason=error.reason), b""
    small = shrink(photograph.pixels, _PREVIEW_SIDE[preprocessing.images])
    record, jpeg, compared = _crop_and_measure(path, photograph, preprocessing, drawn)
    record = replace(
        record,
        image=_store(site, IMAGES_FOLDER, source, jpeg) if jpeg else "",
        preview=_store(site, PREVIEWS_FOLDER, source, encode_jpeg(small, preview=True)),
        width=photograph.width,
        height=photograph.height,
        file_size=path.stat().st_size,
        mark=content_mark(path),
        automatic=_crop_and_measure(path, photograph, preprocessing, None)[0] if drawn else None,
    )
    if compared is None:
        return record, b""
    # A fundus is compared by its field of view, however it was cropped; a face by its whole frame.
    return record, fingerprint(compared if preprocessing.images == "fundus" else small).tobytes()


def _crop_and_measure(
    path: Path, photograph: Decoded, preprocessing: Preprocessing, drawn: Crop | None
) -> tuple[ImageRecord, bytes, np.ndarray | None]:
    """Return a record of the crop, its JPEG, and the pixels of a fundus's field of view."""
    try:
        prepared = crop_photograph(path, photograph, preprocessing, drawn)
    except UnusablePhotograph as error:
        return ImageRecord(category=error.category, reason=error.reason), b"", None
    fundus, pixels = preprocessing.images == "fundus", photograph.pixels
    crop, region = prepared.crop, prepared.region
    in_copy = crop.moved(pixels.shape[1] / photograph.width, pixels.shape[0] / photograph.height)
    if preprocessing.size < _MEASURED_SIDE:
        # The measures must not depend on --size: a small image would always seem blurred.
        region = cut(pixels, in_copy, _MEASURED_SIDE)
    field_pixels, measured, crop_doubts = region, crop, crop.doubts
    if fundus and (drawn or preprocessing.method != "field_of_view"):
        field = find_field_of_view(pixels)
        field_pixels = cut(pixels, field, _MEASURED_SIDE)
        if drawn and crop.aperture and not crop.oval:
            held = _share_held(in_copy, field.aperture or field.box, whole(pixels).box)
            if held > _WHOLE_FIELD:
                # The black round a loose box is no darkness.
                region, measured = field_pixels, field
            elif held < _NO_FIELD:
                crop_doubts += (_MISSED_FIELD,)
    quality = measure(region, measured, fundus)
    if drawn and measured is crop:
        # How much of the field a person chose to keep may raise a doubt, but is no poor quality.
        faults = measure(region, replace(crop, aperture=None), fundus).faults
        crop_doubts += tuple(fault for fault in quality.faults if fault not in faults)
        quality = replace(quality, faults=faults)
    record = ImageRecord(
        box=crop.bounds().within(photograph.width, photograph.height),
        angle=round(crop.angle, 1),
        eye_corners=tuple((round(x, 1), round(y, 1)) for x, y in crop.eye_corners),
        quality=quality,
        doubts=photograph.doubts + crop_doubts + (colour_doubts(region) if fundus else ()),
        crop_doubts=crop_doubts,
        turned_box=tuple(map(round, crop.box)) if crop.angle else (),
        aperture=tuple(map(round, crop.aperture or ())),
    )
    return record, prepared.jpeg, field_pixels


def _share_held(crop: Crop, aperture: Box, frame: Box) -> float:
    """Return the share of the aperture's pixels inside the frame that the crop's box holds."""
    ys, xs = np.nonzero(ellipse_mask((int(frame.h), int(frame.w)), aperture))
    x, y, w, h = crop.box
    # As complex numbers about the box's centre, turned back by its angle.
    points = (xs + 0.5 - x - w / 2 + 1j * (ys + 0.5 - y - h / 2)) * np.exp(-1j * np.radians(crop.angle))
    return float(np.mean((abs(points.real) <= w / 2) & (abs(points.imag) <= h / 2)))


def _store(site: Path, folder: str, source: str, jpeg: bytes) -> str:
    """Write a picture and return its name, which reveals nothing and changes with the pixels."""
    name = f"{folder}/{hashlib.sha256(os.fsencode(source) + jpeg).hexdigest()[:20]}.jpg"
    write_atomically(site / name, jpeg)
    return name
