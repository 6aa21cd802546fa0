"""Image files, through Pillow: the one route from a path, bytes or a PIL image to pixels."""

import contextlib
import functools
import importlib
import io
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from visionops.io.pictures import is_sideways, pages_of, pixels_of
from visionops.io.selection import EVERYTHING, Selection
from visionops.io.video import Clip

MAX_FILE_BYTES = 1 << 30
Picture = str | os.PathLike[str] | bytes | Image.Image

# These count as images even where they cannot be decoded, so that phone photos are reported rather than skipped.
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
# Pillow knows these, but has no decoder for them or runs another program.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")


class Frame(NamedTuple):
    """A frame of a video or an animation, or a page."""

    number: int
    time: float | None  # seconds from the first frame
    pixels: NDArray[Any]
    clip: Clip


def is_image(path: os.PathLike[str]) -> bool:
    """Whether a file's name marks it as an image."""
    return os.path.splitext(path)[1].lower() in _suffixes()


def is_picture(image: object) -> bool:
    """Whether `image` is a path, a file's bytes or a PIL image, rather than an array."""
    return isinstance(image, (str, bytes, Image.Image)) or hasattr(image, "__fspath__")


def read_image(source: Picture) -> NDArray[Any]:
    """Return a picture as a viewer shows it, grey or RGB, at the depth that it was saved in."""
    if isinstance(source, Image.Image):
        with _explained(""):
            return pixels_of(source)
    with _explained("" if isinstance(source, bytes) else f"{os.fspath(source)}: "):
        data = source if isinstance(source, bytes) else file_bytes(Path(source))
        picture = _open(io.BytesIO(data))
        if (count := len(pages_of(picture))) > 1:
            raise ValueError(
                f"it has {count:,} pages or frames; detect_files takes them all, and a PIL image is read at "
                "the one that it is on"
            )
        return pixels_of(picture)


def page_count(path: Path) -> int:
    """Return how many pages or frames a file has, from its headers, or 0 if it cannot be read."""
    try:
        with path.open("rb") as file:
            return len(pages_of(_open(file)))
    except Exception:  # reading it will say why
        return 0


def read_pages(path: Path, first: int = 0, selection: Selection = EVERYTHING) -> Generator[Frame, None, None]:
    """Yield the selected pages of a file, or frames of an animation, from number `first` on."""
    with _explained(""), path.open("rb") as file:
        picture, milliseconds = _open(file), 0.0
        pages, is_chosen, any_chosen = pages_of(picture), selection.chooser(), False
        for number, page in enumerate(pages):
            picture.seek(page)
            pixels = pixels_of(picture)
            duration = picture.info.get("duration")
            time = None if duration is None else round(milliseconds / 1000, 6)
            any_chosen |= (chosen := is_chosen(time))
            if chosen and number >= first:
                yield Frame(number, time, pixels, Clip(len(pages), 0.0))
            milliseconds += duration or 0
        if not any_chosen:
            raise selection.no_frames(time or 0)


def upright_shape(path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the (rows, columns) that `read_image` would give, from the file's header."""
    with _explained(f"{os.fspath(path)}: "), open(path, "rb") as file:
        picture = _open(file)
        pages_of(picture)
        return picture.size if is_sideways(picture) else picture.size[::-1]


def file_bytes(path: Path) -> bytes:
    """Return an image file's contents."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"an image file may hold {MAX_FILE_BYTES:,} bytes, got {size:,}")
    return path.read_bytes()


@functools.cache
def _suffixes() -> frozenset[str]:
    known = Image.registered_extensions().items()
    readable = (suffix for suffix, name in known if name in Image.OPEN and name not in _NOT_DECODED)
    return frozenset((*readable, ".mpo", *_HEIF_SUFFIXES))


def _open(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(4) != b"ftyp" or file.read(4) not in _HEIF_BRANDS:
            raise ValueError("it is not an image in a format that Pillow reads") from None
    try:
        plugin = importlib.import_module("pillow_heif")
    except ImportError:
        raise ValueError("it is a HEIF photo, which needs pillow-heif: pip install pillow-heif") from None
    file.seek(0)
    return plugin.HeifImageFile(file)  # registering the plugin would change what the host's own Pillow does


@contextlib.contextmanager
def _explained(prefix: str) -> Iterator[None]:
    """On a damaged file, Pillow's decoders raise exceptions of nearly every type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.filename):
            raise
        cause = str(error) if type(error) is ValueError else f"cannot decode it: {str(error) or repr(error)}"
        raise ValueError(prefix + cause) from error
