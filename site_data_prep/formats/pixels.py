"""Samples of any depth and colour mode as 8-bit RGB."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

SEVERAL_PICTURES = "The file holds several pictures, and the first was used"


@dataclass(frozen=True)
class Decoded:
    """`pixels` may be a reduced copy; `width` and `height` are those of the upright original."""

    pixels: np.ndarray
    width: int
    height: int
    patient: str = ""
    laterality: str = ""
    doubts: tuple[str, ...] = ()


def to_rgb(image: Image.Image, at_least: int) -> np.ndarray:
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
    """Only DICOM states how many of 16 bits are used; elsewhere the brightest sample tells."""
    if samples.dtype == np.uint8:
        return samples
    brightest = samples.max()
    white = 2**bits - 1 if bits else next((top for top in (1, 255, 1023, 4095) if brightest <= top), 65535)
    if samples.dtype != np.uint16:
        samples = samples.clip(0).astype(np.float32)
    return cv2.convertScaleAbs(samples, alpha=255 / white)


def from_array(
    pixels: np.ndarray, at_least: int, patient: str = "", laterality: str = "", doubts: tuple[str, ...] = ()
) -> Decoded:
    rgb = to_rgb(Image.fromarray(pixels), at_least)
    return Decoded(rgb, pixels.shape[1], pixels.shape[0], patient, laterality, doubts)
