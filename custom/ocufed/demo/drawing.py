"""Synthetic photographs: a camera, a fundus, and a pair of eyes."""

from dataclasses import dataclass

import cv2
import numpy as np

HEIGHT, WIDTH, RADIUS = 176, 232, 80
SIDE = 160
_EXUDATE, _HAEMORRHAGE = (235, 205, 90), (85, 20, 15)
_REFLECTION, _DUST = (215, 180, 170), (90, 70, 60)


@dataclass(frozen=True)
class Camera:
    """How a synthetic camera tints, blurs and adds noise."""

    tint: tuple[float, float, float]
    blur: float
    noise: float

    def photograph(self, scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the scene as this camera takes it, in 8-bit RGB.

        Exposure and white balance vary far more than a lesion changes the mean colour, so colour is no
        shortcut.
        """
        gain = np.array(self.tint) * rng.uniform(0.8, 1.15) * rng.uniform(0.93, 1.07, 3)
        image = cv2.GaussianBlur(scene, (0, 0), self.blur) * gain.astype(np.float32)
        image += self.noise * rng.standard_normal(image.shape, np.float32)
        return image.clip(0, 255).astype(np.uint8)


def draw_fundus(diseased: bool, rng: np.random.Generator, lesions: tuple[int, int] = (3, 8)) -> np.ndarray:
    """Return a fundus on a black surround, as float32 RGB of shape (HEIGHT, WIDTH, 3).

    `lesions` is the fewest and the most that a diseased eye has. Any eye may have reflections and dust of the
    same size, and a model needs many examples to tell those from lesions.
    """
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

    colours = [_REFLECTION] * rng.integers(9) + [_DUST] * rng.integers(9)
    count = rng.integers(*lesions, endpoint=True) if diseased else 0
    colours += [_EXUDATE if rng.uniform() < 0.9 else _HAEMORRHAGE for _ in range(count)]
    for colour in colours:
        angle, reach = rng.uniform(0, 2 * np.pi), 0.8 * RADIUS * np.sqrt(rng.uniform())
        place = centre + reach * np.array([np.cos(angle), np.sin(angle)])
        _spot(scene, place, int(rng.integers(4, 6)), colour)
    scene[distance > 1] = 0
    return scene


def _spot(scene: np.ndarray, place: np.ndarray, radius: int, colour: tuple[int, int, int]) -> None:
    cv2.circle(scene, (round(place[0]), round(place[1])), radius, colour, -1)


def draw_eyes(diseased: bool, rng: np.random.Generator) -> np.ndarray:
    """Return a pair of eyes, wider open if diseased, as float32 RGB of shape (SIDE, SIDE, 3)."""
    skin = np.array([215, 170, 140]) * rng.uniform(0.55, 1.0)
    scene = np.full((SIDE, SIDE, 3), skin, np.float32)
    opening = round(rng.uniform(13, 17) if diseased else rng.uniform(7, 11))
    level, apart, width = round(rng.uniform(82, 98)), round(rng.uniform(35, 41)), round(rng.uniform(22, 27))
    iris, hair = rng.uniform(30, 120, 3).tolist(), (skin * rng.uniform(0.15, 0.5)).tolist()
    for middle in (SIDE // 2 - apart, SIDE // 2 + apart):
        eye = np.full_like(scene, 232)
        cv2.circle(eye, (middle, level), 10, iris, -1)
        cv2.circle(eye, (middle, level), 4, (10, 10, 10), -1)
        lids = np.zeros((SIDE, SIDE), np.uint8)
        cv2.ellipse(lids, (middle, level), (width, opening), 0, 180, 360, (1,), -1)
        cv2.ellipse(lids, (middle, level), (width, round(0.8 * opening)), 0, 0, 180, (1,), -1)
        scene[lids > 0] = eye[lids > 0]
        cv2.ellipse(scene, (middle, level), (width, opening), 0, 180, 360, hair, 2)
        cv2.ellipse(scene, (middle, level - round(rng.uniform(24, 30))), (width + 4, 9), 0, 200, 340, hair, 5)
    return scene
