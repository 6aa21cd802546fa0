"""The built-in people model, on pictures that it never learnt from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import visionops as vo
from tests.helpers.support import PEDESTRIANS
from visionops.geometry import boxes

ASTRONAUT, CAMERAMAN = np.array([[20, 15, 365, 512]]), np.array([[0, 62, 330, 512]])


@pytest.fixture(scope="module")
def data():
    return pytest.importorskip("skimage.data")


def assert_finds(found, true):
    assert len(found) == len(true)
    assert (boxes.iou(found.boxes_xyxy, true).max(axis=0) > 0.6).all()


def test_it_is_the_default_and_finds_pedestrians(fast_device, photo):
    found = vo.detect_people(fast_device.put(photo))
    assert found == vo.Detector(vo.load_model("people")).detect(fast_device.put(photo))
    assert_finds(found, PEDESTRIANS)


def test_bgr_and_grey_find_the_same_people(photo):
    for image in (photo[..., ::-1], (photo @ (0.299, 0.587, 0.114)).round().astype(np.uint8)):
        assert_finds(vo.detect_people(image, threshold=0.7), PEDESTRIANS)


def test_it_finds_people_who_are_cut_by_the_frame_and_not_a_cat(fast_device, data):
    assert_finds(vo.detect_people(fast_device.put(data.astronaut())), ASTRONAUT)
    assert_finds(vo.detect_people(fast_device.put(data.camera())), CAMERAMAN)
    assert len(vo.detect_people(fast_device.put(data.cat()))) == 0


@pytest.mark.parametrize("side", [96, 200, 330, 700, 1000, 2000, 4900])
def test_a_portrait_of_any_size_up_to_24_megapixels(fast_device, data, side):
    """The score varies with the size, and at some is just under the default threshold."""
    image = fast_device.put(vo.resize(data.astronaut(), (side, side), channel_axis=-1))
    assert_finds(vo.detect_people(image, threshold=None if side >= 512 else 0.7), ASTRONAUT * side / 512)


def test_people_of_about_32_pixels(fast_device, photo):
    found = vo.detect_people(fast_device.put(vo.resize(photo, (192, 256), channel_axis=-1)), threshold=0.5)
    tall_enough = PEDESTRIANS[boxes.sizes(PEDESTRIANS)[:, 1] >= 3 * 28] / 3
    assert len(tall_enough) == 5
    assert (boxes.iou(found.boxes_xyxy, tall_enough).max(axis=0) > 0.5).all()


def test_devices_agree(fast_device, photo):
    found, expected = (vo.detect_people(image, threshold=0.05) for image in (fast_device.put(photo), photo))
    assert_allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=0.01)
    assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize("unit", [np.uint8(1), np.float32(1 / 255)])
def test_a_batch_is_its_images(fast_device, photo, unit):
    images = np.stack([photo, np.zeros_like(photo), photo[:, ::-1], photo[::-1]] * 3) * unit
    detector = vo.Detector(vo.load_model("people"), threshold=0.01)
    assert detector.detect_batch(fast_device.put(images)) == [detector.detect(fast_device.put(one)) for one in images]


def test_a_crowd_is_not_capped(fast_device, photo):
    crowd = np.tile(photo[184:304, 552:616], (20, 60, 1))
    found = vo.detect_people(fast_device.put(crowd), threshold=0.5)
    assert len(np.unique(boxes.centres(found.boxes_xyxy) // (64, 120), axis=0)) == 1200


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (1, 500), (500, 1), (64, 20), (300, 300)])
@pytest.mark.parametrize("value", [0, 128, 255])
def test_small_and_blank_images_hold_nobody(fast_device, shape, value):
    assert len(vo.detect_people(fast_device.put(np.full(shape, value, np.uint8)))) == 0
