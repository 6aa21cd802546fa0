"""Pictures as people save them give the pixels of a clean file."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import visionops as vo
from visionops import boxes
from visionops.io.drawing import draw_detections
from visionops.io.images import read_image


def reread(tmp_path, picture, name, **options):
    picture.save(tmp_path / name, **options)
    return read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff", "turned.webp"])
def test_exif_rotation(tmp_path, photo, name):
    exif, crop = Image.Exif(), photo[:40, :60]
    exif[ExifTags.Base.Orientation] = 6
    assert_array_equal(reread(tmp_path, Image.fromarray(np.rot90(crop)), name, exif=exif, lossless=True), crop)


@pytest.mark.parametrize(("mode", "name"), [("RGBA", "a.PNG"), ("CMYK", "a.tif"), ("P", "a.png"), ("LA", "a.png")])
def test_modes(tmp_path, photo, mode, name):
    picture = Image.fromarray(photo[:40, :60]).convert(mode)
    assert_array_equal(reread(tmp_path, picture, name), picture.convert("RGB"))


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm"])
def test_sixteen_bits_are_not_clipped(tmp_path, photo, name):
    grey = photo[..., 1]
    deep = reread(tmp_path, Image.fromarray(grey.astype(np.uint16) * 257), name)
    found = vo.detect_people(deep)
    assert found == vo.detect_people(grey)
    assert_allclose(draw_detections(deep, found), draw_detections(grey, found))


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "été 1.JPG"), ("RGB", "a b.WEBP"), ("P", "a.gif"), ("RGBA", "a.webp"), ("P", "a.png")]
)
def test_lossy_forms_give_the_same_people(tmp_path, photo, mode, name):
    picture = Image.fromarray(photo)
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / name, quality=95)
    (result,), expected = vo.detect_files(tmp_path), vo.detect_people(photo, threshold=0.85)
    assert result.detections == vo.detect_people(tmp_path / name)
    assert (boxes.iou(expected.boxes_xyxy, result.detections.boxes_xyxy).max(axis=1) > 0.8).all()
    assert len(result.detections) <= 6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "bmp", "ppm"])
def test_a_damaged_file_never_stops_a_run(tmp_path, photo, rng, suffix):
    Image.fromarray(photo[:24, :24]).save(tmp_path / f"0.{suffix}")
    data = np.fromfile(tmp_path / f"0.{suffix}", np.uint8)
    for number in range(1, 150):
        damaged = data[: rng.choice([len(data), rng.integers(8, len(data))])].copy()
        damaged[rng.integers(min(len(damaged), 200), size=2)] = rng.integers(0, 4, 2)
        damaged.tofile(tmp_path / f"{number}.{suffix}")
    results = list(vo.detect_files(tmp_path, min_height=10**6))
    assert len(results) == 150
    assert any(result.error for result in results)


def test_a_tiny_file_that_claims_to_be_huge(tmp_path):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ValueError, match="exceeds limit"):
        read_image(path)
