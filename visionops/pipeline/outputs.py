"""Where results go as they arrive: a document, and annotated copies."""

import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from visionops.io import destinations
from visionops.io.drawing import draw_detections
from visionops.io.video.addresses import Address, Source, name_of
from visionops.pipeline import items
from visionops.pipeline.formats import Syntax
from visionops.pipeline.items import Result
from visionops.pipeline.journal import Journal, Mark

_MOST_JPEG_SIDE, _QUALITY = 65500, 92


def require_unchanged(path: Path, mark: Mark) -> None:
    """Refuse to go on with a document that is not as the interrupted run left it."""
    checksum, left = 0, mark.size
    if path.exists():
        with path.open("rb") as file:
            while data := file.read(min(left, 1 << 20)):
                checksum, left = zlib.crc32(data, checksum), left - len(data)
    if left or checksum != mark.checksum:
        raise ValueError(f"cannot resume, since {path} has changed since the run was interrupted")


class Document:
    """A file, or stdout, that is whole once it is closed and goes on from `mark`."""

    def __init__(self, path: Path | None, syntax: Syntax, mark: Mark) -> None:
        self.mark, self._syntax, self._owned = mark, syntax, path is not None
        self._file: BinaryIO = path.open("ab") if path else sys.stdout.buffer
        if path:
            self._file.truncate(mark.size)
        if not mark.size:
            self._add(syntax.head, 0)

    def write(self, result: Result) -> None:
        """Add a result, where a reader sees it at once."""
        if pieces := self._syntax.pieces(result):
            separator = self._syntax.separator
            self._add(separator * (self.mark.pieces > 0) + separator.join(pieces), len(pieces))

    def close(self) -> None:
        """Write the foot, which is not part of the mark."""
        self._file.write(self._syntax.foot.encode())
        self._file.close() if self._owned else self._file.flush()

    def _add(self, text: str, pieces: int) -> None:
        data = text.encode(errors="backslashreplace")
        self._file.write(data)
        self._file.flush()
        self.mark = Mark(self.mark.size + len(data), zlib.crc32(data, self.mark.checksum), self.mark.pieces + pieces)


def drawing_paths(files: Sequence[Source], folder: Path, earlier: Mapping[str, str]) -> dict[Path | Address, Path]:
    """Files keep the drawings that `earlier` runs gave them, even if others of their name have since arrived."""
    known = {name_of(file): folder / earlier[str(file)] for file in files if str(file) in earlier}
    new = {name_of(file): _suffix(file) for file in files if name_of(file) not in known}
    plain = [name if isinstance(name, Path) else Path(name.stem) for name in new]
    stems = destinations.distinct_stems(plain, [Path(name).stem for name in earlier.values()])
    return known | {name: folder / (stem + suffix) for (name, suffix), stem in zip(new.items(), stems, strict=True)}


def _suffix(source: Source) -> str:
    return ".mp4" if items.is_video_source(source) else ".tif" if items.has_frames(source) else ".jpg"


class Drawings:
    """Copies with the boxes on: a JPEG of an image, a TIFF of a file with pages, and an MP4 of a video."""

    def __init__(self, targets: Mapping[Path | Address, Path], journal: Journal, every: int) -> None:
        self._targets, self._journal, self._every = targets, journal, every
        self._frames: _FrameWriter | None = None

    def add(self, result: Result) -> Result:
        """Draw a result that has its pixels, and return it. `close` must follow a file's last frame."""
        try:
            if result.pixels is not None:
                self._write(result, draw_detections(result.pixels, result.detections))
        except OSError:  # of the disk, which the next file would meet too
            raise
        except Exception as error:
            return items.failed(result, ValueError(f"cannot draw it: {error}"))
        if result.frame is None:
            self.close()  # a damaged video's drawing must be whole before its error marks it as finished
        return result

    def close(self) -> None:
        """Finish the file of frames in hand."""
        frames, self._frames = self._frames, None
        if frames:
            frames.close()

    def _write(self, result: Result, picture: NDArray[np.uint8]) -> None:
        target = self._targets[result.path]
        if not self._frames:
            self._journal.drawing(result.path, target)
        if not result.clip:
            with destinations.replacing(target, durable=False) as file:
                _within_jpeg(picture).save(file, "JPEG", quality=_QUALITY)
            return
        if not self._frames and target.suffix == ".mp4":
            from visionops.io.video.writing import VideoWriter

            self._frames = VideoWriter(target, picture.shape[:2], result.clip.rate / self._every)
        self._frames = self._frames or _PageWriter(target)
        self._frames.write(picture, result.time or 0)


class _FrameWriter(Protocol):
    def write(self, pixels: NDArray[np.uint8], time: float) -> None: ...

    def close(self) -> None: ...


class _PageWriter:
    """A TIFF that grows a page at a time."""

    def __init__(self, path: Path) -> None:
        self._file = TiffImagePlugin.AppendingTiffWriter(path, new=True)

    def write(self, pixels: NDArray[np.uint8], time: float) -> None:
        _within_jpeg(pixels).save(self._file, "TIFF", compression="jpeg", quality=_QUALITY)
        self._file.newFrame()

    def close(self) -> None:
        self._file.close()


def _within_jpeg(pixels: NDArray[np.uint8]) -> Image.Image:
    picture = Image.fromarray(pixels)
    picture.thumbnail((_MOST_JPEG_SIDE, _MOST_JPEG_SIDE))
    return picture
