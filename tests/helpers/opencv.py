"""What the tests of the OpenCV drop-in share."""

from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers.support import SCORE_TOLERANCE
from visionops.compat.opencv import HOGDescriptor_getDefaultPeopleDetector


def with_people(kind):
    hog = kind()
    hog.setSVMDetector(HOGDescriptor_getDefaultPeopleDetector())
    return hog


def assert_same(found, expected):
    assert_array_equal(found[0], expected[0], strict=True)
    assert_allclose(found[1], expected[1], atol=SCORE_TOLERANCE, rtol=0, strict=True)
