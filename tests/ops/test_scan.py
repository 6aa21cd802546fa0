"""The fused scan, against the reference and against the primitives composed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import SCORE_TOLERANCE, random_model
from visionops.cpu import scan as cpu_scan
from visionops.geometry import planning, scan_plan
from visionops.geometry.pyramid import Levels
from visionops.ops.dispatch.arrays import cuda_module, operand
from visionops.ops.features import KINDS
from visionops.ops.pixels import Images
from visionops.ops.scan import scan_windows
from visionops.scalar import borders, resampling
from visionops.structures.spec import METHODS

OPENCV = scan_plan.Sampling(resampling.OPENCV_LINEAR, borders.REFLECT)
NATIVE = scan_plan.Sampling(resampling.AREA, borders.EDGE)


def scan(source, levels, *args):
    with Images(source, source.view) as images:
        return scan_windows(images, Levels(levels), *args)


def every_window(device, images, levels, models, stride, padding, sampling):
    source = operand(device.put(images), "images")
    return scan(source, levels, models, [-np.inf] * len(models), stride, padding, sampling)


def assert_scan(device, images, levels, models, stride, padding):
    found = every_window(device, images, levels, models, stride, padding, OPENCV)
    for model, hits in zip(models, found, strict=True):
        pitch = np.gcd(stride, model.spec.block_stride)
        step, dilation = stride // pitch, model.spec.block_stride // pitch
        places, margins = [], []
        for number, image in enumerate(images):
            for level, shape in enumerate(levels):
                if all(np.add(shape, np.multiply(2, padding)) >= model.window_shape):
                    resized = reference.opencv_resize(image, shape)
                    blocks = reference.hog_blocks(resized, model.spec, padding, stride=tuple(pitch))
                    scores = reference.score_windows(blocks, model.weights, model.bias, step, dilation)
                    places += [[number, level, *(np.multiply(at, stride) - padding)] for at in np.ndindex(scores.shape)]
                    margins += scores.ravel().tolist()
        assert np.transpose(hits[:4]).tolist() == places
        assert_allclose(hits.margin, margins, atol=SCORE_TOLERANCE, rtol=0)


@pytest.mark.parametrize(("stride", "padding"), [((8, 8), (0, 0)), ((4, 12), (4, 3))])
def test_levels_images_and_models_in_one_scan(device, rng, stride, padding):
    images = rng.integers(0, 256, (2, 26, 33, 3), np.uint8)
    models = [random_model(rng, (2, 1)), random_model(rng, (1, 2))]
    assert_scan(device, images, ((26, 33), (21, 25), (7, 9)), models, stride, padding)


def test_later_scans_of_one_size_see_their_own_pixels(device, rng):
    """From the third on, the GPU repeats launches that it has recorded."""
    model, levels = random_model(rng, (1, 1)), ((16, 24), (4, 4))
    arrays = []  # kept, so that each has another address
    for channels, scale in ((3, None), (3, None), (3, None), (1, None), (3, 255), (3, 255), (3, 255)):
        images = rng.integers(0, 256, (1, 16, 24, channels), np.uint8)
        arrays.append(operand(device.put(images / scale if scale else images), "images"))
        (hits,) = scan(arrays[-1], levels, [model], [-np.inf], (8, 8), (6, 6), NATIVE)
        assert_allclose(hits.margin, area_margins(images, levels, model, (6, 6)), atol=SCORE_TOLERANCE, rtol=0)


@pytest.mark.parametrize("channels", [1, 3])
def test_black_and_white_on_wide_levels(fast_device, rng, channels):
    images = rng.integers(0, 2, (1, 37, 2300, channels), np.uint8) * 255
    levels = ((37, 2300), (33, 2300), (37, 2190), (19, 1150), (40, 2400), (16, 100))
    assert_scan(fast_device, images, levels, [random_model(rng, (1, 2))], (8, 8), (0, 0))


@pytest.mark.parametrize("sampling", [OPENCV, NATIVE])
def test_tiles_for_many_threads_change_no_bit(rng, monkeypatch, sampling):
    source = operand(rng.integers(0, 256, (1, 600, 1300, 3), np.uint8), "images")
    args = (((600, 1300), (410, 890)), [random_model(rng, (3, 2))], [-np.inf], (8, 8), (8, 8), sampling)
    margins = []
    for threads in (1, 4, 16, 64):
        monkeypatch.setattr("visionops.cpu.hog.blocks.worker_count", lambda threads=threads: threads)
        margins.append(scan(source, *args)[0].margin)
    assert_array_equal(margins, [margins[0]] * 4)


def area_margins(images, levels, model, padding):
    resized = [vo.resize(image.astype(np.float32), shape, channel_axis=-1) for image in images for shape in levels]
    blocks = [reference.hog_blocks(level, model.spec, padding, "edge") for level in resized]
    return np.concatenate([reference.score_windows(own, model.weights, model.bias).ravel() for own in blocks])


@pytest.mark.boundscheck
@pytest.mark.parametrize("channels", [1, 3])
def test_levels_that_shrink_many_times(device, rng, channels):
    images, model = rng.integers(0, 256, (2, 130, 150, channels), np.uint8), random_model(rng, (1, 1))
    levels = ((60, 70), (24, 24), (16, 17), (4, 70), (33, 5))
    if device.slow:
        images, levels = images[:1, :30, :30], ((13, 11), (5, 5), (4, 4))
    (hits,) = every_window(device, images, levels, [model], (8, 8), (6, 6), NATIVE)
    assert_allclose(hits.margin, area_margins(images, levels, model, (6, 6)), atol=SCORE_TOLERANCE, rtol=0)


@given(st.data())
def test_any_area_pyramid(fast_device, data):
    """Each length of a run of taps has its own code on the GPU, and levels may come in any order."""
    sides = st.sampled_from([1, 2, 3, 4, 5, 29, 30, 31, 32, 61, 62, 63, 64, 93, 124, 186, 250])
    size, *levels = data.draw(st.lists(st.tuples(sides, sides), min_size=2, max_size=4))
    rng = np.random.default_rng(size)
    images = rng.integers(0, 256, (2, *size, data.draw(st.sampled_from([1, 3]))), np.uint8)
    given, model = images / 255 if data.draw(st.booleans()) else images, random_model(rng, (1, 1))
    (hits,) = every_window(fast_device, given, tuple(levels), [model], (8, 8), (8, 8), NATIVE)
    assert_allclose(hits.margin, area_margins(images, levels, model, (8, 8)), atol=SCORE_TOLERANCE, rtol=0)


@pytest.mark.boundscheck
@given(st.data())
def test_any_scan(fast_device, data):
    def pair(lowest, highest):
        return data.draw(st.tuples(st.integers(lowest, highest), st.integers(lowest, highest)))

    size, cell = pair(1, 90), pair(2, 6)
    rng = np.random.default_rng(size)
    spec = data.draw(st.sampled_from([vo.HogSpec(), vo.HogSpec(cell, np.multiply(cell, 2), pair(2, 9), bins=5)]))
    images = rng.integers(0, 256, (data.draw(st.integers(1, 2)), *size, data.draw(st.sampled_from([1, 3]))), np.uint8)
    models = [random_model(rng, pair(1, 4), spec) for _ in range(2)]
    assert_scan(fast_device, images, (size, pair(1, 90), pair(1, 40)), models, pair(2, 17), pair(0, 20))


@pytest.mark.boundscheck
@pytest.mark.parametrize("channels", [1, 3])
def test_area_pyramid_equals_the_primitives_composed(device, rng, channels):
    image = rng.integers(0, 256, (30, 45, channels), np.uint8)
    levels, model = ((33, 50), (19, 29), (9, 13)), random_model(rng, (2, 2))
    (hits,) = every_window(device, image[None], levels, [model], (8, 8), (8, 8), NATIVE)
    for level, shape in enumerate(levels):
        resized = vo.resize(image.astype(np.float32), shape, channel_axis=-1).astype(float) / 255
        # One more block all round, so that the border's own neighbours are repeated too.
        padded = np.pad(resized, ((16, 16), (16, 16), (0, 0)), "edge")
        expected = vo.score_windows(vo.hog_blocks(padded, channel_axis=-1)[1:-1, 1:-1], model)
        assert_allclose(hits.margin[hits.level == level], expected.ravel(), atol=SCORE_TOLERANCE, rtol=0)


@pytest.mark.boundscheck
@pytest.mark.parametrize("budget", [40_000, 400_000])
@pytest.mark.parametrize("stride", [(8, 8), (4, 12)])
def test_a_small_budget_changes_no_bit(fast_device, rng, monkeypatch, budget, stride):
    images = rng.integers(0, 256, (3, 200, 330, 3), np.uint8)
    args = (images, ((200, 330), (120, 198)), [random_model(rng, (5, 2)), random_model(rng, (2, 3))], stride, (8, 8))
    expected = every_window(fast_device, *args, NATIVE)
    expected_blocks = fast_device.get(vo.hog_blocks(fast_device.put(images), channel_axis=-1))
    backend = operand(fast_device.put(images), "images").backend
    small = backend.BUDGET._replace(chunk_bytes=budget, tile_bytes=budget)
    monkeypatch.setattr(backend, "BUDGET", small)
    for found, wanted in zip(every_window(fast_device, *args, NATIVE), expected, strict=True):
        assert_array_equal(found, wanted)
    assert_array_equal(fast_device.get(vo.hog_blocks(fast_device.put(images), channel_axis=-1)), expected_blocks)


@pytest.mark.boundscheck
@pytest.mark.parametrize("shape", [(6480, 11520), (200, 2_000_000), (2_000_000, 100)])
@pytest.mark.parametrize("stride", [(8, 8), (4, 4)])
def test_tiles_stay_within_the_budget(shape, stride):
    budget = scan_plan.Budget(16 << 20, 64 << 20, 0)
    plan = planning.plan_scan((shape,), Levels((shape,)), vo.HogSpec(), ((15, 7),), stride, (0, 0), NATIVE, budget)
    assert max(chunk.grid.blocks for chunk in plan.chunks) * 36 * 4 <= budget.tile_bytes
    assert plan.counts == (((shape[0] - 128) // stride[0] + 1) * ((shape[1] - 64) // stride[1] + 1),)


def test_every_kind_of_hog_has_its_own_kernels():
    assert tuple(KINDS) == METHODS
    for backend in (cpu_scan, cuda_module("scan")):
        assert set(backend.FEATURES) == {method for method, kind in KINDS.items() if kind.fused}
