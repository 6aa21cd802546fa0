"""Where results go as they arrive: a document, and annotated copies."""

import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from visionops.io import destinations
from visionops.io.drawing import draw_detections
from visionops.io.video import VideoWriter
from visionops.pipeline.formats import Layout
from visionops.pipeline.items import Result
from visionops.pipeline.journal import Journal, Mark

_MOST_JPEG_SIDE = 65500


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

    def __init__(self, path: Path | None, layout: Layout, mark: Mark) -> None:
        self.mark, self._layout, self._owned = mark, layout, path is not None
        self._file: BinaryIO = path.open("ab") if path else sys.stdout.buffer
        if path:
            self._file.truncate(mark.size)
        if not mark.size:
            self._add(layout.head, 0)

    def write(self, result: Result) -> None:
        """Add a result, where a reader sees it at once."""
        if pieces := self._layout.pieces(result):
            separator = self._layout.separator
            self._add(separator * (self.mark.pieces > 0) + separator.join(pieces), len(pieces))

    def close(self) -> None:
        """Write the foot, which is not part of the mark."""
        self._file.write(self._layout.foot.encode())
        self._file.close() if self._owned else self._file.flush()

    def _add(self, text: str, pieces: int) -> None:
        data = text.encode(errors="backslashreplace")
        self._file.write(data)
        self._file.flush()
        self.mark = Mark(self.mark.size + len(data), zlib.crc32(data, self.mark.checksum), self.mark.pieces + pieces)


class Drawings:
    """A JPEG for each image and an MPEG-4 file for each video, with the boxes on."""

    def __init__(self, targets: Mapping[Path, Path], journal: Journal) -> None:
        self._targets, self._journal = targets, journal
        self._video: VideoWriter | None = None

    def write(self, result: Result) -> None:
        """Draw a result that has its pixels. `close` must come between one video and the next."""
        if result.pixels is None or result.shape is None:
            return
        target, picture = self._targets[result.path], draw_detections(result.pixels, result.detections)
        if not self._video:
            self._journal.drawing(result.path, target)
        if result.clip:
            self._video = self._video or VideoWriter(target, result.shape, result.clip.rate)
            self._video.write(picture)
            return
        shown = Image.fromarray(picture)
        shown.thumbnail((_MOST_JPEG_SIDE, _MOST_JPEG_SIDE))
        with destinations.replacing(target, durable=False) as file:
            shown.save(file, "JPEG", quality=92)

    def close(self) -> None:
        """Finish the video in hand."""
        video, self._video = self._video, None
        if video:
            video.close()
