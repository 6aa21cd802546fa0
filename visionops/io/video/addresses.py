"""Cameras and network streams: how they are named, and what of a name may be shown."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from visionops.support import arguments
from visionops.support.arguments import FilePath

# FFmpeg's names for its video input devices.
_DEVICE = re.compile(r"(avfoundation|decklink|dshow|fbdev|gdigrab|lavfi|v4l2|x11grab):(.+)", re.DOTALL)
_LINUX_CAMERA = re.compile(r"/dev/(video\d+|v4l/.+)")
# pathlib makes one slash of the two. A scheme of one letter would be a drive.
_URL = re.compile(r"(?!file:)([a-z][a-z\d+]+)://?(.*)", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """A camera or a stream as results name it, with nothing that could be a password. It stands where a path would."""

    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def stem(self) -> str:
        """A name for a file about it."""
        return "-".join(re.findall(r"[^\W_]+", self.name))[:100]

    @property
    def suffix(self) -> str:
        """The extension, as a path has."""
        return PurePosixPath(self.name).suffix

    def is_absolute(self) -> bool:
        """It means the same in any folder."""
        return True


@dataclass(frozen=True)
class Stream:
    """What opens a camera or a stream. None for `live` leaves it to what the source says of its length."""

    address: Address
    url: str = field(repr=False)
    device: str | None = None
    live: bool | None = None
    options: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        return self.address.name


Source = Path | Stream


def name_of(source: Source) -> Path | Address:
    """Return what results call a source."""
    return source.address if isinstance(source, Stream) else source


def as_stream(name: FilePath, live: bool | None, options: Mapping[str, str]) -> Stream | None:
    """Return the camera or the stream that `name` stands for, if it is one."""
    text = os.fsdecode(name)
    if _LINUX_CAMERA.fullmatch(text):
        return Stream(Address(text), text, "v4l2", live, options)
    if os.path.lexists(text):
        return None
    if device := _DEVICE.fullmatch(text):
        return Stream(Address(text), device[2], device[1], live, options)
    if url := _URL.fullmatch(text):
        scheme = f"{url[1].lower()}://"
        return Stream(Address(scheme + _without_secrets(url[2])), scheme + url[2], None, live, options)
    return None


def checked_options(live: bool | None, options: Mapping[str, object] | None) -> tuple[bool | None, dict[str, str]]:
    """Return a caller's `live` and `stream_options`, with the values as the text that FFmpeg takes."""
    if not isinstance(options, Mapping | None):
        raise TypeError(f"stream_options must be a dict of FFmpeg's options, got {type(options).__name__}")
    as_text = {str(name): str(value) for name, value in (options or {}).items()}
    return None if live is None else arguments.flag(live, "live"), as_text


def _without_secrets(rest: str) -> str:
    """Cameras take passwords before an @, in the query, or as parameters in the path, and users seldom escape them."""
    credentials, _, place = rest.rpartition("@")
    if "?" in credentials or "=" in credentials:  # the @ may as well be within a parameter
        return "..."
    return re.sub(r"([?=#;&]).*", r"\1...", place, flags=re.DOTALL)
