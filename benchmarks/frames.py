"""The frames and the calls that the scan suites share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from benchmarks.report import Unavailable, require
from benchmarks.timing import once
from visionops.compat.opencv import HOGDescriptor
from visionops.io.images import read_image

PHOTO = Path(__file__).parents[1] / "examples" / "pedestrians.jpg"
SIZES = {"640x480": (480, 640), "1920x1080": (1080, 1920)}


def frame(rows: int, columns: int, photo: np.ndarray | None = None) -> np.ndarray:
    """Return a photograph as BGR, repeated to fill the size, so that every size has the example's people in it."""
    photo = (read_image(PHOTO) if photo is None else photo)[:, ::-1, ::-1]
    return photo[np.arange(rows) % photo.shape[0]][:, np.arange(columns) % photo.shape[1]].copy()


def opencv() -> Any:
    cv2 = require("cv2")
    if not hasattr(cv2, "HOGDescriptor"):
        raise Unavailable("this OpenCV has no HOG")
    return cv2


def reference_scan(kind: Any = HOGDescriptor) -> Callable[[Any], Any]:
    hog = kind()
    hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
    return partial(hog.detectMultiScale, winStride=(8, 8), scale=1.05)


def check_same_boxes(found: Any, expected: Any) -> None:
    assert len(expected[0]), "a frame without people checks nothing"
    assert_array_equal(found[0], expected[0])
    assert_allclose(found[1], expected[1], atol=1e-4, rtol=0)


def new_sizes(rows: int, columns: int, put: Callable[[Any], Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of the first and of later `detect_people` calls, for 20 never-seen sizes near one."""
    vo.detect_people(put(frame(rows, columns)))
    images = [put(frame(rows + 3 * step - 31, columns + 7 * step - 73)) for step in range(1, 21)]
    first, *later = ([once(partial(vo.detect_people, image)) for image in images] for _ in range(4))
    return np.array(first), np.median(later, axis=0)
