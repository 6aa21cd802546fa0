import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import SCORE_TOLERANCE, layouts, random_model

SMALL = vo.HogSpec(bins=1)  # four values a block


def assert_scores(device, blocks, model, step=(1, 1)):
    found = device.get(vo.score_windows(device.put(blocks), model, stride=(8 * step[0], 8 * step[1])))
    expected = reference.score_windows(blocks, model.weights, model.bias, step)
    assert found.dtype == np.float32
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=SCORE_TOLERANCE, rtol=0)


@pytest.mark.parametrize(
    ("grid", "window", "step"),
    [
        ((5, 14), (1, 1), (1, 1)),
        ((20, 9), (8, 3), (1, 1)),
        ((21, 9), (17, 2), (2, 3)),
        ((3, 70), (2, 65), (1, 1)),
        ((24, 23), (3, 2), (5, 1)),
        ((2, 9), (3, 2), (1, 1)),
    ],
)
def test_scores_match_reference(device, rng, grid, window, step):
    assert_scores(device, rng.random((*grid, 4), np.float32), random_model(rng, window, SMALL), step)


@pytest.mark.boundscheck
@given(st.data())
def test_any_window(fast_device, data):
    sizes = [data.draw(st.integers(1, highest)) for highest in (60, 40, 35, 9, 4, 4, 11)]
    rng = np.random.default_rng(sizes)
    model = random_model(rng, sizes[2:4], vo.HogSpec(16, 16, 8, bins=sizes[6]))
    assert_scores(fast_device, rng.random((*sizes[:2], sizes[6]), np.float32), model, sizes[4:6])


def test_a_grid_of_exactly_one_window(device, rng, people):
    blocks = rng.random((15, 7, 36), np.float32)
    found = vo.detect_windows(device.put(blocks), people, threshold=-np.inf)
    assert found.boxes_xyxy.tolist() == [[0, 0, 64, 128]]
    assert_allclose(found.scores, np.sum(blocks.astype(float) * people.weights) + people.bias, atol=SCORE_TOLERANCE)


def test_layouts_and_batches(device, rng):
    blocks, model = rng.random((2, 4, 5, 4), np.float32), random_model(rng, (2, 2), SMALL)
    expected = np.array([reference.score_windows(grid, model.weights, model.bias) for grid in blocks])
    for other in layouts(blocks):
        assert_allclose(device.get(vo.score_windows(device.put(other), model)), expected, atol=SCORE_TOLERANCE)
    found = vo.detect_windows(device.put(blocks), model, threshold=np.median(expected) + 1e-3)
    assert [len(part) for part in found] == (expected > np.median(expected) + 1e-3).sum(axis=(1, 2)).tolist()


def test_every_hit_comes_back_in_grid_order(device, rng, monkeypatch):
    if device.slow:
        monkeypatch.setattr("visionops.cuda.hits.FIRST_CAPACITY", 16)
        monkeypatch.setattr("visionops.cuda.hits._FIRST_READ", 8)
    rows, columns = (7, 9) if device.slow else (301, 402)
    blocks, model = device.put(rng.random((rows, columns, 4), np.float32)), random_model(rng, (2, 3), SMALL)
    found = vo.detect_windows(blocks, model, threshold=-1e9)
    expected = [[8 * x, 8 * y, 8 * x + 32, 8 * y + 24] for y in range(rows - 1) for x in range(columns - 2)]
    assert found.boxes_xyxy.tolist() == expected
    assert_array_equal(found.scores, device.get(vo.score_windows(blocks, model)).ravel())


def test_threshold_is_inclusive_and_exact(device):
    blocks, model = (device.put(np.zeros((1, 1, 4), np.float32)), vo.Model(np.ones((1, 1, 4)), 0.25, spec=SMALL))
    counts = [len(vo.detect_windows(blocks, model, threshold=t)) for t in (0.25, 0.25 + 1e-12, 1e300, np.inf)]
    assert counts == [1, 0, 0, 0]


def test_several_models_interleave(device, rng):
    blocks = device.put(rng.random((3, 5, 4), np.float32))
    models = [random_model(rng, (3, 1), SMALL, class_id=7), random_model(rng, (1, 3), SMALL, class_id=2)]
    found = vo.detect_windows(blocks, models, stride=16, threshold=-1e9)
    corners = [(left, top, class_id) for (left, top, _, _), _, class_id in found]
    assert corners == [(0, 0, 7), (0, 0, 2), (16, 0, 7), (16, 0, 2), (32, 0, 7), (0, 16, 2), (16, 16, 2)]
    assert found[found.class_ids == 2] == vo.detect_windows(blocks, models[1], stride=16, threshold=-1e9)


def test_nan_reaches_only_the_windows_that_hold_it(device, rng):
    blocks, model = rng.random((9, 4, 4), np.float32), random_model(rng, (3, 2), SMALL)
    blocks[5, 2, 1] = np.nan
    assert_scores(device, blocks, model)
    with pytest.raises(ValueError, match="scored NaN"):
        vo.detect_windows(device.put(blocks), model)


def test_a_grid_smaller_than_the_window_has_no_hits(device, people):
    assert len(vo.detect_windows(device.put(np.ones((14, 30, 36), np.float32)), people, threshold=-1e9)) == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "error", "message"),
    [
        ((15, 7, 31), "f4", {}, ValueError, "36 weights a block, but blocks has 31"),
        ((15, 7, 36), "f4", {"stride": (8, 12)}, ValueError, "block stride 8x8, got 8x12"),
        ((15, 7, 36), "f4", {"stride": (8, 0)}, ValueError, r"stride .* got \(8, 0\)"),
        ((15, 7, 36), "f8", {}, TypeError, "float32, got float64"),
        ((3780,), "f4", {}, ValueError, "block rows, block columns"),
    ],
)
@pytest.mark.parametrize("function", [vo.score_windows, vo.detect_windows])
def test_bad_input(device, people, function, shape, dtype, options, error, message):
    with pytest.raises(error, match=message):
        function(device.put(np.zeros(shape, dtype)), people, **options)


def test_models_must_share_a_block_stride(rng, people):
    other = random_model(rng, (2, 2), vo.HogSpec(block_stride=4))
    with pytest.raises(ValueError, match=r"\(4, 4\), \(8, 8\)"):
        vo.detect_windows(np.zeros((15, 7, 36), np.float32), [people, other])


def test_windows_of_different_names_get_different_classes():
    models = [vo.Model(np.zeros((1, 1, 36)), 1, class_names=[name]) for name in ("cat", "dog")]
    found = vo.detect_windows(np.zeros((1, 1, 36), np.float32), models)
    assert (found.class_ids.tolist(), found.class_names.tolist()) == ([0, 1], ["cat", "dog"])
