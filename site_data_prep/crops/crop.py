"""A region of a photograph, and cutting it out as a square image."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np


class Box(NamedTuple):
    """Left, top, width and height. Pixel (0, 0) covers 0 to 1 on each axis."""

    x: float
    y: float
    w: float
    h: float

    def moved(self, scale_x: float, scale_y: float, dx: float = 0, dy: float = 0) -> "Box":
        """Return the box scaled, and then shifted by `dx` and `dy`."""
        return Box(self.x * scale_x + dx, self.y * scale_y + dy, self.w * scale_x, self.h * scale_y)

    def within(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return the box in whole pixels, cut to an image of this size. It is never empty."""
        x, y = min(max(round(self.x), 0), width - 1), min(max(round(self.y), 0), height - 1)
        right, bottom = min(round(self.x + self.w), width), min(round(self.y + self.h), height)
        return x, y, max(right - x, 1), max(bottom - y, 1)


@dataclass(frozen=True)
class Crop:
    """What to keep of a photograph."""

    box: Box
    # Degrees by which the box is turned clockwise about its centre.
    angle: float = 0.0
    # The box round the camera's elliptical aperture, which may pass the frame. All outside it is blanked.
    aperture: Box | None = None
    # The outer and inner corner of the eye on the crop's left, then the inner and outer of the other.
    eye_corners: tuple[tuple[float, float], ...] = ()
    # Why a person should look at this crop.
    doubts: tuple[str, ...] = ()
    # The ellipse that fills the box stands in for the aperture.
    oval: bool = False

    def moved(self, scale_x: float, scale_y: float, dx: float = 0, dy: float = 0) -> "Crop":
        """Return the same crop in a larger or smaller copy of the photograph."""
        return replace(
            self,
            box=self.box.moved(scale_x, scale_y, dx, dy),
            aperture=self.aperture and self.aperture.moved(scale_x, scale_y, dx, dy),
            eye_corners=tuple((x * scale_x + dx, y * scale_y + dy) for x, y in self.eye_corners),
        )

    def bounds(self) -> Box:
        """Return the upright box round the turned one."""
        x, y, w, h = self.box
        cos, sin = abs(np.cos(np.radians(self.angle))), abs(np.sin(np.radians(self.angle)))
        wide, high = w * cos + h * sin, w * sin + h * cos
        return Box(x + (w - wide) / 2, y + (h - high) / 2, wide, high)


def whole(pixels: np.ndarray) -> Crop:
    """Return the crop that keeps the whole picture."""
    return Crop(Box(0, 0, pixels.shape[1], pixels.shape[0]))


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the image at this width and height, without aliasing."""
    # INTER_AREA is several times slower at a fractional ratio, and below 2 it is not needed.
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        half = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        odd = pixels.shape[0] % 2 or pixels.shape[1] % 2
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR if odd else cv2.INTER_AREA)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


def shrink(pixels: np.ndarray, longest: int) -> np.ndarray:
    """Return the image, reduced if need be so that its longer side is at most `longest`."""
    height, width = pixels.shape[:2]
    scale = longest / max(height, width)
    if scale >= 1:
        return pixels
    return resize(pixels, max(round(width * scale), 1), max(round(height * scale), 1))


def ellipse_mask(shape: tuple[int, ...], box: Box, grow: float = 1.0) -> np.ndarray:
    """Return a mask that is 255 inside the ellipse that `box` bounds, enlarged `grow` times, else 0."""
    mask = np.zeros(shape[:2], np.uint8)
    centre = (box.x + box.w / 2 - 0.5, box.y + box.h / 2 - 0.5)
    turn = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    outline = centre + np.stack([box.w * np.cos(turn), box.h * np.sin(turn)], axis=1) * grow / 2
    cv2.fillConvexPoly(mask, np.round(outline * 16).astype(np.int32), (255,), shift=4)
    return mask


def cut(pixels: np.ndarray, crop: Crop, longest: int) -> np.ndarray:
    """Return the crop's pixels, levelled and black outside the aperture, with a longer side of `longest`."""
    if crop.oval:
        region = cut(pixels, replace(crop, aperture=None, oval=False), longest)
        return _blanked(region, whole(region).box)
    if crop.angle:
        pixels = _blanked(pixels, crop.aperture) if crop.aperture else pixels
        return _cut_turned(pixels, crop, longest)
    x, y, w, h = crop.box.within(pixels.shape[1], pixels.shape[0])
    width, height = max(round(w * longest / max(w, h)), 1), max(round(h * longest / max(w, h)), 1)
    region = resize(pixels[y : y + h, x : x + w], width, height)
    if crop.aperture is None:
        return region
    return _blanked(region, crop.aperture.moved(width / w, height / h, -x * width / w, -y * height / h))


def _blanked(pixels: np.ndarray, aperture: Box) -> np.ndarray:
    return cv2.bitwise_and(pixels, pixels, mask=ellipse_mask(pixels.shape, aperture))


def _cut_turned(pixels: np.ndarray, crop: Crop, longest: int) -> np.ndarray:
    x, y, w, h = crop.box
    size = (max(round(w), 1), max(round(h), 1))
    centre = (x + w / 2 - 0.5, y + h / 2 - 0.5)
    matrix: np.ndarray = cv2.getRotationMatrix2D(centre, crop.angle, 1.0)
    matrix[:, 2] += ((size[0] - 1) / 2 - centre[0], (size[1] - 1) / 2 - centre[1])
    level = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_LINEAR)
    return cut(level, whole(level), longest)


def pad_to_square(pixels: np.ndarray) -> np.ndarray:
    """Return the image centred on a black square."""
    height, width = pixels.shape[:2]
    side = max(height, width)
    top, left = (side - height) // 2, (side - width) // 2
    return cv2.copyMakeBorder(
        pixels, top, side - height - top, left, side - width - left, cv2.BORDER_CONSTANT
    )
