"""Video that plays in a notebook."""

import contextlib
import os
import tempfile
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.io.datasets import load_pixels
from visionops.io.drawing import as_rgb, draw_detections
from visionops.io.sources import require_file
from visionops.io.video import USUAL_RATE, require_pyav
from visionops.pipeline.items import Result
from visionops.structures.detections import Detections
from visionops.structures.examples import Example
from visionops.support import arguments, extras
from visionops.support.arguments import FilePath

MAX_BYTES = 32 << 20  # the video is stored in the notebook, and a browser takes long to open a larger one

_Frames = Generator[tuple[NDArray[np.uint8], float | None], None, None]


def video(frames: FilePath | Iterable[Any], *, rate: float | None = None) -> Any:
    """Return a video that plays in a notebook, and is saved with it.

    Parameters
    ----------
    frames
        A video file of any kind. Or what `detect_files` or `Detector.detect_stream` yields with ``keep_pixels=True``,
        whose boxes are drawn. Or images that you have drawn on yourself. The video may take up to 32 MiB.
    rate
        Frames a second. None means the frames' own times, or 25 where they have none.
    """
    rate = None if rate is None else arguments.real(rate, "rate", 0.01, 1000)
    require_pyav()
    display = extras.require("IPython.display", "jupyter", "an inline video")
    pictures = _of_file(Path(frames)) if isinstance(frames, str | os.PathLike) else _drawn(frames)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(pictures):
        _write(path := Path(folder, "inline.mp4"), pictures, rate)
        data = path.read_bytes()
    return display.Video(
        data, embed=True, mimetype="video/mp4", html_attributes='controls loop style="max-width: 100%"'
    )


def _write(path: Path, pictures: _Frames, rate: float | None) -> None:
    from visionops.io.video.writing import VideoWriter

    writer, step = None, 1 / (rate or USUAL_RATE)
    position, before = -step, None
    with contextlib.ExitStack() as stack:
        for pixels, time in pictures:
            if writer is None:
                writer = VideoWriter(path, pixels.shape[:2], 1 / step, compact=True)
                stack.callback(writer.close)
            # A time that goes back is the next file's.
            gap = 0 if rate or time is None or before is None else time - before
            position, before = position + (gap if gap > 0 else step), time
            writer.write(pixels, position)
            if writer.size > MAX_BYTES:
                raise ValueError(
                    f"an inline video may take {MAX_BYTES:,} bytes, which this passes after {position:.0f} s. "
                    "Choose fewer frames, or write a file with visionops detect --draw"
                )
    if writer is None:
        raise ValueError("frames must hold at least one frame, got none; a generator can be used only once")


def _of_file(path: Path) -> _Frames:
    from visionops.io.video.reading import read_frames

    require_file(path)
    with contextlib.closing(read_frames(path)) as frames:
        yield from ((as_rgb(frame.pixels), frame.time) for frame in frames)


def _drawn(frames: Iterable[Any]) -> _Frames:
    for frame in frames:
        if isinstance(frame, Result) and frame.error:
            raise ValueError(f"{frame.path}: {frame.error}")
        if isinstance(frame, Detections) or (isinstance(frame, Result) and frame.pixels is None):
            raise ValueError("these results have no pictures to draw on; ask for them with keep_pixels=True")
        if isinstance(frame, Result):
            image, found, time = frame.pixels, frame.detections, frame.time
        else:
            is_pair = isinstance(frame, tuple) and len(frame) == 2 and isinstance(frame[1], Detections)
            (image, found), time = frame if is_pair else (frame, Detections()), None
        yield draw_detections(load_pixels(Example(image)), found), time
