"""The drop-in, against cv2 itself where this OpenCV has HOG."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import visionops as vo
from tests.helpers import reference
from tests.helpers.opencv import assert_same, with_people
from tests.helpers.support import BLOCK_TOLERANCE, PHOTO, SCORE_TOLERANCE, data_folder, need_peers_in_colour
from visionops.compat.opencv import HOGDescriptor

IMAGES = ["image_00000009_0", "road", "positive1", "positive2", "negative1", "negative2"]


@pytest.fixture(params=["pedestrians", *IMAGES])
def path(request):
    return PHOTO if request.param == "pedestrians" else data_folder("opencv-images") / f"{request.param}.png"


@pytest.mark.parametrize("colour", [0, 1], ids=["grey", "colour"])
def test_real_images(fast_device, cv2, people, path, colour):
    if colour:
        need_peers_in_colour()
    image = cv2.imread(str(path), colour)
    given, ours, theirs = fast_device.put(image), with_people(HOGDescriptor), with_people(cv2.HOGDescriptor)

    blocks = vo.hog_blocks(given, channel_axis=-1 if colour else None)
    found = fast_device.get(blocks)
    one_block = cv2.HOGDescriptor((16, 16), (16, 16), (8, 8), (8, 8), 9, _gammaCorrection=True)
    expected = one_block.compute(image).reshape(*found.shape[:2], 2, 2, 9).swapaxes(2, 3)
    assert_allclose(found, expected.reshape(found.shape), atol=BLOCK_TOLERANCE, rtol=0)
    scores = fast_device.get(vo.score_windows(blocks, people))
    assert_allclose(scores.ravel(), theirs.detect(image, -1e9)[1], atol=SCORE_TOLERANCE, rtol=0)

    for options in (
        {"winStride": (8, 8), "scale": 1.05},
        {"winStride": (4, 4), "padding": (8, 8), "scale": 1.1},
        {"hitThreshold": -1e9, "groupThreshold": 0},
        {"hitThreshold": -1.5, "padding": (29, 5), "groupThreshold": 1},
    ):
        assert_same(ours.detectMultiScale(given, **options), theirs.detectMultiScale(image, **options))


@given(st.data())
def test_any_descriptor(fast_device, cv2, data):
    def pair(lowest, highest):
        return np.array(data.draw(st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))))

    cell, stride = pair(2, 8), pair(2, 8)
    block = cell * pair(1, 3)
    window = block + stride * pair(0, 3)
    sizes = [tuple(size.tolist()) for size in (window, block, stride, cell)]
    options = {"_gammaCorrection": data.draw(st.booleans()), "_signedGradient": data.draw(st.booleans())}
    bins = data.draw(st.integers(4, 18))  # cv2 crashes on a block of under four values
    image = np.random.default_rng(window).integers(0, 256, (*(window + pair(0, 20))[::-1], 3), np.uint8)
    grid = pair(1, 12).tolist(), pair(0, 9).tolist()
    found = HOGDescriptor(*sizes, bins, **options).compute(fast_device.put(image), *grid)
    expected = cv2.HOGDescriptor(*sizes, bins, **options).compute(image, *grid)
    assert_allclose(fast_device.get(found), expected, atol=BLOCK_TOLERANCE, rtol=0, strict=True)


@pytest.mark.parametrize(
    ("block", "cell", "bins"),
    [(16, 8, 9), (8, 4, 9), (16, 8, 18), (16, 8, 128), (2, 1, 9), (8, 8, 9)],  # beyond 128, cv2's bins are wrong
)
def test_ramps_whose_rounding_errors_all_add_up(fast_device, cv2, block, cell, bins):
    y, x = np.mgrid[-12:12, -12:12]
    ramps = np.block([[128 + a * x + b * y for a in np.arange(-8, 8, 0.5)] for b in np.arange(-8, 8, 0.5)])
    image, settings = ramps.clip(0, 255).astype(np.uint8), (*[(block, block)] * 3, (cell, cell), bins)
    found = fast_device.get(HOGDescriptor(*settings).compute(fast_device.put(image)))
    assert_allclose(found, cv2.HOGDescriptor(*settings).compute(image), atol=BLOCK_TOLERANCE, rtol=0)


def test_descriptor_order(device, rng):
    image = rng.integers(0, 256, (24, 32), np.uint8)
    blocks = reference.hog_blocks(image, vo.HogSpec(gamma=False)).reshape(2, 3, 2, 2, 9)
    expected = np.ravel([blocks[:, x : x + 2].transpose(1, 0, 3, 2, 4) for x in range(2)])
    assert_allclose(device.get(HOGDescriptor((24, 24)).compute(device.put(image))), expected, atol=BLOCK_TOLERANCE)


def test_the_built_in_weights_are_opencvs(cv2):
    assert_array_equal(HOGDescriptor.getDefaultPeopleDetector(), cv2.HOGDescriptor_getDefaultPeopleDetector())


@pytest.mark.parametrize("shape", [(101, 77, 3), (100, 100, 3), (100, 200), (60, 128), (32, 32), (1, 1)])
def test_images_that_crash_cv2_have_no_detections(device, rng, shape):
    image = device.put(rng.integers(0, 256, shape, np.uint8))
    hog = with_people(HOGDescriptor)
    assert hog.detectMultiScale(image, -1e9, winStride=(4, 4), padding=(8, 8)) == ((), ())
    assert hog.detect(image, -1e9) == ((), ())


@pytest.mark.parametrize("shape", [(32, 32), (16, 193)])
def test_descriptor_of_an_image_smaller_than_the_window(device, shape):
    with pytest.raises(ValueError, match=f"128x64 .* got {shape[0]}x{shape[1]}"):
        HOGDescriptor().compute(device.put(np.zeros(shape, np.uint8)))


def test_an_image_of_exactly_one_window(fast_device, photo):
    image = fast_device.put(photo[:128, :64])
    assert with_people(HOGDescriptor).detectMultiScale(image, -1e9, groupThreshold=0)[0].tolist() == [[0, 0, 64, 128]]


def test_zero_sizes_are_refused():
    with pytest.raises(ValueError, match="cellSize"):
        HOGDescriptor((64, 128), (16, 16), (8, 8), (0, 8), 9)
    with pytest.raises(ValueError, match=r"winStride .* got \(8, 0\)"):
        with_people(HOGDescriptor).detectMultiScale(np.zeros((128, 64), np.uint8), winStride=(8, 0))


def test_a_window_alone_takes_the_other_defaults(photo):
    full = HOGDescriptor((64, 128), (16, 16), (8, 8), (8, 8), 9)
    assert full.getDescriptorSize() == 3780
    assert_array_equal(HOGDescriptor((64, 128)).compute(photo[:128, :64]), full.compute(photo[:128, :64]))


def test_each_descriptor_keeps_its_own_threshold(device, photo):
    image = photo[200:216, 300:316]
    for clip in (0.1, 0.3, 0.1):
        found = device.get(HOGDescriptor((16, 16), _L2HysThreshold=clip).compute(device.put(image)))
        expected = reference.hog_blocks(image, vo.HogSpec(gamma=False, clip=clip)).reshape(2, 2, 9).swapaxes(0, 1)
        assert_allclose(found, expected.ravel(), atol=BLOCK_TOLERANCE)


def test_refused_weights_change_nothing_and_empty_ones_clear(photo):
    hog = with_people(HOGDescriptor)
    before = hog.detectMultiScale(photo)
    assert len(before[0])
    with pytest.raises(ValueError, match="3780 weights, or 3781 with a bias, got 1981"):
        hog.setSVMDetector(np.zeros(1981, np.float32))
    assert_same(hog.detectMultiScale(photo), before)
    hog.setSVMDetector(np.empty(0))
    assert hog.detectMultiScale(photo) == ((), ())


@pytest.mark.parametrize(
    ("image", "error"),
    [(None, TypeError), (np.zeros((128, 64)), TypeError), (np.zeros((128, 64, 4), np.uint8), ValueError)],
)
def test_bad_images(image, error):
    with pytest.raises(error, match="img must be"):
        with_people(HOGDescriptor).detectMultiScale(image)
