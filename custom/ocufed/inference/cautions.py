"""Why a photograph's score should not be trusted. `benchmarks/cautions.py` measures these limits."""

from typing import TYPE_CHECKING

import numpy as np

from site_data_prep.colours import (
    NO_FUNDUS,
    colour_doubts,
    has_colours_of_a_retina,
    has_colours_of_skin,
    is_noise,
)
from site_data_prep.crops.crop import Crop, cut
from site_data_prep.crops.field_of_view import NO_RIM, find_field_of_view
from site_data_prep.formats.dicom import BURNED_IN_TEXT
from site_data_prep.formats.pixels import Decoded
from site_data_prep.quality import measure
from site_data_prep.site import Preprocessing

if TYPE_CHECKING:
    from ocufed.models.model_file import FeatureSpread

NO_FACE = "Does not look like a face"
FAR = "Far from the training data"
# In standard deviations of the training images' features, which themselves lie at about 1. At an unseen
# hospital, 99% of photographs lay within 2.2; faces, scans and noise lay beyond 2.6.
FARTHEST = 2.3
# As in `prepare`, so that both find the same faults.
_MEASURED_SIDE = 512


def picture_cautions(photograph: Decoded, crop: Crop, preprocessing: Preprocessing) -> list[str]:
    """Return the cautions that hold for any model. `crop` is in the pixels of the original."""
    pixels, fundus = photograph.pixels, preprocessing.images == "fundus"
    crop = crop.moved(pixels.shape[1] / photograph.width, pixels.shape[0] / photograph.height)
    # A detector vouches for its face. Any other picture is searched for a retina, however it is cropped.
    field = crop if preprocessing.method in ("field_of_view", "periocular") else find_field_of_view(pixels)
    measured = field if fundus else crop
    region = cut(pixels, measured, _MEASURED_SIDE)
    quality = measure(region, measured, fundus)
    # Burned-in text matters for what a site stores, and not for a score.
    doubts = (*quality.faults, *photograph.doubts, *measured.doubts)
    found = [doubt for doubt in doubts if doubt not in (NO_RIM, BURNED_IN_TEXT)]
    is_round = NO_RIM not in field.doubts
    if fundus:
        return list(dict.fromkeys([*([] if is_round else [NO_FUNDUS]), *colour_doubts(region), *found]))
    if preprocessing.method == "periocular":
        return found
    is_retina = is_round and has_colours_of_a_retina(cut(pixels, field, _MEASURED_SIDE))
    return [NO_FACE, *found] if is_retina or not has_colours_of_skin(region) or is_noise(region) else found


def distances(features: np.ndarray, training: "FeatureSpread") -> np.ndarray:
    """Return each image's root mean square of standardised features, from (images, width)."""
    mean, sd = np.array(training.mean), np.array(training.sd)
    # A feature that hardly varied in training must not decide alone.
    squares = np.square((features - mean) / np.maximum(sd, 1e-6)).clip(max=100)
    return np.sqrt(squares.mean(axis=1))
