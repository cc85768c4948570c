"""A drawn retina. Disease is a few small spots, and nothing else."""

import cv2
import numpy as np

HEIGHT, WIDTH, RADIUS = 176, 232, 80


def draw_fundus(diseased: bool, rng: np.random.Generator) -> np.ndarray:
    """(HEIGHT, WIDTH, 3) float32 RGB, on a black surround."""
    centre = np.array([WIDTH / 2 + rng.uniform(-14, 14), HEIGHT / 2 + rng.uniform(-4, 4)])
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    distance = np.hypot(x - centre[0], y - centre[1]) / RADIUS
    mottle = cv2.resize(rng.normal(1, 0.05, (5, 6)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    scene = (((1 - 0.3 * distance**2) * mottle)[..., None] * [185, 90, 45]).astype(np.float32)

    disc = centre + np.array([rng.choice([-1, 1]) * 0.5 * RADIUS, rng.uniform(-8, 8)])
    for heading in rng.uniform(0, 2 * np.pi, 7):
        headings = heading + np.cumsum(rng.normal(0, 0.2, 14))
        path = disc + np.cumsum(8 * np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
        cv2.polylines(scene, [np.vstack([disc, path]).astype(np.int32)], False, (135, 50, 30), 1)
    _spot(scene, disc, 10, (230, 170, 105))

    for _ in range(rng.integers(2, 7) if diseased else 0):
        angle, reach = rng.uniform(0, 2 * np.pi), 0.8 * RADIUS * np.sqrt(rng.uniform())
        place = centre + reach * np.array([np.cos(angle), np.sin(angle)])
        exudate = rng.uniform() < 0.6
        _spot(scene, place, int(rng.integers(2, 4)), (235, 205, 90) if exudate else (85, 20, 15))
    scene[distance > 1] = 0
    return scene


def _spot(scene: np.ndarray, place: np.ndarray, radius: int, colour: tuple[int, int, int]) -> None:
    cv2.circle(scene, (round(place[0]), round(place[1])), radius, colour, -1)
