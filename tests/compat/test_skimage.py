"""scikit-image's HOG, as a drop-in and through `HogSpec`, against scikit-image itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import hog as theirs

import visionops as vo
from tests.helpers.support import SCORE_TOLERANCE, layouts, need_peers_in_colour, random_model
from visionops.compat.skimage import hog

TOLERANCE = 1e-6
NORMS = ["L1", "L1-sqrt", "L2", "L2-Hys"]
PER_PIXEL = {"pixels_per_cell": (1, 1), "cells_per_block": (1, 1)}


def assert_same(device, image, **options):
    found = device.get(hog(device.put(image), **options))
    assert_allclose(found, theirs(image, **options), atol=TOLERANCE, rtol=0, strict=True)


def as_dtype(pixels, dtype):
    return pixels.astype(dtype) / 255 if dtype.startswith("float") else pixels.astype(dtype)


@pytest.mark.parametrize("norm", NORMS)
def test_norms(device, rng, norm):
    assert_same(device, rng.integers(0, 256, (13, 18), np.uint8), pixels_per_cell=(3, 4), block_norm=norm)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("root", [False, True])
def test_dtypes_in_colour(device, rng, dtype, root):
    image = as_dtype(rng.integers(0, 13, (8, 9, 3)), dtype)
    assert_same(device, image, pixels_per_cell=(2, 2), transform_sqrt=root, channel_axis=-1, feature_vector=False)


@pytest.mark.boundscheck
@given(st.data())
def test_any_arguments(fast_device, data):
    def pair(lowest, highest):
        return data.draw(st.tuples(st.integers(lowest, highest), st.integers(lowest, highest)))

    cell, cells, channels = pair(1, 17), pair(1, 4), data.draw(st.sampled_from([(), (1,), (3,), (4,)]))
    shape = (*(np.multiply(cell, cells) + pair(0, 40)), *channels)
    pixels = np.random.default_rng(shape).integers(0, data.draw(st.sampled_from([2, 5, 256])), shape)
    assert_same(
        fast_device,
        as_dtype(pixels, data.draw(st.sampled_from(["uint8", "int32", "float32", "float64"]))),
        orientations=data.draw(st.integers(1, 40)),
        pixels_per_cell=cell,
        cells_per_block=cells,
        block_norm=data.draw(st.sampled_from(NORMS)),
        transform_sqrt=data.draw(st.booleans()),
        channel_axis=-1 if channels else None,
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"orientations": 8, "transform_sqrt": True}, {"pixels_per_cell": (150, 200)}])
def test_photograph(fast_device, photo, dtype, options):
    assert_same(fast_device, as_dtype(photo[..., 1], dtype), **options)
    need_peers_in_colour()
    assert_same(fast_device, as_dtype(photo, dtype), channel_axis=-1, **options)


@pytest.mark.generic_cpu
@pytest.mark.boundscheck
@pytest.mark.parametrize("bins", [4, 7, 9, 12, 18, 28, 39, 180, 360])
def test_gradients_on_the_edge_of_a_bin(fast_device, rng, bins):
    pixels = rng.integers(0, 5, (40, 40))
    assert_same(fast_device, pixels.astype(np.uint8), orientations=bins, **PER_PIXEL)
    # Roots of 0, 1, 3, 4 and 12 make angles within a last place of 30 and 60 degrees.
    assert_same(fast_device, np.array([0, 1, 3, 4, 12])[pixels], orientations=bins, transform_sqrt=True, **PER_PIXEL)


@pytest.mark.parametrize("rise", [1e-17, -1e-17, 1e-15, -1e-15])
@pytest.mark.parametrize("run", [1, -1])
def test_an_angle_that_rounds_to_180_degrees(device, run, rise):
    assert_same(device, np.array([[0, 0, 0], [0, 0, run], [0, rise, 0]]), **PER_PIXEL)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, -1, 1e25])
def test_numbers_are_taken_as_they_are(device, rng, scale):
    assert_same(device, rng.random((9, 9), np.float32) * np.float32(scale), pixels_per_cell=(3, 3))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_channel_axes_and_layouts(device, rng, axis):
    image = np.moveaxis(rng.integers(0, 256, (6, 7, 3), np.uint8), -1, axis).copy()
    for other in layouts(image):
        assert_same(device, other, pixels_per_cell=(2, 2), channel_axis=axis)


@pytest.mark.parametrize(("cell", "bins"), [((8, 8), 9), ((2, 3), 4), ((6, 7), 3), ((16, 21), 12), ((10, 10), 30)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_visualize(fast_device, photo, cell, bins, dtype):
    image, options = as_dtype(photo[200:300, 520:650, 0], dtype), {"pixels_per_cell": cell, "visualize": True}
    features, picture = map(fast_device.get, hog(fast_device.put(image), bins, **options))
    expected, drawn = theirs(image, bins, **options)
    assert_allclose(features, expected, atol=TOLERANCE, rtol=0, strict=True)
    assert_allclose(picture, drawn, rtol=TOLERANCE, strict=True)


def test_a_batch_in_one_call(device, rng):
    images, spec = rng.random((3, 2, 3, 8, 9), np.float32), vo.HogSpec.from_skimage(6, (2, 2), (2, 3), "L1")
    expected = np.array([[theirs(image, 6, (2, 2), (2, 3), "L1", channel_axis=0) for image in row] for row in images])
    for chosen in (np.s_[:], np.s_[::2], np.s_[:0]):
        found = device.get(vo.hog(device.put(images[chosen]), spec, channel_axis=2))
        assert_allclose(found, expected[chosen], atol=TOLERANCE, rtol=0, strict=True)


def test_more_images_than_a_launch_grid_is_deep(fast_device, rng):
    images = rng.integers(0, 256, (70_000, 4, 4), np.uint8)
    found = fast_device.get(vo.hog(fast_device.put(images), vo.HogSpec.from_skimage(9, 2, 2), channel_axis=None))
    for index in (0, 65_534, 65_535, 69_999):
        assert_allclose(found[index], theirs(images[index], 9, (2, 2), (2, 2)), atol=TOLERANCE)


def test_a_stride_of_several_cells(device, rng):
    image, spec = rng.random((13, 17)), vo.HogSpec(2, 4, (4, 6), gamma=False, method="skimage")
    expected = theirs(image, 9, (2, 2), (2, 2), feature_vector=False)[::2, ::3]
    assert_allclose(device.get(vo.hog_blocks(device.put(image), spec)).ravel(), expected.ravel(), atol=TOLERANCE)


def test_a_detector_scans_with_a_model_trained_on_these_features(fast_device, rng, photo):
    model, crop = random_model(rng, (3, 2), vo.HogSpec.from_skimage()), photo[:96, :80]
    found = vo.Detector(model, threshold=0, overlap=1, border=0, levels_per_octave=1).detect(fast_device.put(crop))
    assert len(found) == 8 * 7 + 2 * 2
    blocks = theirs(vo.resize(crop, (48, 40), channel_axis=-1), feature_vector=False, channel_axis=-1)
    margin = blocks[1:, 1:].ravel() @ model.weights.ravel() + model.bias
    (score,) = found[(found.boxes_xyxy == [16, 16, 80, 96]).all(axis=1)].scores
    assert_allclose(np.log(score / (1 - score)), margin, atol=SCORE_TOLERANCE)


@pytest.mark.parametrize(("value", "root"), [(np.nan, False), (np.inf, False), (1e300, False), (-1, True)])
def test_bad_pixel_is_an_error_or_nan_where_it_touches(device, rng, value, root):
    image, options = rng.random((4, 16, 2)), {"pixels_per_cell": (4, 4), "cells_per_block": (1, 1), "channel_axis": -1}
    image[1, 5, 1] = value
    if device.name == "cpu":
        with pytest.raises(ValueError, match="must be finite"):
            hog(image, transform_sqrt=root, **options)
    else:
        blocks = device.get(hog(device.put(image), transform_sqrt=root, **options)).reshape(4, 9)
        assert_array_equal(np.isnan(blocks), np.repeat([[0], [1], [0], [0]], 9, axis=1))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((23, 40), {}, "too small"),
        ((40,), {}, "too small"),
        ((30, 30, 3), {}, "two spatial dimensions"),
        ((30, 30), {"channel_axis": -1}, "two spatial dimensions"),
        ((30, 30), {"block_norm": "l2"}, "block_norm|normalization"),
    ],
)
@pytest.mark.parametrize("function", [hog, theirs])
def test_the_same_errors(function, shape, options, message):
    with pytest.raises(ValueError, match=message):
        function(np.zeros(shape), **options)


@pytest.mark.parametrize("options", [{"signed": True}, {"sigma": 2}, {"block_stride": 4}])
def test_what_the_method_lacks(options):
    with pytest.raises(ValueError, match="method 'skimage'"):
        vo.HogSpec(method="skimage", **options)
