"""An image or a frame on its way through the pipeline, and the steps that any worker can take with it.

Whatever goes wrong with one file becomes that file's result, and the rest go on.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from visionops.io import images, sources
from visionops.io.video import Clip, is_video
from visionops.structures.detections import Detections


@dataclass(frozen=True)
class Result:
    """What was found in one image, page or frame.

    Attributes
    ----------
    path
        The file.
    frame
        The number of the frame or page, from 0. It is None for a single image, and for an error of the whole file.
    shape
        The upright picture's (rows, columns), or None if it could not be read.
    detections
        Empty if there was an error.
    error
        Why it could not be read or scanned, or None.
    pixels
        The picture, if it was asked for.
    clip
        For a frame, the `frames` and `rate` that the file's header states, or 0 where it states none.
    time
        For a frame of a video or an animation, the seconds since the first.
    """

    path: Path
    frame: int | None = None
    shape: tuple[int, int] | None = None
    detections: Detections = field(default_factory=Detections)
    error: str | None = None
    pixels: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    clip: Clip | None = field(default=None, repr=False)
    time: float | None = None


def failed(item: Result, error: Exception) -> Result:
    """Return an item with the cause of `error`."""
    expected = isinstance(error, MemoryError | OSError | ValueError)
    cause = getattr(error, "strerror", None) or (expected and str(error)) or repr(error)
    return replace(item, detections=Detections(), error=cause, pixels=None)


def has_frames(path: Path) -> bool:
    """Whether a file gives a result for each frame or page."""
    return is_video(path) or (path.is_file() and images.page_count(path) > 1)


def listed(files: Iterable[Path], first_frames: Mapping[Path, int]) -> Generator[Result, None, None]:
    """Yield a blank result for each image, and one with its pixels for each frame."""
    for path in files:
        try:
            sources.require_file(path)
            if not has_frames(path):
                yield Result(path)
                continue
            for number, time, pixels, clip in _frames(path, first_frames.get(path, 0)):
                yield Result(path, number, pixels.shape[:2], pixels=pixels, clip=clip, time=time)
        except Exception as error:
            yield failed(Result(path), error)


def fetched(item: Result) -> tuple[Result, bytes | None]:
    """Return an item with the bytes that it still needs, so that a worker with other files can decode it."""
    if item.error or item.pixels is not None:
        return item, None
    try:
        return item, images.file_bytes(item.path)
    except Exception as error:
        return failed(item, error), None


def decoded(item: Result, data: bytes | None) -> Result:
    """Return an item with its pixels or its error."""
    if data is None:
        return item
    try:
        pixels = images.read_image(data)
    except Exception as error:
        return failed(item, error)
    return replace(item, shape=pixels.shape[:2], pixels=pixels)


def _frames(path: Path, first: int) -> Iterator[images.Frame]:
    if not is_video(path):
        return images.read_pages(path, first)
    from visionops.io.video.reading import read_frames

    return read_frames(path, first)
