"""Pixels of any dtype and layout become what their contiguous copy does, and that is the scale 0..255."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import visionops as vo
from tests.helpers.support import layouts
from visionops.cpu import pixels

WHITES = {"uint8": 255, "uint16": 65535, "float16": 1, "float32": 1, "float64": 1}
# Either side of a tile's rows, of its columns, and of its columns in a turned image.
SHAPES = [(2, 1, 1), (2, 33, 129), (1, 32, 128), (1, 2, 2049), (1, 65, 3)]


def usual_views(images):
    yield images
    yield from layouts(images)
    yield np.pad(images, ((0, 0), (1, 1), (2, 1), (0, 0)))[:, 1:-1, 2:-1]
    yield images[..., ::-1].copy()[..., ::-1]
    yield np.pad(images, ((0, 0), (0, 0), (0, 0), (0, 1)))[..., :-1]
    for order in ((0, 3, 1, 2), (0, 2, 1, 3)):
        yield images.transpose(order).copy().transpose(np.argsort(order))


@pytest.mark.boundscheck
@pytest.mark.parametrize("dtype", WHITES)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_layout(rng, dtype, channels):
    for shape in SHAPES:
        images = (rng.random((*shape, channels)) * WHITES[dtype]).astype(dtype)
        expected = (images.astype(np.float64) * (255 / WHITES[dtype])).astype(np.float32)
        for view in usual_views(images):
            assert_array_equal(pixels.to_pixels(view), expected)
        repeated = np.broadcast_to(images[:, :1, :, :1], images.shape)
        assert_array_equal(pixels.to_pixels(repeated), np.broadcast_to(expected[:, :1, :, :1], images.shape))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_bad_pixel_is_found_in_every_layout(rng, dtype):
    images = rng.random((2, 33, 129, 3)).astype(dtype)
    images[-1, -1, -1, -1] = np.nan
    for view in usual_views(images):
        with pytest.raises(ValueError, match="must be finite"):
            pixels.to_pixels(view)


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_what_was_bytes_is_bytes_again_unless_one_value_lies_between(rng, dtype):
    original = rng.integers(0, 256, (2, 70, 1000, 3), np.uint8)
    images = original.astype(dtype) * 257 if dtype == "uint16" else original.astype(dtype) / 255
    assert_array_equal(pixels.to_pixels(images), original, strict=True)
    images[-1, -1, -1, -1] = 1 if dtype == "uint16" else 0.5
    found = pixels.to_pixels(images)
    assert_array_equal(found.ravel()[:-1], original.ravel()[:-1])
    assert found[-1, -1, -1, -1] == np.float32(1 / 257 if dtype == "uint16" else 127.5)


@pytest.mark.parametrize("model", ["people", "people-inria"])
def test_bytes_and_floats_give_the_same_detections(photo, monkeypatch, model):
    """Which of them an image becomes depends on the others in its batch."""

    def results():
        found = vo.Detector(model, threshold=0.05).detect(photo)
        return found.boxes_xyxy, found.scores, vo.fhog(photo, channel_axis=-1), vo.hog(photo, channel_axis=-1)

    expected = results()
    monkeypatch.setattr("visionops.ops.pixels._is_ready", lambda view: False)
    callers = [f"visionops.cpu.{module}.to_pixels" for module in ("stretch", "hog.blocks", "hog.felzenszwalb")]
    as_floats = {name: Mock(side_effect=lambda images: images.astype(np.float32, order="C")) for name in callers}
    for name, convert in as_floats.items():
        monkeypatch.setattr(name, convert)
    for found, same in zip(results(), expected, strict=True):
        assert_array_equal(found, same)
    assert [name for name, convert in as_floats.items() if not convert.called] == []
