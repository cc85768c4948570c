"""Finding the round field of view in a fundus photograph.

No one threshold serves: a dark retina can be dimmer than the halo round a bright one. The aperture's rim
is sharp in both, so we find the sharpest fall to the surround along rays from the middle, and fit an
ellipse to those points. The ellipse carries the rim across the parts that are too dark to see.
"""

from dataclasses import replace

import cv2
import numpy as np

from site_data_prep.crops.crop import Box, Crop, ellipse_mask, shrink, whole
from site_data_prep.crops.ellipse import fit_ellipse

NO_RIM = "No round field of view was found"

_WORKING_SIZE = 320
_RAYS = 180
# Grey levels by which a pixel may differ from the surround and still belong to it.
_NOISE = 3


def find_field_of_view(pixels: np.ndarray) -> Crop:
    """Return an RGB photograph's field of view. With no rim to find, the crop has the doubt `NO_RIM`."""
    return _search(pixels, canvases=2)[1]


def _search(pixels: np.ndarray, canvases: int) -> tuple[int, Crop]:
    """Return the number of rim points that support the best crop, and that crop.

    `canvases` is how many nested backgrounds the photograph may have been pasted on.
    """
    small = shrink(pixels, _WORKING_SIZE)
    scale_x, scale_y = pixels.shape[1] / small.shape[1], pixels.shape[0] / small.shape[0]
    best = (0, replace(whole(pixels), doubts=(NO_RIM,)))
    if min(small.shape[:2]) < 16:
        return best
    for surround in _surround_colours(small):
        red, green, blue = cv2.split(cv2.absdiff(small, np.array([*surround, 0.0])))
        contrast = cv2.medianBlur(cv2.max(cv2.max(red, green), blue), 3)
        outline = _largest_outline(contrast > _NOISE)
        if outline is None:
            continue
        x, y, w, h = cv2.boundingRect(outline)
        rectangular = cv2.contourArea(outline) > 0.96 * (w - 1) * (h - 1)
        if canvases and rectangular and 256 < w * h < 0.95 * contrast.size:
            # A photograph pasted on a canvas has a surround of its own.
            pasted = _without_ringing(contrast, Box(x, y, w, h))
            x, y, w, h = pasted.moved(scale_x, scale_y).within(pixels.shape[1], pixels.shape[0])
            support, crop = _search(pixels[y : y + h, x : x + w], canvases - 1)
            if support > best[0] or (best[0] == 0 and pixels[y : y + h : 4, x : x + w : 4].std() > _NOISE):
                best = (support, crop.moved(1, 1, x, y))
            if support:
                continue
        support, crop = _fit_aperture(contrast, outline)
        if support > best[0]:
            best = (support, crop.moved(scale_x, scale_y))
    return best


def _without_ringing(contrast: np.ndarray, box: Box) -> Box:
    """Return the box without the ripples that JPEG adds beyond a sharp edge.

    A strip of canvas left in the box would hide the photograph's own surround.
    """
    x, y, w, h = map(int, box)
    spans = []
    for axis, start in ((0, x), (1, y)):
        level = contrast[y : y + h, x : x + w].mean(axis=axis)
        reach = min(8, len(level) // 2)
        first, last = (int(np.argmax(end >= 0.6 * end.max())) for end in (level[:reach], level[::-1][:reach]))
        spans.append((start + first, len(level) - first - last))
    (x, w), (y, h) = spans
    return Box(x, y, w, h)


def _surround_colours(small: np.ndarray) -> list[np.ndarray]:
    """Return the distinct colours of the corners that are black, grey or white."""
    ends = (slice(0, 5), slice(-5, None))
    patches = np.stack([small[rows, columns].reshape(-1, 3) for rows in ends for columns in ends])
    corners = np.sort(patches, axis=1)[:, 12].astype(float)
    colours: list[np.ndarray] = []
    for colour in sorted(corners, key=sum):
        if np.ptp(colour) <= 30 and all(np.abs(colour - seen).max() > 2 * _NOISE for seen in colours):
            colours.append(colour)
    return colours


def _largest_outline(mask: np.ndarray) -> np.ndarray | None:
    # Opening detaches lettering and thin frames.
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    outlines, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return max(outlines, key=cv2.contourArea, default=None)


def _fit_aperture(contrast: np.ndarray, outline: np.ndarray) -> tuple[int, Crop]:
    """Return the number of rim points on the ellipse that fits the outline, and that ellipse's crop."""
    height, width = contrast.shape
    hull = np.zeros_like(contrast)
    cv2.fillConvexPoly(hull, cv2.convexHull(outline), (255,))
    contrast = cv2.bitwise_and(contrast, cv2.dilate(hull, np.ones((7, 7), np.uint8)))
    x, y, w, h = cv2.boundingRect(outline)
    points, levels = _rim_points(contrast, (x + w / 2, y + h / 2), np.hypot(w, h) / 2 + 6)
    fit = fit_ellipse(points, smallest=0.2 * max(w, h), largest=max(height, width))
    if fit is None:
        return 0, whole(contrast)
    aperture, on_rim = fit
    retina = contrast > max(_NOISE, 0.5 * np.percentile(levels[on_rim], 25))
    inside = ellipse_mask(contrast.shape, aperture, 1.02) > 0
    spilled = np.count_nonzero(retina & ~inside) / max(np.count_nonzero(inside), 1)
    if spilled > 0.05 and on_rim.sum() < 0.6 * _RAYS:
        # Blanking outside a doubtful ellipse could cost retina.
        return 1, Crop(Box(x, y, w, h), doubts=(NO_RIM,))
    return int(on_rim.sum()), Crop(
        _visible_part(aperture, contrast, retina & inside, inside), aperture=aperture
    )


def _rim_points(
    contrast: np.ndarray, centre: tuple[float, float], reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ray's point of sharpest fall to the surround, and the level just inside it."""
    turn = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False, dtype=np.float32)[:, None]
    radii = np.arange(int(reach) + 8, dtype=np.float32)
    xs, ys = centre[0] - 0.5 + radii * np.cos(turn), centre[1] - 0.5 + radii * np.sin(turn)
    # Replicating the border keeps the frame's own edge from looking like a rim.
    height, width = contrast.shape
    rays = cv2.remap(contrast, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    in_frame = (xs > -0.5) & (xs < width - 0.5) & (ys > -0.5) & (ys < height - 0.5)
    last = in_frame.sum(axis=1, keepdims=True) - 1
    rays = np.where(in_frame, rays, np.take_along_axis(rays, last, axis=1))
    # The brightest value from here outwards ignores vessels and shadows inside the field.
    envelope = np.maximum.accumulate(rays[:, ::-1], axis=1)[:, ::-1].astype(np.float32)
    logarithm = np.log(envelope + 6)
    fall = logarithm[:, :-4] - logarithm[:, 4:]
    start = fall.argmax(axis=1)
    sharp = fall.max(axis=1) > 0.35
    # The rim is the centre of gravity of the fall, which blur does not move.
    window = np.clip(start[:, None] + np.arange(-2, 5), 0, len(radii) - 1)
    values = np.take_along_axis(envelope, window, axis=1)
    steps = (values[:, :-1] - values[:, 1:]) ** 2
    radius = (steps * (window[:, :-1] + 0.5)).sum(axis=1) / np.maximum(steps.sum(axis=1), 1)
    points = np.stack([centre[0] + radius * np.cos(turn[:, 0]), centre[1] + radius * np.sin(turn[:, 0])], 1)
    return points[sharp], values[sharp, 0]


def _visible_part(aperture: Box, contrast: np.ndarray, retina: np.ndarray, inside: np.ndarray) -> Box:
    """Return the aperture's box, cut by the frame and by any straight band that the camera masked off."""
    spans = []
    for axis, start, length in ((0, aperture.x, aperture.w), (1, aperture.y, aperture.h)):
        lit, chord = retina.sum(axis=axis), inside.sum(axis=axis)
        level = (contrast * inside).sum(axis=axis) / np.maximum(chord, 1)
        low, high = max(start, 0), min(start + length, len(lit))
        seen = np.flatnonzero(lit > 2)
        if len(seen) > 4:
            # A shadow also ends the lit part early, but not along most of a chord, nor in one step.
            first, last = seen[0], seen[-1]
            wide = lit > 0.6 * chord
            if first > low + 2 and wide[first + 2] and level[first + 2] > 2 * level[first - 2] + _NOISE:
                low = first
            if last + 1 < high - 2 and wide[last - 2] and level[last - 2] > 2 * level[last + 2] + _NOISE:
                high = last + 1
        spans.append((float(low), float(high - low)))
    (x, w), (y, h) = spans
    return Box(x, y, w, h)
