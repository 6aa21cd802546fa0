import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import variants
from tests.helpers.support import assert_filled, layouts

TOLERANCE = 1e-6


def maskfeat(device, images, *args, **options):
    return device.get(vo.maskfeat_hog(device.put(images), *args, **options))


def close(found, expected):
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=TOLERANCE, rtol=0)


@pytest.mark.boundscheck
@pytest.mark.parametrize(("cell", "bins", "window"), [(8, 9, None), (3, 12, 4), (1, 1, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_matches_reference(device, rng, cell, bins, window, dtype):
    images = rng.integers(0, 4, (1, 2, 9, 17)).astype(dtype)  # with so few levels, many gradients lie on an edge
    call = lambda given, out: vo.maskfeat_hog(given, cell, bins=bins, window=window, out=out)  # noqa: E731
    assert_filled(device, call, images, variants.maskfeat(images, cell, bins, window).astype(np.float32), 1, close)


@pytest.mark.boundscheck
@given(st.integers(1, 16), st.integers(1, 30), st.none() | st.integers(2, 20), st.data(), st.sampled_from([3, 256]))
def test_any_size(fast_device, cell, bins, window, data, levels):
    shape = 2, *(data.draw(st.integers(max(cell, 2), 90)) for _ in range(2))
    images = np.random.default_rng(shape).integers(0, levels, shape).astype(np.float32)
    close(maskfeat(fast_device, images, cell, bins=bins, window=window), variants.maskfeat(images, cell, bins, window))


@pytest.mark.parametrize("window", [None, 16])
def test_a_photograph_in_any_layout(fast_device, photo, window):
    images = np.stack([photo[:224, :224], photo[200:424, 500:724]]).transpose(0, 3, 1, 2).astype(np.float32, order="K")
    expected = variants.maskfeat(images, window=window)
    for other in (images, *layouts(images)):
        close(maskfeat(fast_device, other, window=window), expected)


def test_vertical_gradients_are_bin_0_and_horizontal_ones_bin_4(device):
    ramp = np.indices((4, 4), np.float32)
    assert_allclose(maskfeat(device, ramp, 4)[..., 0, 0], np.eye(9)[[0, 4]], atol=TOLERANCE)


def test_an_angle_just_under_a_half_turn_is_in_the_last_bin(device):
    image = np.zeros((3, 3))
    image[0, 1], image[1, 2] = 1, 1e-30
    assert maskfeat(device, image, 1)[:, 1, 1].argmax() == 8


def test_flat_normalised_pixels_give_zeros(device):
    assert_array_equal(maskfeat(device, np.full((8, 8), (77 / 255 - 0.485) / 0.229, np.float32)), 0)


@pytest.mark.parametrize("scale", [2.0**-50, 2.0**90])
def test_any_scale(device, rng, scale):
    image = rng.integers(0, 9, (8, 8)).astype(np.float32) * np.float32(scale)
    close(maskfeat(device, image), variants.maskfeat(image))


def test_a_bad_pixel_is_never_hidden(device):
    image = np.zeros((8, 24), np.float32)
    image[3, 3] = np.inf
    if device.name == "cpu":
        with pytest.raises(ValueError, match="must be finite"):
            vo.maskfeat_hog(image)
    else:
        assert np.isnan(maskfeat(device, image)).all(axis=0).tolist() == [[True, False, False]]


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((32, 32, 3), {}, ValueError, "colours go before"),
        ((1, 9), {"cell_size": 1}, ValueError, "at least 2x2"),
        ((9,), {}, ValueError, "rows and columns"),
        ((8, 8), {"window": 1}, ValueError, "window"),
        ((8, 8), {"bins": 0}, ValueError, "bins"),
    ],
)
def test_bad_arguments(shape, options, error, message):
    with pytest.raises(error, match=message):
        vo.maskfeat_hog(np.zeros(shape, np.float32), **options)
