"""Blur, exposure and field coverage. The limits pick out what a person should look at; they grade nothing."""

from dataclasses import dataclass

import cv2
import numpy as np

from site_data_prep.crops.crop import Box, Crop, ellipse_mask, resize

_SIDE = 256
# The rim of a fundus would count as sharp detail, and its surround as darkness.
_INNER = ellipse_mask((_SIDE, _SIDE), Box(0, 0, _SIDE, _SIDE), 0.88)
_DISC = ellipse_mask((_SIDE, _SIDE), Box(0, 0, _SIDE, _SIDE))


@dataclass(frozen=True)
class Quality:
    # Fine contrast in the green channel, in per cent of its brightness.
    sharpness: float
    # Mean grey level, from 0 to 1.
    brightness: float
    # The share of the aperture that is in the frame and lit. None for faces.
    coverage: float | None
    faults: tuple[str, ...]


def measure(region: np.ndarray, crop: Crop, fundus: bool) -> Quality:
    """Measure the RGB pixels that `crop` cut out."""
    small = resize(region, _SIDE, _SIDE)
    red, green, blue = cv2.split(small)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    fine, coarse = (cv2.GaussianBlur(green.astype(np.float32), (0, 0), sigma) for sigma in (0.8, 2.0))
    sharpness = 100 * _mean(cv2.absdiff(fine, coarse)) / (_mean(green) + 10)
    brightness = _mean(grey) / 255
    washed_out = _mean((grey > (215 if fundus else 245)).view(np.uint8))
    faults = {
        "Blurred or hazy": sharpness < 0.5,
        "Too dark": brightness < 0.16,
        "Over-exposed": washed_out > (0.1 if fundus else 0.25),
    }
    coverage = None
    if fundus:
        strongest = cv2.max(cv2.max(red, green), blue)
        lit = _mean((strongest > max(12, 0.25 * _mean(strongest))).view(np.uint8))
        coverage = round(lit * _share_in_frame(crop), 3)
        # Many cameras cut off the top and the bottom of every photograph, so that alone is no fault.
        faults["Part of the field of view is missing"] = lit < 0.9 or coverage < 0.6
    found = tuple(fault for fault, present in faults.items() if present)
    return Quality(round(sharpness, 3), round(brightness, 3), coverage, found)


def _mean(values: np.ndarray) -> float:
    return cv2.mean(values, _INNER)[0]


def _share_in_frame(crop: Crop) -> float:
    if crop.aperture is None or crop.oval:
        return 1.0
    x, y, w, h = crop.aperture
    scale_x, scale_y = _SIDE / w, _SIDE / h
    left, top, wide, high = crop.box.moved(scale_x, scale_y, -x * scale_x, -y * scale_y).within(_SIDE, _SIDE)
    return np.count_nonzero(_DISC[top : top + high, left : left + wide]) / np.count_nonzero(_DISC)
