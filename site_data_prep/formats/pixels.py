"""Samples of any depth and colour mode as 8-bit RGB."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

SEVERAL_PICTURES = "The file holds several pictures, and the first was used"


@dataclass(frozen=True)
class Decoded:
    """An RGB photograph. `pixels` may be reduced; `width` and `height` are the upright original's."""

    pixels: np.ndarray
    width: int
    height: int
    # What the file itself gives reason to doubt, whatever its pixels show.
    doubts: tuple[str, ...] = ()


def to_rgb(image: Image.Image, at_least: int) -> np.ndarray:
    """Return 8-bit RGB, reduced where that leaves both sides `at_least` long. Transparency becomes black."""
    if image.mode.startswith(("I", "F")):
        return from_array(to_8_bits(np.asarray(image)), at_least).pixels
    if image.mode not in ("RGB", "L", "RGBA", "LA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    factor = min(image.size) // at_least
    if factor > 1:
        image = image.reduce(factor)
    if image.mode in ("RGBA", "LA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def to_8_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Return the samples scaled to 0 to 255. `bits` is how many of them are used, where the file says so."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype != np.uint16:
        samples = samples.clip(0).astype(np.float32)
    return cv2.convertScaleAbs(samples, alpha=255 / (2**bits - 1 if bits else _white_level(samples)))


def _white_level(samples: np.ndarray) -> int:
    """Return the top of the smallest usual range that holds the picture.

    Cameras write 10 or 12 bits into 16. A sensor's hot pixels and a caption's white letters may lie above
    that range, so thin lines and the brightest thousandth of the samples do not count.
    """
    without_lines = cv2.erode(samples, np.ones((3, 3), np.uint8))
    brightest = np.quantile(without_lines[::2, ::2], 0.999)
    return next((top for top in (1, 255, 1023, 4095) if brightest <= top), 65535)


def from_array(pixels: np.ndarray, at_least: int, doubts: tuple[str, ...] = ()) -> Decoded:
    """Return a photograph of these 8-bit pixels, which are grey or RGB."""
    rgb = to_rgb(Image.fromarray(pixels), at_least)
    return Decoded(rgb, pixels.shape[1], pixels.shape[0], doubts)
