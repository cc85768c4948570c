"""The level region that holds both eyes and brows, as in FedTED."""

import numpy as np

from site_data_prep.crops.crop import Box, Crop
from site_data_prep.crops.face_search import CORNERS, find_face, tilt

# Landmarks of the mesh.
_BROWS = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300]
_UPPER_LIP = [37, 0, 267, 61, 291]
# The crop's reach from the midpoint of the outer corners, in units of the distance between them.
_SIDEWAYS, _UP, _DOWN = 0.75, 0.42, 0.28
_FEWEST_PIXELS = 60


def find_periocular(pixels: np.ndarray) -> Crop:
    """Raises UnusablePhotograph unless the RGB photograph shows exactly one face."""
    landmarks = find_face(pixels)
    corners = landmarks[CORNERS]
    middle, span = corners[[0, 3]].mean(axis=0), float(np.linalg.norm(corners[3] - corners[0]))
    across = (corners[3] - corners[0]) / span
    down = np.array([-across[1], across[0]])
    depths = (landmarks - middle) @ down / span
    # Raised brows and a tilted head move the limits; otherwise every crop has the same proportions.
    top = min(-_UP, depths[_BROWS].min() - 0.08)
    bottom = min(_DOWN, depths[_UPPER_LIP].min() - 0.15)
    centre = middle + down * span * (top + bottom) / 2
    w, h = 2 * _SIDEWAYS * span, max(bottom - top, 0.3) * span

    in_frame = np.all((landmarks >= 0) & (landmarks <= pixels.shape[1::-1]), axis=1)
    eye_widths = np.linalg.norm(corners[[0, 2]] - corners[[1, 3]], axis=1)
    doubts = {
        "Only part of the face is in the picture: check the crop": not in_frame[_BROWS + _UPPER_LIP].all(),
        "The head is turned to one side": eye_widths.min() < 0.7 * eye_widths.max(),
        "The face is very small": span < _FEWEST_PIXELS,
    }
    return Crop(
        Box(float(centre[0] - w / 2), float(centre[1] - h / 2), w, float(h)),
        angle=tilt(landmarks),
        eye_corners=tuple((float(x), float(y)) for x, y in corners),
        doubts=tuple(doubt for doubt, present in doubts.items() if present),
    )
