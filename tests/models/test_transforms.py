import random

import numpy as np
import pytest
import torch

from ocufed.data.augmentation import augmentation
from ocufed.data.batch_augmentation import augment_batch, works_on_batches
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.recipe import Augmentation

NOTHING = {"horizontal_flip": 0, "vertical_flip": 0, "rotation": 0}
IMAGE = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)


def draws(image, count, **settings):
    transform = augmentation(Augmentation(**NOTHING | settings)).set_random_state(seed=1)
    return [transform(image) for _ in range(count)]


def test_shrinking_averages_areas():
    expected = IMAGE[:, :40].reshape(10, 4, 10, 4, 3).mean(axis=(1, 3))
    assert np.abs(to_model_size(IMAGE[:, :40], 10) - expected).max() <= 0.5


def test_a_tensor_keeps_rows_columns_and_colours():
    tensor = to_tensor(IMAGE[None])
    assert tensor.shape == (1, 3, 40, 56)
    assert tensor.is_contiguous(memory_format=torch.channels_last)
    assert tensor[0, 2, 5, 50].item() == pytest.approx(IMAGE[5, 50, 2] / 255)


def test_no_augmentation_and_flips_move_pixels_exactly():
    assert np.array_equal(draws(IMAGE, 1)[0], IMAGE)
    assert np.array_equal(draws(IMAGE, 1, horizontal_flip=1)[0], IMAGE[:, ::-1])
    assert np.array_equal(draws(IMAGE, 1, vertical_flip=1)[0], IMAGE[::-1])


def test_flips_happen_as_often_as_asked():
    flipped = [not np.array_equal(image, IMAGE) for image in draws(IMAGE, 500, vertical_flip=0.3)]
    assert np.mean(flipped) == pytest.approx(0.3, abs=0.06)


def test_rotation_is_about_the_middle_and_fills_its_range():
    image = np.zeros((101, 101, 3), np.uint8)
    image[49:52, 89:92] = 255
    rows, columns = np.mgrid[-50:51, -50:51]
    spots = [
        complex(np.average(columns, weights=turned[..., 0]), np.average(rows, weights=turned[..., 0]))
        for turned in draws(image, 150, rotation=40)
    ]
    assert np.abs(spots) == pytest.approx(40, abs=0.2)
    angles = np.angle(spots, deg=True)
    assert -40.3 < angles.min() < -35 and 35 < angles.max() < 40.3


def test_crops_stay_inside_and_keep_the_share_asked_for():
    rows, columns = np.mgrid[:200, :200]
    ramps = np.dstack([columns, rows, np.full_like(rows, 255)]).astype(np.uint8)
    crops = np.array(draws(ramps, 150, crop=0.3))[:, 1:-1, 1:-1]
    assert crops[..., 2].min() == 255
    widths, heights = (np.ptp(crops[..., axis], axis=(1, 2)) / 197 for axis in (0, 1))
    areas = widths * heights
    assert 0.29 < areas.min() < 0.35 and 0.95 < areas.max() < 1.01
    assert 0.74 < (widths / heights).min() < 0.8 and 1.25 < (widths / heights).max() < 1.35


def test_colour_jitter_keeps_grey_grey_and_scales_it_within_its_strength():
    greys = np.array(draws(np.full((4, 4, 3), 100, np.uint8), 200, colour_jitter=0.4))[:, 0, 0].astype(int)
    assert np.ptp(greys, axis=1).max() <= 1
    assert 60 <= greys.min() < 65 and 135 < greys.max() <= 140


def test_rand_augment_varies_the_image():
    assert len({image.tobytes() for image in draws(IMAGE, 40, rand_augment=True)}) > 30


def test_the_seed_alone_decides_and_no_global_generator_moves():
    original = IMAGE.copy()
    transform = augmentation(Augmentation(crop=0.4, colour_jitter=1, rand_augment=True))
    before = torch.get_rng_state(), random.getstate()
    results = [transform.set_random_state(seed=seed)(IMAGE) for seed in [*range(60), *range(60)]]
    assert all(image.shape == IMAGE.shape and image.dtype == np.uint8 for image in results)
    assert np.array_equal(results[:60], results[60:])
    assert len({image.tobytes() for image in results}) == 60
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    assert np.array_equal(IMAGE, original)


@pytest.mark.parametrize("settings", [{}, {"rotation": 180, "crop": 0.3, "colour_jitter": 0.5}])
def test_a_batch_on_a_device_is_augmented_as_opencv_does_each_image(settings):
    images = np.stack([to_model_size(IMAGE[i : i + 8, :8], 64)[:48] for i in range(12)])
    each, batch = (augmentation(Augmentation(**settings)).set_random_state(seed=3) for _ in range(2))
    expected = to_tensor(np.stack([each(image) for image in images]))
    # OpenCV rounds places to a 32nd of a pixel, and colours to bytes.
    differences = 255 * (augment_batch(batch, to_tensor(images)) - expected).abs()
    assert differences.mean() < 0.6 and differences.max() < 12
    assert works_on_batches(batch) and not works_on_batches(augmentation(Augmentation(rand_augment=True)))
