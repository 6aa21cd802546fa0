"""Video files, through OpenCV."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from visionops import extras

# These state their length exactly; in the others it is estimated from the duration.
_COUNTED = (".avi", ".mp4", ".m4v", ".mov")
VIDEO_SUFFIXES = (*_COUNTED, ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".mts", ".m2ts", ".3gp", ".ogv")
_USUAL_RATE = 25.0


class Clip(NamedTuple):
    """What a video's header says."""

    frames: int
    rate: float


def is_video(path: Path) -> bool:
    """Whether a file's name marks it as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def opencv() -> Any:
    """Import OpenCV, or say how to install it."""
    return extras.require("cv2", "opencv", "video")


def read_frames(path: Path, first: int = 0) -> Iterator[tuple[int, NDArray[Any], Clip]]:
    """Yield the number and upright RGB pixels of each frame from `first` on. A video that breaks off then raises."""
    cv2 = opencv()
    path.open("rb").close()  # OpenCV would not say why it cannot
    capture = cv2.VideoCapture(_name(path), cv2.CAP_FFMPEG)
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate, number = capture.get(cv2.CAP_PROP_FPS), 0
        clip = Clip(max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0), rate if 0 < rate < math.inf else _USUAL_RATE)
        while capture.grab():  # seeking is not exact, so the frames before `first` are decoded too
            if number >= first:
                done, pixels = capture.retrieve()
                if not done:
                    raise ValueError(f"cannot decode frame {number}")
                yield number, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels), clip
            number += 1
    finally:
        capture.release()
    if not number:
        raise ValueError("cannot decode it as a video")
    # An edited file may hide a few of the frames that it counts.
    if path.suffix.lower() in _COUNTED and number < 0.95 * clip.frames - 2:
        raise ValueError(f"the video breaks off after {number:,} of {clip.frames:,} frames")


class VideoWriter:
    """An MPEG-4 file that grows a frame at a time. It plays once it is closed."""

    def __init__(self, path: Path, shape: tuple[int, int], rate: float) -> None:
        self._cv2, self._path, self._frames = opencv(), path, 0
        codec = self._cv2.VideoWriter_fourcc(*"mp4v")
        self._writer = self._cv2.VideoWriter(_name(path), self._cv2.CAP_FFMPEG, codec, min(rate, 1000), shape[::-1])
        if not self._writer.isOpened():
            raise OSError(f"cannot write a video of {shape[1]}x{shape[0]} to {path}")

    def write(self, pixels: NDArray[Any]) -> None:
        """Add an RGB frame."""
        self._writer.write(self._cv2.cvtColor(pixels, self._cv2.COLOR_RGB2BGR))
        self._frames += 1

    def close(self) -> None:
        """Finish the file. OpenCV does not report a failed write, so it is read back."""
        self._writer.release()
        capture = self._cv2.VideoCapture(_name(self._path), self._cv2.CAP_FFMPEG)
        written = capture.get(self._cv2.CAP_PROP_FRAME_COUNT)
        capture.release()
        if written < self._frames:
            raise OSError(f"{self._path} could not be written in full; is the disk full?")


def _name(path: Path) -> str:
    """FFmpeg could take a relative path for an address, and OpenCV crashes on one that is not text."""
    name = os.path.abspath(path)
    if name.encode(errors="replace").decode() != name:
        raise ValueError("OpenCV needs a video's path to be valid Unicode; rename it")
    return name
