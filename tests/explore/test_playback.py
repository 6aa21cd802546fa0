import base64
import io
import itertools
import re

import numpy as np
import pytest

import visionops as vo
from tests.helpers.support import make_album
from visionops.explore import playback

av = pytest.importorskip("av")
pytest.importorskip("IPython")


@pytest.fixture(scope="module")
def clip(tmp_path_factory, photo):
    return make_album(tmp_path_factory.mktemp("album"), photo, images=0, frames=6) / "clip.avi"


def played(video):
    """Return the times of the frames that a browser gets, and how many pixels of each have the boxes' green."""
    (data,) = re.findall(r'<source src="data:video/mp4;base64,([^"]*)"', video._repr_html_())
    with av.open(io.BytesIO(base64.b64decode(data))) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        frames = [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in container.decode()]
    return [round(time, 3) for time, _ in frames], [((rgb[..., 1] - rgb[..., 0]) > 120).sum() for _, rgb in frames]


def test_results_are_drawn_at_their_own_times(clip):
    results = list(vo.detect_files(clip, start=0.08, every=2, keep_pixels=True))
    times, green = played(vo.explore.video(results + results))
    assert (times, min(green) > 100) == ([0, 0.16, 0.32, 0.36, 0.52, 0.68], True)
    assert played(vo.explore.video(results, rate=2))[0] == [0, 0.5, 1]


def test_a_file_a_stream_and_plain_images(clip):
    assert played(vo.explore.video(clip)) == ([0, 0.08, 0.16, 0.24, 0.32, 0.4], [0] * 6)
    frames = [result.pixels for result in vo.detect_files(clip, end=0.1, keep_pixels=True)]
    times, green = played(vo.explore.video(vo.Detector("people").detect_stream(frames, keep_pixels=True)))
    assert (times, min(green) > 100) == ([0, 0.04], True)
    assert played(vo.explore.video([frames[0][..., 0], frames[1][:99] / 255], rate=10)) == ([0, 0.1], [0, 0])


def test_what_cannot_play_is_named(clip, rng, monkeypatch):
    monkeypatch.setattr(playback, "MAX_BYTES", 10_000)
    for frames, cause in (
        (vo.detect_files(clip), "keep_pixels=True"),
        ([vo.Detections()], "keep_pixels=True"),
        (vo.detect_files("missing.mp4", keep_pixels=True), "missing.mp4: no image or video"),
        ([], "at least one frame"),
        ((rng.integers(0, 256, (32, 32), np.uint8) for _ in itertools.count()), "may take 10,000 bytes"),
    ):
        with pytest.raises(ValueError, match=cause):
            vo.explore.video(frames)
