"""The augmentations that stand for another camera, on pictures whose changes can be read off."""

import cv2
import numpy as np
import pytest

from ocufed.data.augmentation import augmentation
from ocufed.data.batch_augmentation import augment_batch, works_on_batches
from ocufed.data.transforms import to_tensor
from ocufed.recipe import FinetuneAugmentation
from tuned_studies import STILL

GREY, RED = np.full((8, 8, 3), 128, np.uint8), np.full((8, 8, 3), (160, 100, 100), np.uint8)
DISC = cv2.circle(np.zeros((128, 128, 3), np.uint8), (64, 64), 40, (255, 255, 255), -1)


def drawn(image, **amounts):
    transform = augmentation(FinetuneAugmentation(**STILL | amounts)).set_random_state(seed=0)
    return np.stack([transform(image) for _ in range(200)]).astype(float)


@pytest.mark.parametrize(
    ("name", "image", "measure"),
    [
        ("brightness", GREY, lambda each: each[:, 0, 0, 0] / 128),
        ("gamma", GREY, lambda each: np.log(each[:, 0, 0, 0] / 255) / np.log(128 / 255)),
        ("colour_balance", GREY, lambda each: each[:, 0, 0, 2] / 128),
        ("saturation", RED, lambda each: (each[:, 0, 0, 0] - each[:, 0, 0, 1]) / 60),
        ("zoom", DISC, lambda each: np.sqrt(each.mean(axis=(1, 2, 3)) / DISC.mean())),
    ],
)
def test_an_amount_is_the_most_either_way(name, image, measure):
    factors = measure(drawn(image, **{name: 0.3}))
    assert (factors.min(), factors.max()) == pytest.approx((0.7, 1.3), abs=0.025)


def test_three_images_in_ten_lose_resolution_and_the_others_stay_as_they_are():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    found = drawn(noise, low_resolution=0.3)
    changed = (found != noise).any(axis=(1, 2, 3))
    assert 0.22 < changed.mean() < 0.38 and found[changed].std(axis=(1, 2, 3)).max() < 0.8 * noise.std()


def test_a_batch_on_a_device_changes_as_each_image_does():
    seeds = np.random.default_rng(0).integers(256, size=(12, 12, 16, 3), dtype=np.uint8)
    images = np.stack([cv2.resize(each, (64, 48)) for each in seeds])
    settings = FinetuneAugmentation(low_resolution=0.7)
    each, batch = (augmentation(settings).set_random_state(seed=3) for _ in range(2))
    expected = to_tensor(np.stack([each(image) for image in images]))
    differences = 255 * (augment_batch(batch, to_tensor(images)) - expected).abs()
    assert works_on_batches(batch) and differences.mean() < 0.6 and differences.max() < 12
