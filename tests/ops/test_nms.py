import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.support import needs_gpu
from visionops.cpu.suppression import suppress
from visionops.structures.detections import best_first


def random_boxes(count, spread):
    rng = np.random.default_rng(count)
    corners, sizes = rng.integers(-spread, spread, (count, 2)), rng.lognormal(2, 1.5, (count, 2)).round()
    return vo.Detections(np.hstack([corners, corners + sizes]), rng.integers(-3, 9, count), rng.integers(-1, 1, count))


def nms(device, found, overlap=0.5, by_union=True):
    arrays = tuple(map(device.put, (found.boxes_xyxy, found.scores, found.class_ids)))
    return vo.nms(arrays, overlap, relative_to="union" if by_union else "smaller")


@pytest.mark.boundscheck
@given(st.integers(0, 800), st.sampled_from([0, 0.3, 0.65, 1]), st.booleans(), st.sampled_from([5, 100, 1e6]))
def test_matches_reference(fast_device, count, overlap, by_union, spread):
    given = random_boxes(count, spread)
    kept = given[reference.nms(given.boxes_xyxy, given.scores, given.class_ids, overlap, by_union)]
    assert nms(fast_device, given, overlap, by_union) == kept
    assert vo.nms(given, overlap, relative_to="union" if by_union else "smaller") == kept


@pytest.mark.boundscheck
def test_more_boxes_than_a_thread_block_takes(device):
    given = random_boxes(270, 20)
    assert nms(device, given, 0.3) == given[reference.nms(given.boxes_xyxy, given.scores, given.class_ids, 0.3, True)]


def test_a_dropped_box_drops_no_other(device):
    chain = vo.Detections(np.arange(9)[:, None] * (1, 0, 1, 0) + (0, 0, 4, 4), [0.0, -0.0] * 4 + [-np.inf])
    assert nms(device, chain) == chain[::2]


@needs_gpu
@pytest.mark.cuda
def test_a_gpu_keeps_the_same_of_very_many_boxes():
    given = random_boxes(200_000, 2000)
    assert vo.nms(tuple(map(vo.to_device, (given.boxes_xyxy, given.scores, given.class_ids)))) == vo.nms(given)


def test_arrays_of_any_dtype_and_layout_and_no_classes(device):
    boxes, scores = np.asfortranarray([[0, 0, 10, 10], [1, 1, 11, 11], [20, 0, 30, 10]]), np.float16([2, 3, 1])[::-1]
    assert vo.nms((device.put(boxes), device.put(scores))) == vo.Detections(boxes[1:], [3, 2])


def test_bfloat16_tensors_give_their_values(fast_device):
    torch = pytest.importorskip("torch")
    arrays = (torch.tensor(own, dtype=torch.bfloat16, device=fast_device.name) for own in ([[1, 2, 3, 4]], [0.5]))
    assert vo.nms(tuple(arrays)) == vo.Detections([[1, 2, 3, 4]], [0.5])


@pytest.mark.boundscheck
@pytest.mark.parametrize(
    ("box", "score", "message"),
    [([5, 5, 2, 9], 1, "x, y, w, h"), ([0, 0, np.inf, 1], 1, "finite"), ([0, 0, 1, 1], np.nan, "NaN")],
)
def test_bad_boxes_are_refused(device, box, score, message):
    with pytest.raises(ValueError, match=message):
        nms(device, vo.Detections([[0, 0, 9, 9], box], [2, score]))


@pytest.mark.parametrize("shapes", [[(3, 5), (3,)], [(3, 4), (2,)], [(3, 4), (3,), (3, 1)], [(4,), (4,)]])
def test_bad_shapes_are_refused(device, shapes):
    with pytest.raises(ValueError, match="must be shaped"):
        vo.nms(tuple(device.put(np.zeros(shape, np.float32)) for shape in shapes))


@pytest.mark.boundscheck
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 2, 17, 5000])
def test_the_earlier_of_equal_scores_is_the_better(rng, count, dtype):
    scores = rng.choice([-np.inf, -1, -0.0, 0.0, 0.5, np.inf, *rng.normal(size=count // 3)], count).astype(dtype)
    assert_array_equal(best_first(scores), np.argsort(-scores, kind="stable"))
    images, unused = rng.choice([-300, 0, 1, 2**40], count), np.zeros((count, 4))
    order = suppress(images, unused, scores.astype(np.float64), np.zeros(count, np.int32), 1.0, True)
    assert_array_equal(order, np.lexsort((-scores, images)))


def test_names_are_kept():
    found = vo.Detections([[0, 0, 9, 9]] * 3, [3, 2, 1], [0, 0, 1], names=["cat", "dog"])
    assert vo.nms(found).class_names.tolist() == ["cat", "dog"]
    assert vo.nms(found[:0]).names == found.names
