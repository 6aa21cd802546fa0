"""An image or a frame on its way through the pipeline, and the steps that any worker can take with it."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from visionops.detections import Detections
from visionops.io import sources, video
from visionops.io.images import decode_image

MAX_FILE_BYTES = 1 << 30
FAULTS = (MemoryError, OSError, ValueError)  # of one input, after which the rest go on


@dataclass(frozen=True)
class Result:
    """What was found in one image or video frame.

    Attributes
    ----------
    path
        The file.
    frame
        The frame's number from 0, or None for an image.
    shape
        The upright picture's (rows, columns), or None if it could not be read.
    detections
        Empty if there was an error.
    error
        Why it could not be read or scanned, or None.
    pixels
        The picture, if it was asked for.
    clip
        For a frame, the `frames` and `rate` that the video's header states.
    """

    path: Path
    frame: int | None = None
    shape: tuple[int, int] | None = None
    detections: Detections = field(default_factory=Detections)
    error: str | None = None
    pixels: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    clip: video.Clip | None = field(default=None, repr=False)

    def failed(self, error: BaseException) -> "Result":
        """Return this with the cause of `error`."""
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return replace(self, error=cause, pixels=None)

    def holding(self, pixels: NDArray[Any]) -> "Result":
        """Return this with its picture."""
        return replace(self, shape=(pixels.shape[0], pixels.shape[1]), pixels=pixels)


def listed(files: Iterable[Path], first_frames: Mapping[Path, int]) -> Iterator[Result]:
    """Yield a blank result for each image, and one with its pixels for each frame."""
    for path in files:
        try:
            sources.require_file(path)
            if not video.is_video(path):
                yield Result(path)
                continue
            for number, pixels, clip in video.read_frames(path, first_frames.get(path, 0)):
                yield Result(path, number, clip=clip).holding(pixels)
        except FAULTS as error:
            yield Result(path).failed(error)


def fetched(item: Result) -> tuple[Result, bytes | None]:
    """Return an item with the bytes that it still needs, so that a worker with other files can decode it."""
    if item.error or item.pixels is not None:
        return item, None
    try:
        if (size := item.path.stat().st_size) > MAX_FILE_BYTES:
            raise ValueError(f"an image file may hold {MAX_FILE_BYTES:,} bytes, got {size:,}")
        return item, item.path.read_bytes()
    except FAULTS as error:
        return item.failed(error), None


def decoded(item: Result, data: bytes | None) -> Result:
    """Return an item with its pixels or its error."""
    try:
        return item if data is None else item.holding(decode_image(io.BytesIO(data)))
    except FAULTS as error:
        return item.failed(error)
