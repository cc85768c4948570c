"""Contrast-limited adaptive histogram equalisation, with the settings of Santana (2023)."""

import cv2
import numpy as np


def equalise_green(pixels: np.ndarray) -> np.ndarray:
    """Return the RGB image with CLAHE (clip limit 2, 8 x 8 tiles) on its green channel only."""
    result = pixels.copy()
    result[..., 1] = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(pixels[..., 1].copy())
    return result
