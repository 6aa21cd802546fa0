import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import visionops as vo
from tests.helpers.support import make_album
from visionops.io import images, sources, video
from visionops.ops.transfer import batch_on_device


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def names(*inputs, excluded=()):
    return [str(path) for path in sources.find_files(inputs, list(map(Path, excluded))).files]


def test_folders_and_patterns(folder):
    for name in (
        "a/f10.JPG",
        "a/f2.jpg",
        "a/b/x.png",
        "a/notes.txt",
        "a/._f2.jpg",
        "a/.git/y.png",
        "a/out/z.jpg",
        "[a].png",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("a/b/loop").symlink_to(folder / "a")
    assert names("a", "a/f2.jpg", excluded=["a/out"]) == ["a/b/x.png", "a/f2.jpg", "a/f10.JPG"]
    assert len(names("a/*", excluded=["a/out"])) == 3
    assert names("a/f*") == ["a/f2.jpg", "a/f10.JPG"]
    assert names("a/out", excluded=["a/out"]) == ["a/out/z.jpg"]
    assert names("[a].png", "*.gif", "a/notes.txt") == ["[a].png", "*.gif", "a/notes.txt"]


@pytest.mark.parametrize("inputs", ["w", "w/**/*.jpg", "w/**", "**/*.jpg", "w/**/**/*.jpg"])
def test_links_give_each_file_once_under_its_own_name(folder, inputs):
    Path("w/sub").mkdir(parents=True)
    for name in ("w/a.jpg", "w/sub/b.jpg"):
        Path(name).touch()
    for name, target in (("w/all", "w"), ("w/sub/up", "w"), ("w/alias", "w/sub")):
        Path(name).symlink_to(folder / target)
    assert names(inputs, "w/all/a.jpg") == ["w/a.jpg", "w/sub/b.jpg"]


@pytest.mark.parametrize("step", ["visionops.io.images.pixels_of", "visionops.Detector.detect"])
def test_an_error_of_any_type_ends_only_its_file(folder, photo, monkeypatch, step):
    make_album(folder, photo, images=2, frames=0)
    monkeypatch.setattr(step, lambda *args: 1 / 0)
    assert ["division by zero" in result.error for result in vo.detect_files(".")] == [True, True]


def test_results_are_those_of_detect_in_order(fast_device, folder, photo):
    make_album(folder, photo, frames=40)
    Image.fromarray(photo[..., 0].astype(np.uint16) * 257).save("deep.png")
    for name, value in (("float1.tif", 0.5), ("float2.tif", 9.0), ("float3.tif", 0.5)):
        Image.fromarray(np.full((80, 80), value, np.float32)).save(name)
    results = list(vo.detect_files(".", device=fast_device.name, keep_pixels=True, threshold=0.3))
    expected = [(f"{i}.png", None) for i in range(6)] + [("clip.avi", i) for i in range(40)]
    assert [(result.path.name, result.frame) for result in results[:46]] == expected
    assert [result.path.name for result in results if result.error] == ["float2.tif"]
    assert (results[6].clip, results[7].time, results[0].time) == ((40, 12.5), 0.08, None)
    assert np.abs(results[6].pixels.astype(int) - photo[180:436, 520:744]).mean() < 4  # so it is RGB
    for result in results[:47]:
        assert result.shape == result.pixels.shape[:2]
        assert len(result.detections) > 1
        assert result.detections == vo.detect_people(fast_device.put(result.pixels), threshold=0.3)
    plain = list(vo.detect_files(".", device=fast_device.name, threshold=0.3))
    assert plain == results
    assert all(result.pixels is None for result in plain)


def test_a_batch_goes_through_pinned_memory(rng):
    for count in (2, 40, 1):
        batch = list(rng.integers(0, 999, (count, 5, 7, 3), np.uint16))
        assert_array_equal(vo.to_host(batch_on_device(batch)), batch)


def test_each_fault_is_a_result(folder, photo, monkeypatch):
    make_album(folder, photo, images=1, frames=30)
    Path("cut.avi").write_bytes(Path("clip.avi").read_bytes()[:30_000])
    Path("text.mp4").write_text("no")
    Path("empty").mkdir()
    os.mkfifo("pipe.jpg")
    Path("large.png").write_bytes(bytes(1 << 20))
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 1 << 19)
    causes = {"cut.avi": "cut short", "text.mp4": "as a video", "empty": "no images", "pipe.jpg": "ordinary"}
    causes |= {"large.png": "may hold", "*.gif": "matches"}
    results = list(vo.detect_files([*causes, "0.png"]))
    errors = {str(result.path): result.error for result in results if result.error}
    assert list(errors) == list(causes)
    assert all(causes[name] in error for name, error in errors.items())
    assert results[0].frame == 0
    assert len(results[-1].detections)


def test_it_reads_only_a_little_ahead_and_stops_when_closed(folder, photo, monkeypatch):
    make_album(folder, photo, images=0, frames=1)
    read = []

    def endless(path, first, selection):
        while True:
            read.append(None)
            yield len(read) - 1, 0.0, photo[:9, :9], video.Clip(0, 1)

    monkeypatch.setattr("visionops.io.video.reading.read_frames", endless)
    before, results = set(threading.enumerate()), vo.detect_files("clip.avi")
    assert [next(results).frame for _ in range(100)] == list(range(100))
    results.close()
    assert len(read) < 130
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("module", "options", "extra"), [("av", {}, "video"), ("distributed", {"scheduler": "x"}, "dask")]
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, module, options, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        vo.detect_files("clip.avi", **options)


def test_arrays_are_not_files(photo):
    with pytest.raises(TypeError, match="must be paths"):
        vo.detect_files(photo)
