"""Why a photograph's score should not be trusted. `benchmarks/cautions.py` measures these limits."""

import numpy as np

from ocufed.models.model_file import FeatureSpread
from site_data_prep.crops.crop import Box, Crop, cut, ellipse_mask, resize
from site_data_prep.crops.field_of_view import NO_RIM, find_field_of_view
from site_data_prep.formats.pixels import Decoded
from site_data_prep.quality import colour_doubts, measure
from site_data_prep.site import Preprocessing

NO_FUNDUS, NO_FACE = "Does not look like a colour fundus photograph", "Does not look like a face"
FAR = "Far from the training data"
# In standard deviations of the training images' features, which themselves lie at about 1. At an unseen
# hospital, 99% of photographs lay within 2.2; faces, scans and noise lay beyond 2.6.
FARTHEST = 2.3
# As in `prepare`, so that both find the same faults.
_MEASURED_SIDE = 512
_SIDE = 64
_INNER = ellipse_mask((_SIDE, _SIDE), Box(0, 0, _SIDE, _SIDE), 0.88) > 0
# Below this level a pixel's colour is rounding.
_LIT = 24


def picture_cautions(photograph: Decoded, crop: Crop, preprocessing: Preprocessing) -> list[str]:
    """From the pixels alone, so for any model. `crop` is in the pixels of the original."""
    pixels, fundus = photograph.pixels, preprocessing.images == "fundus"
    crop = crop.moved(pixels.shape[1] / photograph.width, pixels.shape[0] / photograph.height)
    # A detector vouches for its face. Any other picture is searched for a retina, however it is cropped.
    field = crop if preprocessing.method in ("field_of_view", "periocular") else find_field_of_view(pixels)
    measured = field if fundus else crop
    region = cut(pixels, measured, _MEASURED_SIDE)
    quality = measure(region, measured, fundus)
    found = [*quality.faults, *(doubt for doubt in measured.doubts if doubt != NO_RIM)]
    if fundus:
        found += colour_doubts(region)
        return found if _is_retina(region, field) and not _is_noise(region) else [NO_FUNDUS, *found]
    foreign = preprocessing.method != "periocular" and (
        _is_retina(cut(pixels, field, _MEASURED_SIDE), field) or not _is_skin(region) or _is_noise(region)
    )
    return [NO_FACE, *found] if foreign else found


def _lit(region: np.ndarray) -> np.ndarray:
    pixels = resize(region, _SIDE, _SIDE)[_INNER].astype(float)
    return pixels[pixels.max(axis=1) >= _LIT]


def _grey(pixels: np.ndarray) -> np.ndarray:
    return np.ptp(pixels, axis=1) < 0.1 * pixels.max(axis=1)


def _is_retina(region: np.ndarray, field: Crop) -> bool:
    """Round, red or orange, and next to nowhere grey."""
    pixels = _lit(region)
    red, _, blue = pixels.sum(axis=0)
    return NO_RIM not in field.doubts and blue <= 0.7 * red and _grey(pixels).sum() <= 0.05 * _INNER.sum()


def _is_skin(region: np.ndarray) -> bool:
    """Skin of any tone is reddish, not grey. Random colours are as often green."""
    pixels = _lit(region)
    red, green, _ = np.bincount(pixels[~_grey(pixels)].argmax(axis=1), minlength=3)
    return red >= max(0.2 * len(pixels), 2 * green)


def _is_noise(region: np.ndarray) -> bool:
    """In a photograph, points a hundredth of its width apart are far more alike than distant ones."""
    height, width = region.shape[:2]
    middle = region[height // 5 : height - height // 5, width // 5 : width - width // 5].astype(np.float32)
    step = max(min(height, width) // 100, 1)
    if middle.shape[1] <= step:
        return True
    near = np.square(middle[:, step:] - middle[:, :-step]).mean()
    return near > 1.6 * middle.var(axis=(0, 1)).mean() + 1


def distances(features: np.ndarray, training: FeatureSpread) -> np.ndarray:
    """Each image's root mean square of standardised features, from (images, width)."""
    mean, sd = np.array(training.mean), np.array(training.sd)
    # A feature that hardly varied in training must not decide alone.
    squares = np.square((features - mean) / np.maximum(sd, 1e-6)).clip(max=100)
    return np.sqrt(squares.mean(axis=1))
