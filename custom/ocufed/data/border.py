"""The black border of a prepared image: the surround of a fundus, or the padding of a face."""

import cv2
import numpy as np

# JPEG's ripple and CLAHE lift the border a little above 0.
_BLACK = 12


def inside_border(image: np.ndarray) -> np.ndarray:
    """Return whether each pixel of a uint8 RGB image, (H, W, 3), belongs to the picture.

    The border is the black that reaches the image's edge, so a pupil is no part of it. An image that is
    black throughout has none.
    """
    black = cv2.inRange(image, np.zeros(3), np.full(3, _BLACK, float))
    framed = cv2.copyMakeBorder(black, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(255,))
    cv2.floodFill(framed, None, (0, 0), (1,))
    inside = framed[1:-1, 1:-1] != 1
    return inside if inside.any() else ~inside
