import gc
import itertools
import queue
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import visionops as vo
from tests.helpers.support import PHOTO, random_model, run_python

BLANK = np.zeros((24, 24, 3), np.uint8)


@pytest.fixture(scope="module")
def detector():
    return vo.Detector("people", threshold=0.3)


@pytest.fixture(scope="module")
def pan(photo):
    return [photo[180:436, 520 - 3 * index :][:, :224] for index in range(12)]


@pytest.fixture(autouse=True)
def no_reader_is_left():
    yield
    assert "visionops-reader" not in [thread.name for thread in threading.enumerate()]


def test_results_are_those_of_detect_in_order(fast_device, detector, pan):
    frames = [*pan, pan[0][..., 0], pan[1][:200].transpose(2, 0, 1), pan[2] / np.float32(255)]
    placed = [fast_device.put(frame) for frame in frames]
    expected = list(map(detector.detect, placed))
    assert all(map(len, expected))
    assert list(detector.detect_stream(placed)) == expected
    assert list(detector.detect_stream(iter(frames), device=fast_device.name)) == expected


def test_small_frames_on_each_device(device, rng):
    detector = vo.Detector(random_model(rng, (2, 2)), threshold=0.01, levels_per_octave=1, border=0)
    frames = list(rng.integers(0, 256, (2, 24, 32), np.uint8))
    expected = [detector.detect(device.put(frame)) for frame in frames]
    assert all(map(len, expected))
    assert list(detector.detect_stream(map(device.put, frames))) == expected
    assert list(detector.detect_stream(frames[:1], device=device.name)) == expected[:1]


def test_an_iterable_may_reuse_its_memory(detector, pan, tmp_path):
    def reusing():
        buffer = np.empty_like(pan[0])
        for frame in pan:
            buffer[:] = frame
            yield buffer

    first, *others = map(Image.fromarray, pan)
    first.save(tmp_path / "pages.tif", append_images=others, save_all=True)
    with Image.open(tmp_path / "pages.tif") as pages:
        for frames in (reusing(), ImageSequence.Iterator(pages)):
            pairs = list(detector.detect_stream(frames, keep_pixels=True))
            assert_array_equal([pixels for pixels, _ in pairs], pan)
            assert [found for _, found in pairs] == detector.detect_batch(pan)


def test_files_batches_and_nothing(detector, pan):
    assert list(detector.detect_stream([PHOTO, PHOTO.read_bytes()])) == [detector.detect(PHOTO)] * 2
    assert list(detector.detect_stream(np.stack(pan[:3]))) == detector.detect_batch(pan[:3])
    assert list(detector.detect_stream([])) == []


@pytest.mark.parametrize("live", [False, True])
def test_a_result_does_not_wait_for_the_next_frame(detector, pan, live):
    frames = queue.SimpleQueue()
    stream = detector.detect_stream(given(frames), live=live)
    for frame in pan[:3]:
        frames.put(frame)
        assert next(stream) == detector.detect(frame)
    frames.put(None)
    assert list(stream) == []


def given(frames):
    while (frame := frames.get(timeout=60)) is not None:
        yield frame


def test_an_endless_source_is_read_lazily_and_only_a_little_ahead(detector):
    counter, before = itertools.count(), set(threading.enumerate())
    frames = (BLANK for _ in counter)
    stream = detector.detect_stream(frames)
    assert next(counter) == 0
    assert len(list(itertools.islice(stream, 50))) == 50
    del stream
    assert 50 < next(counter) <= 51 + 16
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("visionops")]
    assert next(frames) is BLANK  # it is the caller's to close


def test_a_live_source_drops_the_frames_that_went_stale(detector):
    go, sent = threading.Event(), threading.Event()

    def camera():
        yield BLANK
        go.wait(60)
        yield from (BLANK + number for number in range(1, 100))
        sent.set()

    stream = detector.detect_stream(camera(), live=True, keep_pixels=True)
    assert next(stream)[0].max() == 0
    go.set()
    assert sent.wait(60)
    assert [pixels.max() for pixels, _ in stream] == [99]


def test_errors_come_after_the_results_before_them(detector):
    def failing():
        yield from [BLANK] * 3
        raise KeyError("the camera's own")

    for frames, kind, cause in (
        (failing(), KeyError, "camera's own"),
        ([BLANK] * 3 + [None, BLANK], ValueError, r"frames\[3\] must be one image"),
        ([BLANK] * 3 + [BLANK + np.nan, BLANK], ValueError, "NaN"),
    ):
        stream = detector.detect_stream(frames)
        assert len(list(itertools.islice(stream, 3))) == 3
        with pytest.raises(kind, match=cause):
            next(stream)


def test_bad_arguments_are_refused_at_once(detector):
    for frames in (BLANK, BLANK[..., 0], "clip.mp4", Image.fromarray(BLANK), 0):
        with pytest.raises(TypeError, match="iterable of images"):
            detector.detect_stream(frames)
    with pytest.raises(ValueError, match="device must be"):
        detector.detect_stream([], device="gpu")
    with pytest.raises(TypeError, match="live must be"):
        detector.detect_stream([], live="no")


@pytest.mark.cuda
def test_frames_on_a_gpu_where_host_ones_are_needed(detector):
    on_gpu = vo.to_device(BLANK)
    for frames, options in (([on_gpu], {"live": True}), ([on_gpu], {"device": "cpu"}), ([BLANK, on_gpu], {})):
        with pytest.raises(ValueError, match="on the host"):
            list(detector.detect_stream(frames, **options))


@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_frames(detector, photo):
    frames = (photo[200:300, 660 - index % 7 :][:, :48] for index in itertools.count())
    stream, held = detector.detect_stream(frames, keep_pixels=True), []
    assert all(len(found) for _, found in itertools.islice(stream, 100))
    tracemalloc.start()
    try:
        for _ in range(10):
            assert sum(1 for _ in itertools.islice(stream, 1000)) == 1000
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        stream.close()
    assert max(held) - held[0] < 300_000  # 16 frames in hand, or 30 bytes lost for each


@pytest.mark.slow
def test_a_source_that_never_answers_does_not_keep_python_from_exiting():
    code = """
        import threading, numpy as np, visionops as vo

        def camera():
            yield np.zeros((24, 24), np.uint8)
            threading.Event().wait()

        stream = vo.Detector("people").detect_stream(camera())
        print(next(stream))
    """
    assert run_python(code, timeout=300) == "Detections: 0"


def test_names_and_paths_are_models(people, tmp_path):
    vo.save_model(people, tmp_path / "own.npz")
    assert vo.Detector("people").models == (vo.load_model("people"),)
    mixed = vo.Detector(["people-inria", tmp_path / "own.npz", str(tmp_path / "own.npz"), people])
    assert [model.name for model in mixed.models] == ["people-inria", *["opencv-people"] * 3]
    with pytest.raises(FileNotFoundError, match="neither a file nor a built-in model: people"):
        vo.Detector("persons")


def test_the_repr_and_changed_options():
    detector = vo.Detector(["people", "people-inria"], min_height=100, stride=4, clip=False).with_threshold(0.25)
    assert repr(detector.with_options(max_height=300, clip=True)) == (
        "Detector(people: network, threshold 0.25, heights from 100 to 300 px; "
        "people-inria: two stages, threshold 0.25, heights from 100 to 300 px; stride=4)"
    )
    assert detector.heights == ((100, np.inf),) * 2
    assert repr(detector).endswith("heights from 100 px; stride=4; clip=False)")
