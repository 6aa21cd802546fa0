"""On a GPU the pictures of a list share launches, which must not change what is found in each."""

import dataclasses

import numpy as np
import pytest

import visionops as vo
from tests.helpers.support import random_model, random_network
from visionops.geometry import planning, pyramid, scan_plan
from visionops.structures.second_stage import SecondStage


def assert_as_alone(detector, images):
    alone = list(map(detector.detect, images))
    assert detector.detect_batch(images) == alone
    assert sum(map(len, alone)) >= len(images) // 2


@pytest.mark.boundscheck
@pytest.mark.parametrize("kind", ["linear", "two-stage", "scikit-image", "sparse"])
def test_windows_on_different_sizes_give_what_each_does_alone(device, rng, kind):
    spec = vo.HogSpec.from_skimage(cells_per_block=(1, 1)) if kind == "scikit-image" else vo.HogSpec()
    model = random_model(rng, (1, 1), spec)
    if kind == "two-stage":
        stage = SecondStage(random_network(rng, (16, 16), []), crop_shape=(16, 16), object_height=12, min_margin=-9)
        model = dataclasses.replace(model, second_stage=stage)
    shapes = [(18, 25), (1, 2), (24, 17)] if device.slow else rng.integers(1, 200, (30, 2)).tolist()
    images = [device.put(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]
    options = {"stride": 31} if kind == "sparse" else {}
    assert_as_alone(vo.Detector(model, threshold=0, levels_per_octave=2, border=0, **options), images)


def test_photographs_give_what_each_does_alone(fast_device, photo, rng):
    crops = [photo[:rows, :columns] for rows, columns in rng.integers(200, min(photo.shape[:2]), (6, 2))]
    images = [fast_device.put(own) for own in (*crops, photo[:40, :9], photo / 255, photo[::-1, :300] / 255)]
    assert_as_alone(vo.Detector([vo.load_model("people-inria"), vo.load_model("people")], threshold=0.05), images)


def test_the_limit_on_windows_is_for_each_picture():
    shapes, budget = ((20000, 20000), (20001, 20000), (20002, 20000)), scan_plan.Budget(1 << 40, 1 << 40, 0)
    layout = vo.HogSpec(), ((15, 7),), (1, 1), (0, 0), scan_plan.AREA_SAMPLING, budget
    assert planning.plan_scan(shapes, pyramid.Levels(shapes, (0, 1, 2)), *layout).counts[0] > planning.MAX_WINDOWS
    with pytest.raises(ValueError, match="scanning a 20001x20000 image"):
        planning.plan_scan(shapes, pyramid.Levels((shapes[0], (40000, 40000)), (0, 1)), *layout)
