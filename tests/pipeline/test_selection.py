"""A time range, every Nth frame and a region give the results that a whole run gives for them."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import visionops as vo
from tests.helpers.support import detect, make_album, write_video
from visionops.io.selection import Selection
from visionops.pipeline import journal

av = pytest.importorskip("av")

from visionops.io.video import seeking  # noqa: E402
from visionops.io.video.reading import read_frames  # noqa: E402


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def pan(photo):
    return [photo[200:264, 500 + i : 564 + i] for i in range(110)]


def numbers(*inputs, **options):
    return [result.error or result.frame for result in vo.detect_files(inputs, min_height=10**4, **options)]


def assert_same_frames(path, start, end, every):
    whole = [frame for frame in read_frames(path) if start <= frame.time < end][::every]
    part = list(read_frames(path, 0, Selection(start, end, every)))
    assert [frame[:2] for frame in part] == [frame[:2] for frame in whole] != []
    assert_array_equal([frame.pixels for frame in part], [frame.pixels for frame in whole])


@pytest.mark.parametrize(
    ("name", "codec", "settings", "seeks"),
    [
        ("a.mp4", "libx264", {}, True),
        ("open.mp4", "libx264", {"options": {"x264-params": "open-gop=1:b-adapt=0"}}, True),
        ("refresh.mkv", "libx264", {"options": {"x264-params": "intra-refresh=1"}}, True),
        ("uneven.mkv", "libx264", {"times": [i / 10 + i % 3 / 50 for i in range(110)]}, True),
        ("a.mov", "libx265", {"options": {"preset": "ultrafast", "x265-params": "log-level=0"}}, True),
        ("a.webm", "libvpx-vp9", {"options": {"deadline": "realtime"}}, True),
        ("a.mkv", "mjpeg", {"pix_fmt": "yuvj420p"}, True),
        ("b.mkv", "ffv1", {}, True),
        ("b.mov", "prores", {"pix_fmt": "yuv422p10le"}, True),
        ("c.mkv", "libsvtav1", {"options": {"preset": "11"}, "bit_rate": 0}, True),
        ("fields.mp4", "libx264", {"options": {"flags": "+ildct+ilme"}, "interlaced": True}, False),
        ("a.ts", "libx264", {}, False),
        ("a.avi", "mpeg4", {}, False),
    ],
)
def test_a_range_has_the_frames_numbers_and_times_of_the_whole(pan, name, codec, settings, seeks):
    path = write_video(name, pan, codec, **settings)
    assert (seeking.find_shortcut(path, 8.0) is not None) == seeks
    for start, end, every in [
        (0, 0.5, 1),
        (2.4, 6, 7),
        (4.9, 5.2, 1),
        (7.45, 99, 4),
        (7.5, 8, 1),
        (7.6, 8, 2),
        (10.9, 11, 1),
    ]:
        assert_same_frames(path, start, end, every)


def test_a_range_of_a_trimmed_file(pan):
    with av.open(write_video("a.mp4", pan)) as given, av.open("b.mp4", "w") as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        for packet in (packet for packet in given.demux() if packet.size):
            shift = int(2 / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            output.mux(packet)
    assert seeking.find_shortcut(Path("b.mp4"), 6).frames_before == 55
    assert_same_frames(Path("b.mp4"), 6, 7, 3)


def test_what_lies_outside_the_range_is_not_decoded(pan, monkeypatch):
    from visionops.io.video.decoding import Decoder

    decoded, decode = [], Decoder._decode
    monkeypatch.setattr(Decoder, "_decode", lambda *args: decoded.append(None) or decode(*args))
    assert numbers(write_video("a.mkv", pan, "mjpeg", pix_fmt="yuvj420p"), start=8, end=8.3) == [80, 81, 82]
    assert len(decoded) < 10


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        ("90", 90),
        ("1:30", 90),
        ("1:02:03.5", 3723.5),
        (".5", 0.5),
        (0.1 + 0.2, 0.3),
        (datetime.timedelta(minutes=2), 120),
    ],
)
def test_ways_to_write_a_time(time, seconds):
    assert Selection.of(time, None, 1, None).start == seconds


@pytest.mark.parametrize(
    "options",
    [
        *({"start": time} for time in (-1, "", ".", "1:75", "1m30s", ":30", np.nan, np.inf, True)),
        {"start": 5, "end": 5},
        {"every": 0},
        {"every": 2.5},
        *(
            {"region": region}
            for region in (5, (1, 2, 3), (5, 0, 5, 9), (-1, 0, 9, 9), (0.1, 0.1, 0.4, 0.4), "a,b,c,d")
        ),
        {"live": True},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        vo.detect_files("a.mp4", **options)


def test_a_range_without_frames_is_an_error(pan):
    write_video("a.mp4", pan)
    assert numbers("a.mp4", start="1:00") == ["its last frame is at 10.9 s, before the start at 60 s"]
    assert numbers("a.mp4", start=1.01, end=1.02) == ["it has no frame between 1.01 s and 1.02 s"]


def test_animations_pages_and_stills(pan):
    first, *others = map(Image.fromarray, pan[:7])
    for name in ("a.gif", "a.tif"):
        first.save(name, save_all=True, append_images=others, **{"duration": 100} if "gif" in name else {})
    first.save("a.png")
    assert numbers("a.gif", "a.tif", "a.png", start=0.1, end=0.6, every=3) == [1, 4, 0, 3, 6, None]
    assert "its last frame is at 0.6 s" in numbers("a.gif", start=1)[0]


def test_a_region_is_scanned_alone_and_its_boxes_are_in_the_whole_picture(fast_device, folder, photo):
    make_album(folder, photo, images=1, frames=3)
    results = list(vo.detect_files(".", region=(100, 20, 9999, 250), keep_pixels=True, device=fast_device.name))
    assert [result.shape for result in results] == [(260, 220)] + [(256, 224)] * 3
    for result in results:
        alone = vo.detect_people(fast_device.put(result.pixels[20:250, 100:]))
        assert 0 < len(alone) < len(vo.detect_people(result.pixels))
        assert_array_equal(result.detections.boxes_xyxy, alone.boxes_xyxy + np.float32([100, 20, 100, 20]))
    outside = [result.error for result in vo.detect_files(".", region=(300, 0, 400, 9), device=fast_device.name)]
    assert ["lies outside the picture" in error for error in outside] == [True, True]


def test_stride_is_not_mistaken_for_every(pan):
    write_video("a.mp4", pan[:2])
    with pytest.raises(ValueError, match="every=N"):
        vo.detect_files("a.mp4", stride=5)
    with pytest.warns(UserWarning, match="skips no frames. For that pass every=16"):
        assert numbers("a.mp4", model="opencv-people", stride=16) == [0, 1]


def test_the_command_and_its_drawing(folder, photo):
    make_album(folder, photo, images=0, frames=30)
    options = ("--start", "0:00.8", "--end", 2, "--every", 5, "--region", "100,20,224,250")
    assert detect("clip.avi", *options, "-o", "out.jsonl", "--draw", "drawn").exit_code == 0
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(record["frame"], record["time"]) for record in records] == [(10, 0.8), (15, 1.2), (20, 1.6)]
    assert min(found["box_xyxy"][0] for record in records for found in record["detections"]) >= 100
    with av.open("drawn/clip.mp4") as container:
        assert ([frame.time for frame in container.decode()], container.duration) == ([0, 0.4, 0.8], 1_200_000)
    assert detect("clip.avi", "--start", "soon").exit_code == 2


def test_a_run_resumes_only_with_the_same_selection(pan, monkeypatch):
    write_video("a.mp4", pan)
    same = {"--start": "7.7", "--end": "10", "--every": "3", "--region": "0,0,50,60"}

    def run(*more, **changed):
        return detect("a.mp4", *more, *(f"{name}={value}" for name, value in (same | changed).items()))

    def wrote(log, file, frame, *rest, real=journal.Journal.wrote):
        if frame == 86:
            raise KeyboardInterrupt
        real(log, file, frame, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "wrote", wrote)
        assert run("-o", "out.jsonl").exit_code == 130
    for name, value in {"--start": "7", "--end": "11", "--every": "2", "--region": "0,0,50,61"}.items():
        assert "cannot resume a run that had another" in run("-o", "out.jsonl", "--resume", **{name: value}).stderr
    assert run("-o", "out.jsonl", "--resume").exit_code == 0
    assert Path("out.jsonl").read_text() == run("--format", "jsonl").stdout
