"""Measuring how a site's photographs were taken.

Colour and brightness come from the middle half of the pixels' values, and sharpness from the picture's smooth
parts. So lesions, vessels and lashes move them little.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pandas as pd

from ocufed.data.border import inside_border
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.evaluation.traits import Trait, Traits, sheet_traits

_MEASURES: dict[Trait, list[str]] = {
    "colour": ["red to green", "blue to green"],
    "brightness": ["grey"],
    "sharpness": ["finest detail", "detail at half the size"],
}
_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])
_RESOLUTION = 0.02
_TILE = 4
_READERS = 4


def traits_of(data: SiteData, allowed: Collection[str]) -> Traits:
    """Return the traits of a site's labelled photographs. Of its sheet, only `allowed` columns are read."""
    labelled = data.is_labelled
    manifest = data.manifest[labelled]
    with ThreadPoolExecutor(_READERS) as pool:
        measures = list(pool.map(lambda path: measure(read_image(path)), data.rows["path"][labelled]))
    traits = measured_traits(pd.DataFrame(measures, manifest.index))
    # The crop's sides, in the original's pixels. A manifest that was written by hand may lack them.
    sides = manifest.reindex(columns=["crop_w", "crop_h"]).apply(pd.to_numeric, errors="coerce")
    if (sides > 0).all(axis=None):
        width, height = np.log(sides.to_numpy(float)).T
        traits["image size"] = pd.DataFrame({"width": width, "shape": height - width}, manifest.index)
    return traits | sheet_traits(manifest, allowed)


def measured_traits(measures: pd.DataFrame) -> Traits:
    """Return colour, brightness and sharpness, from a table with a row of `measure` for each photograph.

    Even the middle of the values moves a little with the disease. Where nothing else varies, that would rank
    the photographs perfectly, so seeded noise hides differences of a few per cent.
    """
    rng = np.random.default_rng(0)
    return {
        trait: measures.reindex(columns=names) + rng.normal(0, _RESOLUTION, (len(measures), len(names)))
        for trait, names in _MEASURES.items()
    }


def measure(image: np.ndarray) -> dict[str, float]:
    """Return the colour, brightness and sharpness of a uint8 RGB image inside its border, as logarithms."""
    inside = inside_border(image).view(np.uint8)
    # Adding 1 keeps an empty channel finite.
    red, green, blue = levels = np.array([_middle_mean(image, channel, inside) + 1 for channel in range(3)])
    brightness, grey = levels @ _GREY_WEIGHTS, cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    half = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    found = {
        "red to green": red / green,
        "blue to green": blue / green,
        "grey": brightness,
        "finest detail": _detail(grey, inside) / brightness,
        "detail at half the size": _detail(half, inside) / brightness,
    }
    return {name: float(np.log(value)) for name, value in found.items()}


def _detail(grey: np.ndarray, inside: np.ndarray) -> float:
    """Return the mean size of the Laplacian in a smooth tile: the one at the picture's lower quartile."""
    grid = max(grey.shape[1] // _TILE, 1), max(grey.shape[0] // _TILE, 1)
    tiles, share_inside = (
        cv2.resize(each, grid, interpolation=cv2.INTER_AREA)
        for each in (abs(cv2.Laplacian(grey, cv2.CV_32F)), 255 * inside)
    )
    # Half a grey level keeps a flat picture finite.
    return float(np.quantile(tiles[share_inside == share_inside.max()], 0.25)) + 0.5


def _middle_mean(image: np.ndarray, channel: int, inside: np.ndarray) -> float:
    """Return the mean of a uint8 channel between its quartiles, over the pixels where `inside` is not 0."""
    below = cv2.calcHist([image], [channel], inside, [256], [0, 256]).cumsum(dtype=float)
    shares = np.diff((below / max(below[-1], 1)).clip(0.25, 0.75), prepend=0.25)
    return 2 * float(shares @ np.arange(256))
