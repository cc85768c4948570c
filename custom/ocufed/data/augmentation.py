"""Random changes to a training image, a uint8 RGB array (H, W, 3)."""

import math

import cv2
import numpy as np
import torch
from monai.transforms import Compose, RandomizableTransform
from PIL import Image
from torchvision import transforms as vision

from ocufed.recipe import Augmentation, FinetuneAugmentation

_RAND_AUGMENT = vision.RandAugment(interpolation=vision.InterpolationMode.BILINEAR)


def augmentation(settings: Augmentation) -> Compose:
    """Return a random map from an image to one of the same shape, seeded by `set_random_state`."""
    transforms: list[RandomizableTransform] = [RandGeometry(settings)]
    if isinstance(settings, FinetuneAugmentation):
        transforms = [
            RandGeometry(settings, settings.zoom),
            RandCamera(settings),
            RandResolution(settings.low_resolution),
        ]
    if settings.colour_jitter:
        transforms.append(RandColour(settings.colour_jitter))
    if settings.rand_augment:
        transforms.append(RandAugment())
    return Compose(transforms)


class RandGeometry(RandomizableTransform):
    """Random resized crop, zoom, rotation and flips as one warp, which is fast, and blurs only once."""

    LARGEST_ASPECT = 4 / 3

    def __init__(self, settings: Augmentation, zoom: float = 0) -> None:
        super().__init__()
        self.settings, self.zoom = settings, zoom

    def __call__(self, data: np.ndarray) -> np.ndarray:
        height, width = data.shape[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(data, self.draw(height, width), (width, height), flags=flags)

    def draw(self, height: int, width: int) -> np.ndarray:
        """(2, 3): for each pixel (x, y, 1) of the result, the place in the image that it comes from."""
        settings = self.settings
        sides = np.array([width, height])
        area = self.R.uniform(settings.crop, 1)
        # The aspect ratios at which a crop of this area still fits into the image.
        stretch = math.log(min(self.LARGEST_ASPECT, 1 / area))
        aspect = math.exp(self.R.uniform(-stretch, stretch))
        share = np.sqrt([area * aspect, area / aspect])
        middle = (sides - 1) / 2
        crop_middle = middle + self.R.uniform(-0.5, 0.5, 2) * (1 - share) * sides
        angle = math.radians(self.R.uniform(-settings.rotation, settings.rotation))
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        flips = np.where(self.R.rand(2) < [settings.horizontal_flip, settings.vertical_flip], -1, 1)
        linear = turn * (share * flips)
        if self.zoom:
            linear /= 1 + self.zoom * self.R.uniform(-1, 1)
        return np.column_stack([linear, crop_middle - linear @ middle])


class RandColour(RandomizableTransform):
    """Brightness, contrast and saturation times 1 +- strength, and hue turned by up to strength / 4 turns."""

    LUMA = np.array([0.299, 0.587, 0.114])
    # The cross product with the grey axis, about which a change of hue turns colours.
    ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def __call__(self, data: np.ndarray) -> np.ndarray:
        of_pixel, of_mean = self.draw()
        return cv2.transform(data, np.column_stack([of_pixel, of_mean @ cv2.mean(data)[:3]]))

    def draw(self) -> np.ndarray:
        """(2, 3, 3): a new colour is the first times the pixel, plus the second times the image's mean."""
        brightness, contrast, saturation = 1 + self.strength * self.R.uniform(-1, 1, 3)
        angle = self.strength * self.R.uniform(-1, 1) * math.pi / 2
        cross = self.ABOUT_GREY
        hue = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
        colour = hue @ (saturation * np.eye(3) + (1 - saturation) * self.LUMA)
        return brightness * np.stack([contrast * colour, (1 - contrast) * np.tile(self.LUMA, (3, 1))])


class RandCamera(RandomizableTransform):
    """Gamma, and then saturation, each channel's gain and brightness, each times 1 +- its amount."""

    def __init__(self, settings: FinetuneAugmentation) -> None:
        super().__init__()
        self.settings = settings

    def __call__(self, data: np.ndarray) -> np.ndarray:
        gamma, colours = self.draw()
        curve = np.rint(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8)
        return cv2.transform(cv2.LUT(data, curve), colours)

    def draw(self) -> tuple[float, np.ndarray]:
        """Return the gamma, and the matrix (3, 3) by which each pixel is then multiplied."""
        settings = self.settings
        amounts = [settings.gamma, settings.brightness, settings.saturation, *[settings.colour_balance] * 3]
        gamma, brightness, saturation, *gains = 1 + np.array(amounts) * self.R.uniform(-1, 1, len(amounts))
        saturated = saturation * np.eye(3) + (1 - saturation) * RandColour.LUMA
        return gamma, brightness * np.diag(gains) @ saturated


class RandResolution(RandomizableTransform):
    """Shrinks a share of the images to between half and all of their side, and enlarges them again."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def __call__(self, data: np.ndarray) -> np.ndarray:
        height, width = data.shape[:2]
        scale = self.draw()
        return data if scale == 1 else self.through(data, round(width * scale), round(height * scale))

    def draw(self) -> float:
        """Return the share of its side that an image keeps."""
        return self.R.uniform(0.5, 1) if self.R.rand() < self.share else 1

    @staticmethod
    def through(image: np.ndarray, width: int, height: int) -> np.ndarray:
        """Return the image at its own size, after it has had this one."""
        return cv2.resize(
            cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), image.shape[1::-1]
        )


class RandAugment(RandomizableTransform):
    """torchvision's (Cubuk et al. 2020): two operations at magnitude 9 of 30, drawn from our seed."""

    def __call__(self, data: np.ndarray) -> np.ndarray:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.R.randint(2**31)))
            return np.array(_RAND_AUGMENT(Image.fromarray(data)))
