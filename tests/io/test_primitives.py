"""Files, PIL images and lists in `hog`, `hog_blocks` and `resize`."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import visionops as vo
from tests.helpers.support import PHOTO

CALLS = [vo.hog, vo.hog_blocks, partial(vo.resize, shape=(20, 30))]


@pytest.mark.parametrize("call", CALLS)
def test_a_picture_is_read_as_detection_reads_it(call, photo, tmp_path):
    expected, picture = call(photo, channel_axis=-1), Image.fromarray(photo)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    for source in (PHOTO, str(PHOTO), PHOTO.read_bytes(), picture, picture.convert("RGBA"), tmp_path / "turned.png"):
        assert_array_equal(call(source), expected)
    assert_array_equal(call(picture, channel_axis=2), expected)
    grey = picture.convert("L")
    for options in ({}, {"channel_axis": -1}, {"channel_axis": None}):
        assert_array_equal(call(grey, **options), call(np.asarray(grey)))
    for axis in (0, None):
        with pytest.raises(ValueError, match="leave out channel_axis"):
            call(picture, channel_axis=axis)
    with pytest.raises(FileNotFoundError, match="missing"):
        call("missing.png")


@pytest.mark.parametrize("call", CALLS)
def test_a_list_of_one_size_is_a_batch(call, photo):
    crops = [photo[:32, :40], photo[200:232, 560:600]]
    expected = call(np.stack(crops), channel_axis=-1)
    assert_array_equal(call(crops, channel_axis=-1), expected)
    assert_array_equal(call(tuple(map(Image.fromarray, crops))), expected)
    assert_array_equal(call([Image.fromarray(crops[0]), crops[1]], channel_axis=-1), expected)
    grey = crops[1][..., 0]
    mixed = call([Image.fromarray(crops[0]), Image.fromarray(grey)])
    assert_array_equal(mixed, call(np.stack([crops[0], np.dstack([grey] * 3)]), channel_axis=-1))
    assert_array_equal(call(list(grey)), call(grey))  # its rows
    assert_array_equal(call(list(crops[0]), channel_axis=-1), expected[0])
    with pytest.raises(TypeError, match=r"one dtype, but images\[0\] is uint8 and images\[1\] uint16"):
        call([crops[0], crops[1].astype(np.uint16)], channel_axis=-1)


def test_mixed_sizes_are_resized_and_refused_by_hog(photo):
    crops = [photo[:32, :40], photo[200:290, 560:600]]
    expected = np.stack([vo.resize(crop, (20, 30), channel_axis=-1) for crop in crops])
    assert_array_equal(vo.resize(crops, (20, 30), channel_axis=-1), expected)
    assert_array_equal(vo.resize(list(map(Image.fromarray, crops)), (20, 30)), expected)
    planes = [crop.transpose(2, 0, 1) for crop in crops]
    assert_array_equal(vo.resize(planes, (20, 30), channel_axis=-3), expected.transpose(0, 3, 1, 2))
    for images in (crops, list(map(Image.fromarray, crops))):
        with pytest.raises(ValueError, match=r"one size .* images\[1\] \(90, 40, 3\); resize"):
            vo.hog(images, channel_axis=-1)


@pytest.mark.cuda
@pytest.mark.parametrize("call", CALLS)
def test_a_list_is_never_fetched_from_a_gpu(call):
    with pytest.raises(TypeError, match="stack them"):
        call([vo.to_device(np.zeros((16, 16), np.uint8))] * 2, channel_axis=None)


def test_they_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps((vo.hog, vo.resize))) == (vo.hog, vo.resize)
