"""Fitting an ellipse to points of which many are wrong."""

import numpy as np

from site_data_prep.crops.crop import Box

# Working pixels by which a point may miss the rim.
_RIM_TOLERANCE = 1.25
# Fixed draws, so that a photograph always gets the same crop.
_DRAWS = np.random.default_rng(0).random((64, 4))


def fit_ellipse(points: np.ndarray, smallest: float, largest: float) -> tuple[Box, np.ndarray] | None:
    """Return the upright ellipse through most of the points (RANSAC), and which points lie on it.

    None means that no ellipse with radii between `smallest` and `largest` has enough points.

    It solves x^2 + y^2 = a x + b y + c + d y^2. With d = 0 that is a circle, which is preferred because
    half a rim determines it.
    """
    if len(points) < 10:
        return None
    x, y = points.T
    terms, target = np.stack([x, y, np.ones_like(x), y * y], axis=1), x * x + y * y

    def judge(solutions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each solution's box, and which points lie on its rim."""
        a, b, c = solutions[:, :3].T
        squeeze = np.clip(1 - solutions[:, 3] if solutions.shape[1] == 4 else np.ones_like(a), 0.3, 3.3)
        cx, cy = a / 2, b / (2 * squeeze)
        rx = np.sqrt(np.maximum(c + cx**2 + squeeze * cy**2, 1e-6))
        ry = rx / np.sqrt(squeeze)
        distance = np.hypot((x - cx[:, None]) / rx[:, None], (y - cy[:, None]) / ry[:, None])
        on_rim = np.abs(distance - 1) * np.minimum(rx, ry)[:, None] < _RIM_TOLERANCE
        on_rim &= ((np.minimum(rx, ry) > smallest) & (np.maximum(rx, ry) < largest))[:, None]
        return np.stack([cx - rx, cy - ry, 2 * rx, 2 * ry], axis=1), on_rim

    fits = []
    for unknowns in (3, 4):
        # One point from each stretch of the rim: neighbours say little about its shape.
        spread = _DRAWS[:, :1] + (np.arange(unknowns) + 0.7 * _DRAWS[:, ::-1][:, :unknowns]) / unknowns
        drawn = (spread % 1 * len(points)).astype(int)
        matrices = terms[drawn][:, :, :unknowns]
        solvable = np.abs(np.linalg.det(matrices)) > 1e-3
        if not solvable.any():
            continue
        _, on_rims = judge(np.linalg.solve(matrices[solvable], target[drawn][solvable, :, None])[..., 0])
        on_rim = on_rims[on_rims.sum(axis=1).argmax()]
        for _ in range(3):
            boxes, on_rims = judge(
                np.linalg.lstsq(terms[on_rim, :unknowns], target[on_rim], rcond=None)[0][None]
            )
            on_rim = on_rims[0]
        fits.append((on_rim.sum() * (1.1 if unknowns == 3 else 1), Box(*boxes[0].tolist()), on_rim))
        if on_rim.mean() > 0.92:
            break
    if not fits:
        return None
    _, box, on_rim = max(fits, key=lambda fit: fit[0])
    return (box, on_rim) if on_rim.sum() >= max(10, 0.2 * len(points)) else None
