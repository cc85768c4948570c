"""The synthetic hospitals. Their cameras, sizes and prevalences differ."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Hospital:
    patients: int
    prevalence: float
    tint: tuple[float, float, float]
    blur: float
    noise: float

    def photograph(self, scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Exposure and white balance vary far more than a lesion moves the mean colour."""
        gain = np.array(self.tint) * rng.uniform(0.8, 1.15) * rng.uniform(0.93, 1.07, 3)
        image = cv2.GaussianBlur(scene, (0, 0), self.blur) * gain.astype(np.float32)
        image += self.noise * rng.standard_normal(image.shape, np.float32)
        return image.clip(0, 255).astype(np.uint8)


HOSPITALS = {
    "north": Hospital(patients=130, prevalence=0.35, tint=(1.0, 1.0, 0.9), blur=0.6, noise=2),
    "south": Hospital(patients=90, prevalence=0.5, tint=(0.85, 1.1, 1.5), blur=0.9, noise=4),
    "coast": Hospital(patients=60, prevalence=0.45, tint=(0.95, 0.9, 1.2), blur=0.8, noise=3),
}
