"""Synthetic fundus photographs whose field of view is known exactly."""

import cv2
import numpy as np
from PIL import Image

# Left, top, right and bottom of the field of view in a drawing of the default size.
FIELD = (60, 10, 280, 230)


def fundus(seed=0, *, size=(320, 240), field=FIELD, surround=0):
    """RGB. Every seed has its own vessels, and the same optic disc."""
    random = np.random.default_rng(seed)
    left, top, right, bottom = field
    centre, radii = np.array([left + right, top + bottom]) / 2, np.array([right - left, bottom - top]) / 2
    pixels = np.full((size[1], size[0], 3), (180, 95, 45), np.uint8)
    disc = (centre + radii * (0.5, 0)).astype(int).tolist()
    cv2.circle(pixels, disc, int(radii.min() / 7), (240, 200, 130), -1)
    for vessel in random.uniform(-0.9, 0.9, (16, 1, 2)) + random.normal(0, 0.17, (16, 6, 2)).cumsum(axis=1):
        line = (centre + vessel * radii).astype(np.int32)
        cv2.polylines(pixels, [line], False, (135, 50, 30), max(2, int(radii.min() / 60)), cv2.LINE_AA)
    ys, xs = np.ogrid[: size[1], : size[0]]
    pixels[np.hypot((xs + 0.5 - centre[0]) / radii[0], (ys + 0.5 - centre[1]) / radii[1]) > 1] = surround
    return pixels


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"quality": 92} | options if path.suffix == ".jpg" else options)
    return path


def photographs(folder, names):
    """A different eye under each name."""
    for seed, name in enumerate(names):
        save(folder / name, fundus(seed))
    return folder


def through_jpeg(pixels, quality=85):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def difference(one, other):
    """In grey levels, on average."""
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()
