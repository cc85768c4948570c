"""The crop of Santana (2023): Otsu's threshold, and the box round the largest outer contour."""

import cv2
import numpy as np

from site_data_prep.crops.crop import Box, Crop, whole


def find_otsu_box(pixels: np.ndarray) -> Crop:
    """Return the box round the largest bright area. As published, it cuts into a dark or uneven retina."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    _, mask = cv2.threshold(grey, 0, 255, cv2.THRESH_BINARY + cv2.THRESH_OTSU)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return whole(pixels)
    return Crop(Box(*cv2.boundingRect(max(contours, key=cv2.contourArea))))
