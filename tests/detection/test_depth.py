"""A detector does not depend on how much of a 16-bit range a sensor uses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers.support import SIMULATED, assert_same_people, layouts
from visionops.io.drawing import as_rgb
from visionops.ops.dispatch.arrays import operand
from visionops.ops.pixels import Images
from visionops.training import samples


def stuck(pixels):
    pixels[::96, ::128], pixels[48::96, ::128] = 65535, 0
    return pixels


def with_flame(pixels):
    pixels[:40, :40] = 60000
    return pixels


SENSORS = {
    "8-bit": lambda pixels: pixels,
    "10-bit": lambda pixels: pixels * 4,
    "12-bit": lambda pixels: pixels * 16 + 3,
    "14-bit": lambda pixels: pixels * 64,
    "thermal": lambda pixels: 29315 + 4 * pixels,
    "stuck pixels": lambda pixels: stuck(29315 + 4 * pixels),
    "a flame": lambda pixels: with_flame(29315 + 4 * pixels),
}


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("sensor", SENSORS)
def test_the_people_are_found(fast_device, photo, sensor, colour):
    original = photo if colour else photo[..., 1]
    found = vo.detect_people(fast_device.put(SENSORS[sensor](original.astype(np.uint16))))
    assert_same_people(found, original)
    assert len(found) == len(vo.detect_people(original))


def seen(device, batch):
    """Return the pixels that a detector scans, on the scale of uint16."""
    source = operand(device.put(batch), "images")
    with Images(source, source.view) as images:
        return np.rint(source.backend.download(images.pixels).astype(np.float64) * 257)


def plainly_stretched(image):
    grid = np.sort(image[:: max(len(image) // 64, 1) | 1, :: max(image.shape[1] // 64, 1) | 1], None).astype(int)
    low, high = grid[len(grid) // 100], grid[-1 - len(grid) // 100]
    counted = grid[(grid >= 4 * low - 3 * high) & (grid <= 4 * high - 3 * low)] if low < high else grid
    if not (grid % 257).any() or not 0 < np.ptp(counted) < 32767:
        return image
    scaled = (image.astype(np.float32) - np.float32(counted[0])) * (np.float32(65535) / np.float32(np.ptp(counted)))
    return np.floor(scaled.clip(0, 65535) + np.float32(0.5))


def test_each_image_of_a_batch_has_its_own_range(device, rng):
    levels = rng.integers(0, 256, (33, 70, 1), np.uint16)
    levels[:2] = [[[0]], [[255]]]
    dim, wide = levels // 8 * 257, levels * 200 + 1
    batch = np.stack([levels * 4, 29315 + 3 * levels, dim, wide, np.full_like(levels, 9)])
    for given in (batch, next(layouts(batch))):
        assert_array_equal(seen(device, given), [levels * 257, levels * 257, dim, wide, batch[-1]])


@pytest.mark.boundscheck
@pytest.mark.parametrize("channels", [1, 3])
def test_both_devices_find_one_range(device, rng, channels):
    """With tails, and ends on either side of a byte's carry. The simulator is slow, so it gets small images."""
    cases, side = (3, 20) if SIMULATED and device.name == "cuda" else (40, 400)
    for _ in range(cases):
        shape = (2, *rng.integers(1, side, 2), channels)
        values = rng.uniform(0, 65535) + 2 ** rng.uniform(0, 13) * rng.standard_t(rng.choice([1, 3, 30]), shape)
        batch = values.clip(0, 65535).astype(np.uint16)
        assert_array_equal(seen(device, batch), list(map(plainly_stretched, batch)))


def test_drawings_and_training_see_what_the_detector_sees(photo, people):
    thermal = 29315 + 4 * photo[..., 1].astype(np.uint16)
    assert_allclose(as_rgb(thermal)[..., 0], photo[..., 1], atol=8)
    assert_allclose(samples.seen_by(people, vo.Example(thermal)) / 257, photo[..., 1], atol=8)
