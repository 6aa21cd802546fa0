"""The drop-ins beside OpenCV and scikit-image, on one thread."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.testing import assert_allclose

from benchmarks.frames import check_same_boxes, frame, opencv, reference_scan
from benchmarks.report import cpu_name, require, setting, table
from benchmarks.timing import interleaved
from visionops.compat import skimage as ours
from visionops.compat.opencv import HOGDescriptor

# The sides of the window, block, block stride and cell, and the bins.
GEOMETRIES = [
    (64, 16, 8, 8, 9),
    (64, 16, 8, 8, 18),
    (64, 16, 8, 8, 120),
    (64, 16, 4, 8, 9),
    (64, 16, 16, 8, 9),
    (64, 8, 8, 8, 9),
    (32, 8, 4, 4, 9),
    (16, 4, 2, 2, 4),
    (48, 24, 8, 8, 9),
    (64, 16, 8, 4, 9),
    (64, 32, 16, 16, 9),
    (128, 128, 128, 16, 8),
    (20, 10, 5, 5, 9),
    (28, 14, 7, 7, 9),
]
STRIDES = (1, 3, 4, 9, 12, 17, 33, 64)


def _compare(name: str, theirs: Any, mine: Any, tolerance: float | None) -> tuple[Any, ...]:
    found, expected = mine(), theirs()
    if tolerance is None:
        check_same_boxes(found, expected)
    else:
        assert found.shape == expected.shape
        assert_allclose(np.abs(found - expected).max(), 0, atol=tolerance)
    del found, expected
    (first,) = interleaved(theirs, rounds=1)
    peer, own = interleaved(theirs, mine, rounds=int(np.clip(1500 / first.median, 3, 101)))
    return name, peer, own, f"**{peer.median / own.median:.1f}x**"


def _opencv_rows(cv2: Any) -> Iterator[tuple[Any, ...]]:
    large, small, kinds = frame(1080, 1920), frame(480, 640), (cv2.HOGDescriptor, HOGDescriptor)
    crop = small[190:318, 150:214].copy()
    for name, args in (
        ("`compute`, 1920x1080, every window", (large,)),
        ("`compute`, 1920x1080, stride 64x128", (large, (64, 128))),
        ("`compute`, one 64x128 crop", (crop,)),
        ("`compute`, one 64x128 crop, grey", (crop[..., 1].copy(),)),
        ("`compute`, 640x480, 100 locations", (small, None, None, [(5 * i, 3 * i) for i in range(100)])),
    ):
        yield _compare(name, *(partial(kind().compute, *args) for kind in kinds), 1e-5)
    votes = (partial(lambda hog: hog.computeGradient(large, None, None)[0], kind()) for kind in kinds)
    yield _compare("`computeGradient`, 1920x1080", *votes, 1e-5)
    for name, image in (("640x480", small), ("1920x1080", large)):
        scans = (partial(reference_scan(kind), image, winStride=(4, 4), padding=(8, 8)) for kind in kinds)
        yield _compare(f"`detectMultiScale`, {name}, stride 4, padding 8", *scans, None)


def _geometry_rows(cv2: Any) -> Iterator[tuple[Any, ...]]:
    image, kinds = frame(480, 640), (cv2.HOGDescriptor, HOGDescriptor)
    for *sides, bins in GEOMETRIES:
        hogs = [kind(*((side, side) for side in sides), bins) for kind in kinds]
        vector = np.random.default_rng(0).normal(size=hogs[0].getDescriptorSize()) / hogs[0].getDescriptorSize() ** 0.5
        for hog in hogs:
            hog.setSVMDetector(vector)
        grey = image[: sides[0], : sides[0], 1].copy()
        results = [
            _compare("", *(partial(hog.compute, grey) for hog in hogs), 1e-5),
            _compare("", *(partial(hog.compute, image, (sides[0] // 2,) * 2) for hog in hogs), 1e-5),
            _compare("", *(partial(hog.detect, image, -1e9, (sides[2],) * 2) for hog in hogs), None),
        ]
        yield *sides, bins, *(result[3].strip("*") for result in results)


def _stride_row(cv2: Any) -> Iterator[str]:
    image, hogs = frame(480, 640), [cv2.HOGDescriptor(), HOGDescriptor()]
    for hog in hogs:
        hog.setSVMDetector(HOGDescriptor.getDefaultPeopleDetector())
    for stride in STRIDES:
        yield _compare("", *(partial(hog.detect, image, -1e9, (stride, stride)) for hog in hogs), None)[3].strip("*")


def _skimage_rows() -> Iterator[tuple[Any, ...]]:
    theirs, image = require("skimage.feature"), frame(1080, 1920)
    grey = image[..., 1].copy()
    for name, pixels, options in (
        ("1920x1080 grey", grey, {}),
        ("1920x1080 grey, float64", grey / 255, {}),
        ("1920x1080 colour", image, {"channel_axis": -1}),
        ("1920x1080 colour, float64", image / 255, {"channel_axis": -1}),
        ("one 64x128 crop, grey", grey[190:318, 150:214].copy(), {}),
    ):
        yield _compare(f"`hog`, {name}", *(partial(side.hog, pixels, **options) for side in (theirs, ours)), 1e-6)


def run() -> str:
    cv2, threads = opencv(), numba.get_num_threads()
    cv2.setNumThreads(1)
    numba.set_num_threads(1)
    geometry = ("Window", "Block", "Block stride", "Cell", "Bins")
    tables = [
        table(("Call, ms", "OpenCV", "visionops", "Speed-up"), _opencv_rows(cv2)),
        table(
            (*geometry, "`compute`, one grey window", "`compute`, 640x480", "`detect`, 640x480"), _geometry_rows(cv2)
        ),
        table(("Stride", *map(str, STRIDES)), [("`detect` for people, 640x480", *_stride_row(cv2))]),
        table(("Call, ms", "scikit-image", "visionops", "Speed-up"), _skimage_rows()),
    ]
    numba.set_num_threads(threads)
    return "\n\n".join([*tables, setting(cpu_name(), "cv2", "skimage")])
