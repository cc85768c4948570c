"""A drawn periocular region. Disease is a retracted upper lid, which bares white above the iris."""

import cv2
import numpy as np

SIDE = 160


def draw_eyes(diseased: bool, rng: np.random.Generator) -> np.ndarray:
    """(SIDE, SIDE, 3) float32 RGB."""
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
