import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import BLOCK_TOLERANCE, layouts
from visionops import HogSpec
from visionops.cpu.hog import blocks as cpu_blocks

SPECS = {
    "default": HogSpec(),
    "signed, no gamma": HogSpec(signed=True, gamma=False),
    "l2": HogSpec(norm="l2"),
    "l1": HogSpec(norm="l1"),
    "l1-sqrt": HogSpec(norm="l1-sqrt"),
    "clip and sigma": HogSpec(clip=0.35, sigma=2.5),
    "half stride": HogSpec(block_stride=(4, 2)),
    "18 bins": HogSpec(bins=18, signed=True),
    "40 bins": HogSpec(bins=40, norm="l2"),
    "one bin, one cell": HogSpec(5, 5, 5, bins=1),
    "three cells": HogSpec(4, 12, 4, norm="l1"),
    "odd and oblong": HogSpec((3, 5), (9, 10), (7, 3), bins=7),
    "gaps between blocks": HogSpec(2, 4, 9, bins=4),
}


def assert_blocks(device, image, spec=HogSpec()):
    expected = reference.hog_blocks(image, spec)
    out = device.put(np.full(expected.shape, np.nan, np.float32))
    assert vo.hog_blocks(device.put(image), spec, channel_axis=-1 if image.ndim == 3 else None, out=out) is out
    # The square root magnifies rounding without bound near zero, so it is compared squared.
    power = 2 if spec.norm == "l1-sqrt" else 1
    assert_allclose(device.get(out) ** power, expected**power, atol=BLOCK_TOLERANCE, rtol=0)


@pytest.mark.generic_cpu
@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "colour"])
def test_blocks_match_reference(device, rng, spec, channels):
    size = (25, 27) if device.slow else (97, 163)
    assert_blocks(device, rng.integers(0, 256, size + channels, np.uint8), spec)


@pytest.mark.boundscheck
@pytest.mark.parametrize("shape", [(16, 16), (16, 128), (17, 137), (72, 16), (81, 63)])
def test_sizes_around_gpu_tiles(device, rng, shape):
    assert_blocks(device, rng.integers(0, 256, shape, np.uint8))


@pytest.mark.boundscheck
@pytest.mark.parametrize("shape", [(16, 71), (16, 72), (16, 1032), (24, 1040), (40, 2100), (529, 24), (1100, 40)])
def test_sizes_around_cpu_tiles(fast_device, rng, shape):
    assert_blocks(fast_device, rng.integers(0, 256, (*shape, 3), np.uint8))


@st.composite
def specs(draw):
    def pair(highest):
        return np.array(draw(st.tuples(st.integers(1, highest), st.integers(1, highest))))

    cell = pair(9)
    options = {"signed": draw(st.booleans()), "gamma": draw(st.booleans())}
    norm = draw(st.sampled_from(["l2-hys", "l2", "l1", "l1-sqrt"]))
    return HogSpec(cell, cell * pair(4), pair(20), draw(st.integers(1, 24)), norm=norm, **options)


@pytest.mark.boundscheck
@given(spec=specs(), extra=st.tuples(st.integers(0, 50), st.integers(0, 150)), colour=st.booleans())
def test_any_geometry(fast_device, spec, extra, colour):
    shape = (*np.add(spec.block_shape, extra), *[3] * colour)
    assert_blocks(fast_device, np.random.default_rng(extra).integers(0, 256, shape, np.uint8), spec)


def test_photograph(fast_device, photo):
    assert_blocks(fast_device, photo)


@pytest.mark.parametrize("bins", [300, 1024])
def test_more_bins_than_a_byte_holds(fast_device, rng, bins):
    assert_blocks(fast_device, rng.integers(0, 256, (32, 32), np.uint8), HogSpec(bins=bins, norm="l2"))


@pytest.mark.boundscheck
@pytest.mark.parametrize("signed", [False, True])
def test_angles_around_the_first_bins_centre(signed):
    # Just below it a vote wraps around, and its position can round up to the number of bins.
    angles = np.pi / (9 if signed else 18) + np.linspace(-2e-4, 2e-4, 4001)[:, None, None]
    rows, columns = np.mgrid[:16, :16] / 22
    ramps = (rows * np.sin(angles) + columns * np.cos(angles)).astype(np.float32)
    blocks = vo.hog_blocks(ramps, HogSpec(signed=signed, gamma=False), channel_axis=None)
    assert np.ptp(blocks, axis=0).max() < 0.01


def test_known_values(device):
    y, x = np.mgrid[:16, :16]
    image = ((7 * x**2 + 13 * y + 5 * x * y) % 256).astype(np.uint8)
    block = device.get(vo.hog(device.put(image), HogSpec(gamma=False)))
    # From cv2, whose second and third cells are ours swapped.
    expected = [0.111838, 0.183422, 0.089873, 0.126323, 0.020608, 0.015144, 0.049995]
    assert_allclose(block[[0, 1, 2, 18, 9, 27, 35]], expected, atol=2e-6)


@pytest.mark.parametrize("columns", [20, 21, 22, 23])
def test_ties_between_channels_follow_the_column(device, rng, columns):
    assert_blocks(device, rng.integers(0, 2, (8, columns, 3), np.uint8) * 255, HogSpec(2, 2, 1))


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_every_dtype_gives_the_same_bits(device, rng, dtype):
    image = rng.permutation(np.arange(768) % 256).astype(np.uint8).reshape(16, 16, 3)
    other = image.astype(dtype) * 257 if dtype == "uint16" else image.astype(dtype) / 255
    expected, found = (device.get(vo.hog(device.put(x), channel_axis=-1)) for x in (image, other))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_floats_keep_their_precision_and_overshoot_is_clipped(device, rng, dtype):
    image = rng.uniform(-0.5, 1.5, (16, 24)).astype(dtype)
    expected = reference.hog_blocks(image.astype(float).clip(0, 1) * 255, HogSpec())
    assert_allclose(device.get(vo.hog_blocks(device.put(image))), expected, atol=BLOCK_TOLERANCE)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -0.6, 255.0])
def test_bad_pixel_is_an_error_or_nan_where_it_touches(device, rng, value):
    image = rng.random((16, 40, 3), np.float32)
    image[5, 3, 2] = value
    if device.name == "cpu":
        out = np.full((1, 4, 36), 7, np.float32)
        with pytest.raises(ValueError, match="data by 255"):
            vo.hog_blocks(image, channel_axis=-1, out=out)
        assert (out == 7).all()
    else:
        blocks = device.get(vo.hog_blocks(device.put(image), channel_axis=-1))
        assert np.isnan(blocks[0, 0]).all()
        assert np.isfinite(blocks[0, 1:]).all()


@pytest.mark.boundscheck
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_any_layout(device, rng, dtype):
    image = (rng.random((17, 18, 3)) * (255 if dtype is np.uint8 else 1)).astype(dtype)
    expected = device.get(vo.hog_blocks(device.put(image), channel_axis=-1))
    for other in layouts(image):
        assert_array_equal(device.get(vo.hog_blocks(device.put(other), channel_axis=-1)), expected)


@pytest.mark.parametrize("channel_axis", [None, 0, 2, -2, -1])
def test_batch_axes(device, rng, channel_axis):
    images = rng.integers(0, 256, (2, 2, 16, 24, *[3] * (channel_axis is not None)), np.uint8)
    given = images if channel_axis is None else np.moveaxis(images, -1, channel_axis).copy()
    expected = [[reference.hog_blocks(image, HogSpec()).ravel() for image in row] for row in images]
    assert_allclose(device.get(vo.hog(device.put(given), channel_axis=channel_axis)), expected, atol=BLOCK_TOLERANCE)


def test_more_images_than_a_launch_grid_is_deep(fast_device, rng):
    images = rng.integers(0, 256, (70_000, 16, 16), np.uint8)
    found = fast_device.get(vo.hog(fast_device.put(images), channel_axis=None))
    for index in (0, 65_534, 65_535, 69_999):
        assert_allclose(found[index], reference.hog_blocks(images[index], HogSpec()).ravel(), atol=BLOCK_TOLERANCE)


def test_empty_batch(device):
    found = vo.hog_blocks(device.put(np.zeros((0, 16, 24), np.uint8)), channel_axis=None)
    assert device.get(found).shape == (0, 1, 2, 36)


def test_specs_used_in_turn_keep_their_own_settings(device, rng):
    image = rng.integers(0, 256, (16, 16), np.uint8)
    for spec in [HogSpec(clip=0.1), HogSpec(clip=0.3), HogSpec(4, 8, 4), HogSpec(clip=0.1)]:
        assert_blocks(device, image, spec)


def test_flat_image_gives_zeros(device):
    assert not device.get(vo.hog(device.put(np.full((16, 16), 90, np.uint8)))).any()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "error", "message"),
    [
        ((12, 40), "u1", {}, ValueError, "at least 16x16 to hold one block, got 12x40"),
        ((0, 0), "u1", {}, ValueError, "got 0x0"),
        ((40,), "u1", {}, ValueError, "rows and columns"),
        ((16, 16, 3), "u1", {}, ValueError, "channel_axis is needed"),
        ((16, 16, 3), "u1", {"channel_axis": 3}, ValueError, "channel_axis must be from -3 to 2"),
        ((16, 16), "u1", {"channel_axis": -1}, ValueError, "leave it out"),
        ((16, 16, 4), "u1", {"channel_axis": -1}, ValueError, "1 or 3 channels, got 4"),
        ((16, 16), "i8", {}, TypeError, "got int64"),
        ((16, 16), "u1", {"spec": (8, 8)}, TypeError, "must be a HogSpec"),
    ],
)
def test_bad_images(device, shape, dtype, options, error, message):
    with pytest.raises(error, match=message):
        vo.hog_blocks(device.put(np.zeros(shape, dtype)), **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cell_shape": (0, 8)}, ValueError, r"cell_shape .* got \(0, 8\)"),
        ({"block_stride": (8, 0)}, ValueError, "block_stride"),
        ({"cell_shape": 5, "block_shape": 16}, ValueError, "16x16 pixels with cells of 5x5"),
        ({"cell_shape": (8.0, 8)}, TypeError, "cell_shape"),
        ({"bins": 0}, ValueError, "bins"),
        ({"norm": "L3"}, ValueError, "l2-hys, l2, l1, l1-sqrt"),
        ({"sigma": 0}, ValueError, "sigma"),
        ({"clip": np.nan}, ValueError, "clip"),
        ({"gamma": "no"}, TypeError, "gamma"),
        ({"cell_shape": 1, "block_shape": 1024}, ValueError, "at most 65536 values"),
    ],
)
def test_bad_specs(options, error, message):
    with pytest.raises(error, match=message):
        HogSpec(**options)


def test_the_block_and_its_stride_follow_the_cell():
    assert HogSpec() == HogSpec(8, 16, 8)
    assert HogSpec(cell_shape=6) == HogSpec(6, 12, 6)
    assert HogSpec((4, 6), block_stride=2) == HogSpec((4, 6), (8, 12), 2)
    assert HogSpec(5, 15, method="skimage").block_stride == (5, 5)


@pytest.mark.boundscheck
def test_stale_scratch_memory_changes_nothing(rng, monkeypatch):
    specs = [vo.HogSpec(block_stride=(8, step)) for step in (1, 2, 8)]
    cases = [(rng.integers(0, 256, (20, width), np.uint8), spec) for spec in specs for width in range(16, 50)]
    expected = [vo.hog_blocks(*case) for case in cases]

    def stale(workers, length, dtype=np.float32, real=cpu_blocks.scratch):
        memory = real(workers, length, dtype)
        memory.view(np.float32)[:] = rng.choice([np.nan, np.inf, -1e30, 1e30], memory.shape)
        return memory

    monkeypatch.setattr(cpu_blocks, "scratch", stale)
    for case, own in zip(cases, expected, strict=True):
        assert_array_equal(vo.hog_blocks(*case), own)
