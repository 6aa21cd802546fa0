"""What the tests of the OpenCV drop-in share."""

import platform

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers.support import SCORE_TOLERANCE
from visionops.compat.opencv import HOGDescriptor_getDefaultPeopleDetector

COLOUR_IS_COMPARABLE = platform.machine() not in ("aarch64", "arm64")


def need_comparable_colour():
    if not COLOUR_IS_COMPARABLE:
        pytest.skip("OpenCV's Arm build picks other channels than its x86 build, whose numbers visionops gives")


def with_people(kind):
    hog = kind()
    hog.setSVMDetector(HOGDescriptor_getDefaultPeopleDetector())
    return hog


def assert_same(found, expected):
    assert_array_equal(found[0], expected[0], strict=True)
    assert_allclose(found[1], expected[1], atol=SCORE_TOLERANCE, rtol=0, strict=True)
