"""Finding a face's eye corners, however it lies in the frame, and the region around both eyes."""

import math
from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from site_data_prep.crops import face_models
from site_data_prep.crops.crop import Box, Crop, shrink
from site_data_prep.crops.face_models import Detection
from site_data_prep.exclusions import Category, UnusablePhotograph

# Landmarks of the mesh. The corners run from the left of an upright picture to its right.
CORNERS = [33, 133, 362, 263]

_DETECTOR_SIDE = 256
_VIEW_SIDE = 384
_ROTATIONS = {1: cv2.ROTATE_90_CLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_COUNTERCLOCKWISE}
_MOST_DETECTIONS = 12
# The least score of a face that is seen upright and centred.
_CERTAIN = 0.65
# Landmarks of the mesh.
_BROWS = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300]
_UPPER_LIP = [37, 0, 267, 61, 291]
# The crop's reach from the midpoint of the outer corners, in units of the distance between them.
_SIDEWAYS, _UP, _DOWN = 0.75, 0.42, 0.28
_FEWEST_PIXELS = 60


def find_face(pixels: np.ndarray) -> np.ndarray:
    """Return the 478 x 2 landmarks of the face in an RGB photograph.

    Raises UnusablePhotograph unless the photograph shows exactly one face.
    """
    faces = _confirmed(pixels, _detections(pixels, range(4)), [])
    # A very small face is seen only in a tile. A bystander is the same way up as the patient.
    turns = [round(tilt(faces[0]) / -90) % 4] if faces else range(4)
    tiles = _tiles(pixels, share=0.58 if faces else 0.4)
    faces = _confirmed(pixels, [each for tile in tiles for each in _detections(pixels, turns, tile)], faces)
    if not faces:
        raise UnusablePhotograph(
            Category.NO_FACE,
            "No face was found. If it is a close-up of both eyes, draw a box round them in review.html.",
        )
    if len(faces) > 1:
        raise UnusablePhotograph(
            Category.SEVERAL_FACES,
            "It shows more than one face. Draw a box round the patient's eyes in review.html.",
        )
    return faces[0]


def _tiles(pixels: np.ndarray, share: float) -> list[Box]:
    """Return overlapping parts of the frame, in which a very small face is large enough to be seen."""
    height, width = pixels.shape[:2]
    side = share * max(height, width)
    spare = (max(width - side, 0), max(height - side, 0))
    starts = [np.linspace(0, room, math.ceil(room / (0.76 * side)) + 1) for room in spare]
    return [Box(x, y, side, side) for x, y in product(*starts)]


def _detections(pixels: np.ndarray, turns: Sequence[int], tile: Box | None = None) -> list[Detection]:
    """Return the faces detected with the picture turned clockwise by each number of quarters in `turns`."""
    height, width = pixels.shape[:2]
    x, y, w, h = (tile or Box(0, 0, width, height)).within(width, height)
    small = shrink(pixels[y : y + h, x : x + w], _DETECTOR_SIDE)
    found = []
    for quarters in turns:
        turned = cv2.rotate(small, _ROTATIONS[quarters]) if quarters else small
        for far in (True,) if tile else (True, False):
            for score, eyes in face_models.detect(turned, far):
                shares = eyes / turned.shape[1::-1]
                for _ in range(quarters):
                    shares = np.stack([shares[:, 1], 1 - shares[:, 0]], axis=1)
                found.append(Detection(score, shares * (w, h) + (x, y)))
    return found


def _confirmed(pixels: np.ndarray, detections: list[Detection], known: list[np.ndarray]) -> list[np.ndarray]:
    """Return each distinct face's landmarks. Most detections are a known face seen the wrong way up."""
    faces = list(known)
    for detection in sorted(detections, key=lambda each: -each.score)[:_MOST_DETECTIONS]:
        if any(_lies_on(detection.eyes.mean(axis=0), face) for face in faces):
            continue
        found = _look_closely(pixels, detection.eyes)
        if found is not None and not any(_lies_on(found[CORNERS].mean(axis=0), face) for face in faces):
            faces.append(found)
    return faces


def _lies_on(point: np.ndarray, landmarks: np.ndarray) -> bool:
    return bool(np.all((landmarks.min(axis=0) < point) & (point < landmarks.max(axis=0))))


def _look_closely(pixels: np.ndarray, eyes: np.ndarray) -> np.ndarray | None:
    """Return the landmarks of the face with these eyes, or None if a closer look finds no face there.

    The first mesh frames a second one, so the result hardly depends on how the face was found.
    """
    for _ in range(2):
        view, to_photograph = _upright_view(pixels, eyes)
        if (found := face_models.mesh(view)) is None:
            return None
        in_view = found
        landmarks = in_view @ to_photograph[:, :2].T + to_photograph[:, 2]
        eyes = landmarks[CORNERS].reshape(2, 2, 2).mean(axis=1)
    if _score(view) < max(_CERTAIN, _score(cv2.rotate(view, cv2.ROTATE_180))):
        return None
    # Averaging with the mirror image cancels the mesh's lean to one side.
    if (mirrored := face_models.mesh(cv2.flip(view, 1))) is not None:
        corners = (in_view[CORNERS] + (_VIEW_SIDE, 0) + mirrored[CORNERS[::-1]] * (-1, 1)) / 2
        landmarks[CORNERS] = corners @ to_photograph[:, :2].T + to_photograph[:, 2]
    in_frame = np.all((landmarks[CORNERS] >= 0) & (landmarks[CORNERS] <= pixels.shape[1::-1]))
    return landmarks if in_frame else None


def _score(view: np.ndarray) -> float:
    """Return the two detectors' mean score. A face that the mesh invented convinces at most one of them."""
    return (
        sum(max((each.score for each in face_models.detect(view, far)), default=0) for far in (True, False))
        / 2
    )


def tilt(landmarks: np.ndarray) -> float:
    """Return the angle of the line through the outer eye corners, in degrees clockwise."""
    x, y = landmarks[CORNERS[3]] - landmarks[CORNERS[0]]
    return float(np.degrees(np.arctan2(y, x)))


def _upright_view(pixels: np.ndarray, eyes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an upright square round the face, five eye distances wide, and its map to the photograph."""
    across = (eyes[1] - eyes[0]) * 5 / _VIEW_SIDE
    axes = np.array([[across[0], -across[1]], [across[1], across[0]]])
    to_photograph = np.column_stack([axes, eyes.mean(axis=0) - axes @ (0.5 * _VIEW_SIDE, 0.42 * _VIEW_SIDE)])
    # Sampling at twice the size and halving avoids aliasing. OpenCV counts from pixel centres.
    sampling = np.column_stack([axes / 2, to_photograph[:, 2] + axes @ (0.25, 0.25) - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(pixels, sampling, (2 * _VIEW_SIDE,) * 2, flags=flags, borderValue=(128, 128, 128))
    return shrink(view, _VIEW_SIDE), to_photograph


def find_periocular(pixels: np.ndarray) -> Crop:
    """Return the levelled crop of both eyes and brows in an RGB photograph.

    Raises UnusablePhotograph unless the photograph shows exactly one face.
    """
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
