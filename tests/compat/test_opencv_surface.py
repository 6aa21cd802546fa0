"""The rest of cv2.HOGDescriptor's surface, against cv2 itself."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import reference
from tests.helpers.opencv import assert_same, with_people
from tests.helpers.support import BLOCK_TOLERANCE, PEERS_AGREE_IN_COLOUR, PHOTO, need_peers_in_colour, run_python
from visionops import HogSpec
from visionops.compat import opencv
from visionops.compat.opencv import HOGDescriptor, groupRectangles
from visionops.structures.opencv_settings import Settings

SIZES = ((48, 96), (16, 16), (8, 8), (8, 8), 9)


@pytest.fixture
def street(photo):
    return photo[170:430, 430:730, ::-1].copy()


def test_every_public_name(cv2):
    assert {name for name in dir(cv2.HOGDescriptor()) if name[0] != "_"} <= set(dir(HOGDescriptor))
    for name in dir(cv2):
        if name.upper().startswith("HOGDESCRIPTOR_"):
            ours, theirs = getattr(opencv, name), getattr(cv2, name)
            assert_array_equal(*((ours(), theirs()) if callable(ours) else (ours, theirs)), strict=True)


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        ((), {}),
        (SIZES, {}),
        ((*SIZES, 2, 3.5, 0, 0.3, 1, 20, True), {}),
        ((), dict(zip(("_winSize", "_blockSize", "_blockStride", "_cellSize", "_nbins"), SIZES, strict=True))),
    ],
)
def test_constructors_and_attributes(cv2, args, keywords):
    ours, theirs = HOGDescriptor(*args, **keywords), cv2.HOGDescriptor(*args, **keywords)
    for name in (*Settings._fields, "svmDetector"):
        assert repr(getattr(ours, name)) == repr(getattr(theirs, name))
        with pytest.raises(AttributeError):
            setattr(ours, name, 1)
    for method in ("getDescriptorSize", "getWinSigma", "checkDetectorSize"):
        assert getattr(ours, method)() == getattr(theirs, method)()
    for extra in (0, 1):
        vector = np.linspace(-1, 1, ours.getDescriptorSize() + extra)[:, None]
        for hog in (ours, theirs):
            hog.setSVMDetector(vector)
        assert_array_equal(ours.svmDetector, theirs.svmDetector, strict=True)


def test_a_keyword_without_its_underscore():
    with pytest.raises(TypeError, match=r"_winSize.*got winSize"):
        HOGDescriptor(winSize=(64, 128))


def test_pickles_and_copies(street):
    hog = with_people(HOGDescriptor)
    for other in (pickle.loads(pickle.dumps(hog)), copy.copy(hog), copy.deepcopy(hog)):
        assert_same(other.detectMultiScale(street), hog.detectMultiScale(street))
        other.setSVMDetector([])
    assert len(hog.svmDetector) == 3781


@pytest.mark.boundscheck
@pytest.mark.parametrize("sides", [(20, 10, 5, 5), (28, 14, 7, 7), (16, 4, 2, 2), (16, 8, 8, 8)])
def test_small_images_of_any_layout(cv2, rng, sides):
    ours, theirs = (kind(*((side, side) for side in sides), 9) for kind in (HOGDescriptor, cv2.HOGDescriptor))
    image, side = rng.integers(0, 256, (70, 70, 3), np.uint8), sides[0]
    window = image[:side, :side]
    crops = [window, window[::-1, :, ::-1], window[..., :1], window[..., 1].T, image[: side + 9, : side + 17], image]
    found = [ours.compute(crop) for crop in crops * 2]  # all are kept, so that none may share memory
    for values, crop in zip(found, crops * 2, strict=True):
        assert_allclose(values, theirs.compute(crop.copy()), atol=BLOCK_TOLERANCE, rtol=0, strict=True)
    for bad, message in ((window[1:], "must hold a window"), (window[..., :2], "1 or 3"), (window[:0], "not empty")):
        with pytest.raises(ValueError, match=message):
            ours.compute(bad)


@given(st.data())
def test_any_detection(fast_device, cv2, photo, data):
    def pair(lowest, highest):
        return np.array(data.draw(st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))))

    cell, step = pair(2, 8), 2 ** pair(1, 3)
    block = cell * pair(1, 3)
    window = block + step * pair(0, 5)
    sizes = [tuple(size.tolist()) for size in (window, block, step, cell)]
    settings = (*sizes, data.draw(st.integers(4, 12)), 1, -1, 0, 0.2, data.draw(st.booleans()))
    ours, theirs = HOGDescriptor(*settings), cv2.HOGDescriptor(*settings)
    vector = np.random.default_rng(window).normal(size=ours.getDescriptorSize()) / np.sqrt(ours.getDescriptorSize())
    for hog in (ours, theirs):
        hog.setSVMDetector(vector)
    columns, rows = window + pair(0, 70)
    image = photo[200 : 200 + rows, 540 : 540 + columns, data.draw(st.sampled_from([0, slice(3)]))].copy()
    grid = {"winStride": pair(1, 40).tolist(), "padding": pair(0, 12).tolist()}
    every = {"hitThreshold": -1e9, **grid}
    assert_same(ours.detect(fast_device.put(image), **every), theirs.detect(image, **every))
    options = {"scale": data.draw(st.sampled_from([1.0, 1.13, 1.5])), "groupThreshold": data.draw(st.integers(0, 2))}
    if np.prod(grid["winStride"]) > 8:  # cv2 compares every pair of hits
        found = ours.detectMultiScale(fast_device.put(image), **every, **options)
        assert_same(found, theirs.detectMultiScale(image, **every, **options))


@pytest.mark.parametrize("stride", [(1, 1), (4, 4), (12, 12), (17, 31), (64, 128)])
def test_strides_with_the_daimler_detector(fast_device, cv2, street, stride):
    ours, theirs = HOGDescriptor(*SIZES), cv2.HOGDescriptor(*SIZES)
    for hog in (ours, theirs):
        hog.setSVMDetector(hog.getDaimlerPeopleDetector())
    image, options = (
        street[:150, 80:200].copy(),
        {"hitThreshold": -3, "winStride": stride, "padding": (8, 8), "scale": 1.2},
    )
    assert_same(ours.detectMultiScale(fast_device.put(image), **options), theirs.detectMultiScale(image, **options))
    if stride != (1, 1):
        found = fast_device.get(ours.compute(fast_device.put(image), stride))
        assert_allclose(found, theirs.compute(image, stride), atol=BLOCK_TOLERANCE, rtol=0, strict=True)


@pytest.mark.boundscheck
def test_locations(fast_device, cv2, rng, street):
    ours, theirs, image = with_people(HOGDescriptor), with_people(cv2.HOGDescriptor), street[:, :298].copy()
    points = [(-8, -8), (242, 140), (5, 5), (5, 5), *rng.integers(0, 130, (20, 2)).tolist()]
    found = fast_device.get(ours.compute(fast_device.put(image), padding=(5, 5), locations=points))
    assert_allclose(found, theirs.compute(image, None, (5, 5), points), atol=BLOCK_TOLERANCE, rtol=0, strict=True)
    options = {"hitThreshold": -4, "padding": (5, 5), "searchLocations": [(243, 0), *points, (0, -9)]}
    assert_same(ours.detect(fast_device.put(image), **options), theirs.detect(image, **options))
    assert ours.detect(fast_device.put(image), -1e9, searchLocations=[(999, 0)]) == ((), ())
    assert_array_equal(ours.compute(image, (64, 64), None, []), ours.compute(image, (64, 64)))


@pytest.mark.boundscheck
def test_locations_against_the_reference(device, rng):
    image = rng.integers(0, 256, (20, 23, 3), np.uint8)
    blocks = reference.hog_blocks(image, HogSpec(gamma=False), stride=(1, 1))[[3, 0], [7, 2]]
    found = HOGDescriptor((16, 16)).compute(device.put(image), locations=[(7, 3), (2, 0)])
    assert_allclose(device.get(found), blocks.reshape(2, 2, 2, 9).swapaxes(1, 2).ravel(), atol=BLOCK_TOLERANCE)


@pytest.mark.boundscheck
@pytest.mark.parametrize(
    ("locations", "error", "message"),
    [
        ([(0, 0), (237, 0)], ValueError, r"location \(237, 0\) leaves the image"),
        ([(0.5, 1)], TypeError, "integers"),
        ([1, 2, 3], ValueError, r"sequence of \(x, y\)"),
    ],
)
def test_bad_locations(street, locations, error, message):
    with pytest.raises(error, match=message):
        HOGDescriptor().compute(street, locations=locations)


@pytest.mark.boundscheck
@pytest.mark.parametrize("extra", [(9,), (8, 1, -1, 0, 0.2, True), (18, 1, -1, 0, 0.2, True, 64, True)])
@pytest.mark.parametrize("channels", [0, slice(3)], ids=["grey", "colour"])
def test_gradients(device, cv2, street, extra, channels):
    if channels:
        need_peers_in_colour()
    image = street[: 9 if device.slow else None, : 10 if device.slow else None, channels].copy()
    votes, slots = HOGDescriptor(*SIZES[:4], *extra).computeGradient(device.put(image), None, None, (3, 12), (2, 0))
    expected = cv2.HOGDescriptor(*SIZES[:4], *extra).computeGradient(image, None, None, (3, 12), (2, 0))
    assert_array_equal(device.get(slots), expected[1], strict=True)
    # Two votes share a magnitude, and cv2 rounds the shares differently in rows of under 16 pixels.
    magnitudes = np.maximum(expected[0].sum(axis=2, keepdims=True), 1)
    assert_allclose(device.get(votes) / magnitudes, expected[0] / magnitudes, atol=2e-6, rtol=0, strict=True)


@pytest.mark.boundscheck
def test_gradients_fill_arrays_that_fit(device, street):
    image, grad = device.put(street[:4, :5].copy()), device.put(np.zeros((4, 5, 2), np.float32))
    votes, slots = HOGDescriptor().computeGradient(image, grad, np.zeros(1))
    assert votes is grad
    assert_array_equal(device.get(grad), HOGDescriptor().computeGradient(street[:4, :5])[0])
    assert slots.shape == (4, 5, 2)
    with pytest.raises(ValueError, match="at most 256"):
        HOGDescriptor(*SIZES[:4], 300).computeGradient(image)


@pytest.mark.boundscheck
@pytest.mark.parametrize(
    "options",
    [
        {"groupThreshold": 0.1},
        {"winStride": (4, 4), "padding": (16, 16), "scale": 1.03},
        {"winStride": (4, 4), "padding": (8, 8), "hitThreshold": 0.3, "groupThreshold": 0},
        {"groupThreshold": 1e6},
    ],
)
def test_mean_shift(fast_device, cv2, photo, options):
    image = cv2.resize(photo[150:450, 400:750, slice(3) if PEERS_AGREE_IN_COLOUR else 1], None, fx=1.6, fy=1.6)
    found = with_people(HOGDescriptor).detectMultiScale(fast_device.put(image), useMeanshiftGrouping=True, **options)
    assert_same(found, with_people(cv2.HOGDescriptor).detectMultiScale(image, useMeanshiftGrouping=True, **options))
    assert bool(len(found[0])) == (options.get("groupThreshold") != 1e6)


@pytest.mark.boundscheck
def test_mean_shift_refuses_a_flood_of_hits(photo):
    with pytest.raises(ValueError, match="at most 20,000 hits"):
        with_people(HOGDescriptor).detectMultiScale(photo, -1e9, useMeanshiftGrouping=True)


def test_final_threshold(photo):
    hog = with_people(HOGDescriptor)
    ungrouped = hog.detectMultiScale(photo, finalThreshold=0)
    assert_same(ungrouped, hog.detectMultiScale(photo, 0, None, None, 1.05, 0))
    assert len(ungrouped[0]) > len(hog.detectMultiScale(photo)[0])
    with pytest.raises(TypeError, match="give either"):
        hog.detectMultiScale(photo, groupThreshold=1, finalThreshold=1)


@pytest.mark.boundscheck
@given(
    st.integers(0, 300), st.integers(-1, 3), st.sampled_from([0, 0.05, 0.2, 0.7, 5]), st.sampled_from([3, 60, 10**6])
)
def test_group_rectangles(cv2, count, least, eps, spread):
    rng = np.random.default_rng(count)
    rectangles = np.hstack(
        [rng.integers(-spread, spread, (count, 2)), rng.integers(-1, 2 * spread, (count, 2))]
    ).tolist()
    for found, expected in zip(
        groupRectangles(np.asfortranarray(rectangles), least, eps),
        cv2.groupRectangles(rectangles, least, eps),
        strict=True,
    ):
        assert_array_equal(found, expected, strict=True)


def test_a_typical_script_needs_no_opencv(cv2, photo):
    script = f"""
        import sys
        sys.modules["cv2"] = None
        import numpy as np
        from PIL import Image
        from visionops.compat.opencv import HOGDescriptor, HOGDescriptor_getDefaultPeopleDetector
        hog = HOGDescriptor()
        hog.setSVMDetector(HOGDescriptor_getDefaultPeopleDetector())
        image = np.asarray(Image.open({str(PHOTO)!r}))
        print(hog.detectMultiScale(image, winStride=(4, 4), padding=(8, 8), scale=1.05)[0].tolist())
        try:
            hog.save("unwritten.xml")
        except ImportError as error:
            print(error)
    """
    boxes, advice = run_python(script).splitlines()
    assert boxes == str(with_people(cv2.HOGDescriptor).detectMultiScale(photo, 0, (4, 4), (8, 8))[0].tolist())
    assert "pip install opencv-python-headless" in advice


@pytest.mark.boundscheck
@given(st.integers(0, 2**32 - 1), st.integers(1, 1500), st.sampled_from([0.02, 0.1, 0.2, 0.6]), st.integers(5, 400))
def test_any_density_of_rectangles(cv2, seed, count, eps, spread):
    rng = np.random.default_rng(seed)
    rectangles = rng.integers((-spread, 0, 20, 20), (spread, spread, 25 + spread // 4, 60), (count, 4), np.int32)
    for ours, theirs in zip(groupRectangles(rectangles, 1, eps), cv2.groupRectangles(rectangles, 1, eps), strict=True):
        assert_array_equal(ours, theirs)
