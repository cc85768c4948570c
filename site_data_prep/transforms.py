"""The crops and CLAHE as MONAI transforms. They call the functions that `prepare` calls.

Each takes a 3 x height x width array or tensor of RGB values from 0 to 255, and returns the same type.
"""

from abc import abstractmethod

import numpy as np
from monai.config import NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_numpy

from site_data_prep.crops.clahe import equalise_green
from site_data_prep.crops.crop import Crop, cut, pad_to_square
from site_data_prep.crops.field_of_view import find_field_of_view
from site_data_prep.crops.otsu import find_otsu_box
from site_data_prep.crops.periocular import find_periocular

__all__ = ["FieldOfViewCrop", "GreenClahe", "OtsuCrop", "PeriocularCrop"]


class _RgbTransform(Transform):
    backend = [TransformBackends.NUMPY]

    @abstractmethod
    def _apply(self, pixels: np.ndarray) -> np.ndarray: ...

    def __call__(self, image: NdarrayOrTensor) -> NdarrayOrTensor:
        array = convert_to_numpy(image)
        if array.ndim != 3 or len(array) != 3 or array.min() < 0 or array.max() > 255:
            raise ValueError(
                f"Expected 3 x height x width RGB values from 0 to 255, got shape {array.shape}."
            )
        if array.dtype.kind == "f" and 0 < array.max() <= 1:
            raise ValueError(
                "Expected values from 0 to 255. Put this transform before any intensity scaling."
            )
        pixels = np.ascontiguousarray(array.round().transpose(1, 2, 0), np.uint8)
        return convert_to_dst_type(self._apply(pixels).transpose(2, 0, 1).copy(), image)[0]


class _CropTransform(_RgbTransform):
    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def _find(self, pixels: np.ndarray) -> Crop: ...

    def _apply(self, pixels: np.ndarray) -> np.ndarray:
        return pad_to_square(cut(pixels, self._find(pixels), self.size))


class FieldOfViewCrop(_CropTransform):
    """The whole field of view of a fundus photograph, on a black square of side `size`."""

    _find = staticmethod(find_field_of_view)


class OtsuCrop(_CropTransform):
    """The box round the largest contour above Otsu's threshold, on a black square of side `size`."""

    _find = staticmethod(find_otsu_box)


class PeriocularCrop(_CropTransform):
    """Both eyes and brows, level, on a black square of side `size`. Raises PrepError for no face, or two."""

    _find = staticmethod(find_periocular)


class GreenClahe(_RgbTransform):
    """CLAHE on the green channel alone: clip limit 2, 8 x 8 tiles."""

    _apply = staticmethod(equalise_green)
