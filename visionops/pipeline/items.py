"""An image or a frame on its way through the pipeline, and the steps that any worker can take with it.

Whatever goes wrong with one file becomes that file's result, and the rest go on.
"""

import contextlib
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from visionops.io import images, sources
from visionops.io.selection import EVERYTHING, Selection, cropped
from visionops.io.video import Clip, is_video
from visionops.io.video.addresses import Address, Source, Stream, name_of
from visionops.structures.detections import Detections


@dataclass(frozen=True)
class Result:
    """What was found in one image, page or frame.

    Attributes
    ----------
    path
        The file. For a camera or a stream, an object whose `name` and `str` are its address, without a password.
    frame
        The number of the frame or page, from 0, counting those that were left out. It is None for a single image, and
        for an error of the whole file.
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

    path: Path | Address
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


def is_video_source(source: Source) -> bool:
    """Whether PyAV reads it."""
    return isinstance(source, Stream) or is_video(source)


def has_frames(source: Source) -> bool:
    """Whether it gives a result for each frame or page."""
    return isinstance(source, Stream) or is_video(source) or (source.is_file() and images.page_count(source) > 1)


def listed(
    files: Iterable[Source], first_frames: Mapping[Source, int], selection: Selection = EVERYTHING
) -> Generator[Result, None, None]:
    """Yield a blank result for each image, and one with its pixels for each selected frame."""
    nothing_yet = Detections()  # shared, since a new one for each frame would hold up the decoder
    for source in files:
        name = name_of(source)
        try:
            if isinstance(source, Path):
                sources.require_file(source)
            if not has_frames(source):
                yield Result(name)
                continue
            with contextlib.closing(_frames(source, first_frames.get(source, 0), selection)) as frames:
                for number, time, pixels, clip in frames:
                    if selection.region:
                        cropped(pixels, selection.region)  # one error for the file, rather than one for each frame
                    yield Result(name, number, pixels.shape[:2], nothing_yet, None, pixels, clip, time)
        except Exception as error:
            yield failed(Result(name), error)


def fetched(item: Result) -> tuple[Result, bytes | None]:
    """Return an item with the bytes that it still needs, so that a worker with other files can decode it."""
    if item.error or item.pixels is not None:
        return item, None
    try:
        assert isinstance(item.path, Path), "a stream's frames come with their pixels"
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


def _frames(source: Source, first: int, selection: Selection) -> Generator[images.Frame, None, None]:
    if isinstance(source, Path) and not is_video(source):
        return images.read_pages(source, first, selection)
    from visionops.io.video.reading import read_frames

    return read_frames(source, first, selection)
