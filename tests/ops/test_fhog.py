import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import dlib_peer, variants
from tests.helpers.support import PHOTO, assert_filled, layouts
from visionops.cpu.runtime.threads import limited_to
from visionops.scalar import felzenszwalb

TOLERANCE = 1e-5


def fhog(device, images, *args, **options):
    return device.get(vo.fhog(device.put(images), *args, **options))


def close(found, expected):
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=TOLERANCE, rtol=0)


def test_figures_from_dlib(device):
    y, x = np.indices((24, 24))
    (found,) = fhog(device, ((7 * x * x + 13 * y + 5 * x * y) % 256).astype(np.uint8))[0]
    assert_allclose([*found[[1, 27, 30]], found.sum()], [0.010177, 0.369117, 0.355646, 7.104592], atol=2e-6)


def test_the_direction_of_every_whole_gradient_near_a_boundary():
    dx, dy = (np.indices((511, 511)) - 255).reshape(2, -1)
    expected = variants.nearest_direction(dx, dy)
    near = np.flatnonzero(
        (expected != variants.nearest_direction(dx + 1, dy)) | (expected != variants.nearest_direction(dx - 1, dy))
    )
    assert_array_equal(list(map(felzenszwalb.direction, np.float32(dx[near]), np.float32(dy[near]))), expected[near])


@pytest.mark.boundscheck
@pytest.mark.parametrize(("shape", "cell"), [((13, 21, 3), 3), ((5, 140, 1), 1), ((20, 28, 3), 8)])
def test_matches_reference(device, rng, shape, cell):
    image = rng.integers(0, 3, shape, np.uint8) * 100  # with so few levels, channels often tie
    call = lambda given, out: vo.fhog(given, cell, channel_axis=-1, out=out)  # noqa: E731
    assert_filled(device, call, image, variants.fhog(image, cell).astype(np.float32), 1, close)


@pytest.mark.boundscheck
@given(st.sampled_from([*range(1, 12), 16, 43, 70, 131]), st.data(), st.sampled_from([1, 3]), st.sampled_from([3, 256]))
def test_any_size(fast_device, cell, data, channels, levels):
    least = 3 * cell - cell // 2
    shape = data.draw(st.integers(least, least + 230)), data.draw(st.integers(least, least + 700)), channels
    image = np.random.default_rng(shape).integers(0, levels, shape, np.uint8)
    close(fhog(fast_device, image, cell, channel_axis=-1), variants.fhog(image, cell))


@pytest.mark.slow
@pytest.mark.xdist_group("dlib")
@pytest.mark.skipif(not dlib_peer.is_installed(), reason="needs g++ and dlib's headers")
@pytest.mark.parametrize("cell", [1, 2, 3, 4, 5, 8, 11, 16])
def test_matches_dlib(fast_device, photo, cell):
    for image in (photo, photo[:301, :203], photo[7:, 5:, 1:2]):
        close(fhog(fast_device, image, cell, channel_axis=-1), dlib_peer.fhog(image, cell))


def test_a_photograph_gives_the_same_in_any_dtype_and_layout(fast_device, photo):
    images = np.stack([photo[:90, :75], photo[200:290, 500:575]])
    expected = fhog(fast_device, images, channel_axis=-1)
    for other in (images / 255, np.float32(images / 255), images * np.uint16(257), *layouts(images)):
        close(fhog(fast_device, other, channel_axis=-1), expected)
    assert_array_equal(fhog(fast_device, np.moveaxis(images, 3, 1).copy(), channel_axis=1), expected)
    close(expected[1], variants.fhog(images[1], 8))


def test_a_file_gives_what_its_pixels_do(photo):
    assert_array_equal(vo.fhog(PHOTO), vo.fhog(photo, channel_axis=-1))


def test_fractions_of_a_grey_level_count(device, rng):
    image = rng.random((20, 28), np.float32) / 256
    close(fhog(device, image), variants.fhog(np.float32(image.astype(float) * 255), 8))


def test_batches_of_any_shape(fast_device, rng):
    images = rng.integers(0, 256, (3, 4, 30, 41), np.uint8)[:, :3]
    found = fhog(fast_device, images, channel_axis=None)
    close(found, np.array([[variants.fhog(image, 8) for image in row] for row in images]))
    assert fhog(fast_device, images[:0], channel_axis=None).shape == (0, *found.shape[1:])


def test_a_batch_larger_than_the_workspace(fast_device, photo):
    images = np.stack([photo[shift : shift + 200, :300] for shift in range(150)])
    assert_array_equal(
        fhog(fast_device, images, 2, channel_axis=-1)[::149], fhog(fast_device, images[::149], 2, channel_axis=-1)
    )


def test_threads_change_no_bit(photo):
    with limited_to(1):
        alone = vo.fhog(photo, channel_axis=-1)
    assert_array_equal(vo.fhog(photo, channel_axis=-1), alone)


@pytest.mark.parametrize("value", [np.nan, 200])
def test_a_bad_pixel_is_never_hidden(device, value):
    image, out = np.zeros((24, 80, 3), np.float32), np.ones((1, 8, 31), np.float32)
    image[12, 12, 1] = value
    if device.name == "cpu":
        with pytest.raises(ValueError, match="float pixels must be finite"):
            vo.fhog(image, channel_axis=-1, out=out)
        assert out.all()
    else:
        found = fhog(device, image, channel_axis=-1)
        assert (np.isnan(found[0, 0]).all(), np.isnan(found[0, -1]).any()) == (True, False)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "error", "message"),
    [
        ((19, 40), "uint8", {}, ValueError, "at least 20x20 to hold 3 cells a side, got 19x40"),
        ((40, 40, 4), "uint8", {"channel_axis": -1}, ValueError, "1 or 3 channels"),
        ((40, 40, 3), "uint8", {}, ValueError, "channel_axis is needed"),
        ((40, 40), "int64", {}, TypeError, "must be uint8"),
        ((40, 40), "uint8", {"cell_size": 0}, ValueError, "cell_size"),
        ((40, 40), "uint8", {"cell_size": 2.5}, TypeError, "cell_size"),
    ],
)
def test_bad_arguments(shape, dtype, options, error, message):
    with pytest.raises(error, match=message):
        vo.fhog(np.zeros(shape, dtype), **options)
