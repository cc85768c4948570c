"""The demo's synthetic hospitals: how many patients each has, how ill they are, and its camera."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ocufed.demo.drawing import Camera, draw_eyes, draw_fundus


@dataclass(frozen=True)
class Hospital:
    patients: int
    cases: int
    """How many of the patients have the disease."""
    draw: Callable[[bool, np.random.Generator], np.ndarray]
    """Draws the scene for one photograph of a patient with or without the disease."""
    camera: Camera
    photographs: int = 1
    """For each patient."""


# North is a small clinic that sees early disease: too few patients, with too few lesions, to learn well.
# South is a referral hospital that sees advanced disease too. Coast only tests.
FUNDUS_HOSPITALS = {
    "north": Hospital(50, 23, partial(draw_fundus, lesions=(2, 4)), Camera((0.93, 1.02, 1.15), 0.9, 4)),
    "south": Hospital(160, 72, partial(draw_fundus, lesions=(2, 9)), Camera((1.0, 1.0, 0.95), 0.6, 2)),
    "coast": Hospital(90, 36, partial(draw_fundus, lesions=(2, 6)), Camera((0.95, 0.95, 1.1), 0.8, 3)),
}
FACE_HOSPITALS = {
    "north": Hospital(130, 45, draw_eyes, Camera((1.0, 1.0, 0.9), 0.6, 2), photographs=2),
    "south": Hospital(90, 45, draw_eyes, Camera((0.85, 1.1, 1.5), 0.9, 4), photographs=2),
    "coast": Hospital(60, 27, draw_eyes, Camera((0.95, 0.9, 1.2), 0.8, 3), photographs=2),
}
