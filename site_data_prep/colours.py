"""Whether a picture is a colour fundus photograph, or a face. `prepare` and `predict` both ask here."""

import cv2
import numpy as np

from site_data_prep.crops.crop import Box, ellipse_mask, resize

NO_FUNDUS = "Does not look like a colour fundus photograph"
ODD_COLOURS = "Green, blue or purple, unlike a retina: check the colours"

_SIDE = 64
_INNER = ellipse_mask((_SIDE, _SIDE), Box(0, 0, _SIDE, _SIDE), 0.88) > 0
# Below this level a pixel's colour is rounding.
_LIT = 24


def colour_doubts(region: np.ndarray) -> tuple[str, ...]:
    """Return the doubts about the RGB pixels of a crop that should show a retina in colour.

    Infrared, red-free and angiogram pictures are grey. Colours that were decoded wrongly are green or blue.
    """
    sample = cv2.resize(region, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)
    red, green, blue = sample[_INNER].mean(axis=0)
    doubts = []
    if not has_colours_of_a_retina(region) or is_noise(region):
        doubts.append(NO_FUNDUS)
    if max(green, blue) > 1.25 * red + 8 or blue > max(1.25 * green + 8, 0.7 * red):
        doubts.append(ODD_COLOURS)
    return tuple(doubts)


def has_colours_of_a_retina(region: np.ndarray) -> bool:
    """Return whether the picture is red or orange, and next to nowhere grey."""
    pixels = _lit(region)
    red, green, blue = pixels.sum(axis=0)
    return green <= 1.25 * red and blue <= 0.7 * red and _grey(pixels).sum() <= 0.05 * _INNER.sum()


def has_colours_of_skin(region: np.ndarray) -> bool:
    """Return whether the picture is reddish, as skin of any tone is. Random colours are as often green."""
    pixels = _lit(region)
    red, green, _ = np.bincount(pixels[~_grey(pixels)].argmax(axis=1), minlength=3)
    return red >= max(0.2 * len(pixels), 2 * green)


def is_noise(region: np.ndarray) -> bool:
    """Return whether points a hundredth of the picture's width apart differ as much as distant ones."""
    height, width = region.shape[:2]
    middle = region[height // 5 : height - height // 5, width // 5 : width - width // 5].astype(np.float32)
    step = max(min(height, width) // 100, 1)
    if middle.shape[1] <= step:
        return True
    near = np.square(middle[:, step:] - middle[:, :-step]).mean()
    return near > 1.6 * middle.var(axis=(0, 1)).mean() + 1


def _lit(region: np.ndarray) -> np.ndarray:
    pixels = resize(region, _SIDE, _SIDE)[_INNER].astype(float)
    return pixels[pixels.max(axis=1) >= _LIT]


def _grey(pixels: np.ndarray) -> np.ndarray:
    return np.ptp(pixels, axis=1) < 0.1 * pixels.max(axis=1)
