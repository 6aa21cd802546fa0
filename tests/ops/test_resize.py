import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import layouts, random_items

# Half a step for rounding, plus float32's error on the largest value.
TOLERANCES = {"uint8": 0.5001, "uint16": 0.52, "float16": 5e-4, "float32": 1e-6, "float64": 1e-13}


def assert_resized(device, rng, source, shape, dtype):
    image = (rng.random(source) * (np.iinfo(dtype).max if dtype.startswith("u") else 1)).astype(dtype)
    found = device.get(vo.resize(device.put(image), shape, channel_axis=-1 if len(source) == 3 else None))
    assert found.dtype == dtype
    assert_allclose(found, reference.resize(image, shape), atol=TOLERANCES[dtype], rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("source", "shape"), [((20, 41, 3), (7, 9)), ((5, 40), (13, 17)), ((1, 1, 2), (3, 4))])
def test_matches_reference(device, rng, source, shape, dtype):
    assert_resized(device, rng, source, shape, dtype)


@pytest.mark.boundscheck
@given(st.lists(st.integers(1, 150), min_size=4, max_size=4), st.integers(1, 11), st.sampled_from(list(TOLERANCES)))
def test_any_sizes(fast_device, sizes, channels, dtype):
    assert_resized(fast_device, np.random.default_rng(sizes), (*sizes[:2], channels), tuple(sizes[2:]), dtype)


@pytest.mark.boundscheck
@pytest.mark.parametrize(("source", "shape"), [((2, 700, 3), (1, 2)), ((2, 3, 600), (1, 2)), ((9, 300), (17, 700))])
def test_rows_longer_than_a_tile_reads(device, rng, source, shape):
    assert_resized(device, rng, source, shape, "uint8")


@pytest.mark.parametrize("source", [(1, 1_000_000), (1_000_000, 1), (4001, 70), (70, 4099), (63, 64)])
@pytest.mark.parametrize(("dtype", "value"), [("uint8", 201), ("uint16", 65021), ("float16", 0.7), ("float32", 0.7)])
def test_a_constant_stays_so_however_far_it_is_shrunk(fast_device, source, dtype, value):
    found = fast_device.get(vo.resize(fast_device.put(np.full(source, value, dtype)), (1, 1)))
    assert_allclose(found, np.full((1, 1), value, dtype), atol=1e-6, rtol=0)


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_axes_keep_their_order(device, rng, axis):
    images = rng.random((2, 6, 7, 3), np.float32)
    found = vo.resize(device.put(np.moveaxis(images, -1, axis).copy()), (4, 9), channel_axis=axis)
    expected = [reference.resize(image, (4, 9)) for image in images]
    assert_allclose(np.moveaxis(device.get(found), axis, -1), expected, atol=1e-6)


@pytest.mark.boundscheck
def test_the_same_size_is_a_copy_in_any_layout(device, rng):
    image = rng.integers(0, 256, (5, 14, 3), np.uint8)
    for other in layouts(image):
        assert_array_equal(device.get(vo.resize(device.put(other), (5, 14), channel_axis=-1)), image)


def test_fine_stripes_do_not_alias(device):
    stripes = np.tile(np.uint8([0, 254]), (2, 20))
    assert_array_equal(device.get(vo.resize(device.put(stripes), (1, 5))), np.full((1, 5), 127))


@pytest.mark.parametrize("channels", [1, 3, 10])
def test_nan_stays_within_its_footprint(device, channels):
    image = np.ones((7, 7, channels), np.float32)
    image[0, 0, 0] = np.nan
    found = device.get(vo.resize(device.put(image), (5, 5), channel_axis=-1))
    assert np.argwhere(np.isnan(found)).tolist() == [[0, 0, 0]]


def test_agrees_with_opencv(photo):
    cv2 = pytest.importorskip("cv2")
    image = photo.astype(np.float32)
    for (rows, columns), method in [((200, 333), cv2.INTER_AREA), ((700, 901), cv2.INTER_LINEAR)]:
        expected = cv2.resize(image, (columns, rows), interpolation=method)
        assert_allclose(vo.resize(image, (rows, columns), channel_axis=-1), expected, atol=0.02)


@pytest.mark.parametrize(("source", "shape", "message"), [((4, 4), (0, 3), "shape"), ((0, 4), (2, 2), "one pixel")])
def test_bad_sizes(source, shape, message):
    with pytest.raises(ValueError, match=message):
        vo.resize(np.zeros(source, np.uint8), shape)


@pytest.mark.boundscheck
@pytest.mark.generic_cpu
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "float32", "float64"])
def test_the_quick_ways_give_the_bits_of_the_general_one(rng, monkeypatch, dtype):
    """A fifth channel rules out halving's own loop, and tables of no length rule out permutations."""
    cases = []
    monkeypatch.setattr("visionops.cpu.near_columns._LEAST_ROWS", 1)
    for channels, columns in np.ndindex(4, 12):
        x = random_items(rng, (2, 6, int(rng.integers(2, 60)) * 2, 5), dtype)
        if x.dtype.kind == "f":
            x[0, 2, rng.integers(x.shape[2])] = np.inf
        shape = (3, x.shape[2] // 2) if columns < 3 else (int(rng.integers(2, 14)), int(rng.integers(1, 200)))
        cases.append((x, shape, vo.resize(x[..., : channels + 1], shape, channel_axis=-1)))
    monkeypatch.setattr("visionops.cpu.near_columns._MOST_ENTRIES", 0)
    for x, shape, found in cases:
        assert_array_equal(found, vo.resize(x, shape, channel_axis=-1)[..., : found.shape[3]])


@pytest.mark.boundscheck
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("start", range(4))
def test_rows_at_every_alignment(device, rng, dtype, start):
    memory = random_items(rng, (start + 7 * 531,), dtype)
    image = memory[start:].reshape(7, 531)
    (given,) = device.put_views(memory, image)
    assert_allclose(
        device.get(vo.resize(given, (5, 40))), reference.resize(image, (5, 40)), atol=TOLERANCES[dtype], rtol=0
    )


@pytest.mark.boundscheck
@pytest.mark.parametrize("rows", range(101, 105))
def test_rows_that_are_enlarged_together_may_be_of_different_images(rng, rows):
    images = random_items(rng, (3, 45, 31, 3), "uint8")
    for found, image in zip(vo.resize(images, (rows, 50), channel_axis=-1), images, strict=True):
        assert_allclose(found, reference.resize(image, (rows, 50)), atol=TOLERANCES["uint8"], rtol=0)
