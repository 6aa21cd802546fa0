"""From the files, folders and patterns and addresses that a user names to a list of sources."""

import collections
import dataclasses
import errno
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from visionops.io import folders
from visionops.io.images import is_image, page_count
from visionops.io.video import addresses, is_video
from visionops.io.video.addresses import Address, Source, Stream
from visionops.support.arguments import FilePath

Inputs = FilePath | Iterable[FilePath]


class Found(NamedTuple):
    """What a search came upon."""

    files: list[Source]
    skipped: collections.Counter[str]  # files of other kinds, by suffix
    fruitless: list[Path]  # the inputs that gave no file, which stay among `files` to be reported in their turn


def find_files(
    inputs: Inputs,
    excluded: Collection[Path] = (),
    live: bool | None = None,
    stream_options: Mapping[str, object] | None = None,
) -> Found:
    """Return each file once, in the order given, and those of a folder or pattern by name.

    A search does not enter the `excluded` folders. `live` and `stream_options` are for cameras and streams.
    """
    live, options = addresses.checked_options(live, stream_options)
    files: dict[Source, Source] = {}
    others: dict[Path, Path] = {}
    fruitless = []
    for item in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"inputs must be paths, got {type(item).__name__}; a Detector takes arrays")
        if stream := addresses.as_stream(item, live, options):
            files.setdefault(stream, _named_apart(stream, files))
            continue
        path = Path(item)
        if os.path.exists(path) and not path.is_dir():
            wanted = [path]
        else:
            wanted = []
            for file in _search(path, excluded):
                if _is_wanted(file):
                    wanted.append(file)
                else:
                    others[_place(file)] = file
        if not wanted:
            fruitless.append(path)
        for file in wanted or [path]:
            files.setdefault(_place(file), file)
    if (live or options) and not any(isinstance(source, Stream) for source in files):
        raise ValueError("live and stream options are for a camera or a stream, but every input is a file")
    skipped = collections.Counter(file.suffix.lower() for place, file in others.items() if place not in files)
    return Found(list(files.values()), skipped, fruitless)


def require_file(path: Path) -> None:
    """Say why a name that `find_files` kept cannot be read. A pipe or a device could block for ever."""
    if path.is_dir():
        os.listdir(path)
        raise ValueError("the folder holds no images or videos")
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "no image or video has this name or matches it")
    if not path.is_file():
        raise ValueError("it is not an ordinary file")


def _named_apart(stream: Stream, earlier: Iterable[Source]) -> Stream:
    """Two channels of one recorder may differ only in what their names leave out."""
    alike = sum(isinstance(other, Stream) and other.address == stream.address for other in earlier)
    return dataclasses.replace(stream, address=Address(f"{stream} ({alike + 1})")) if alike else stream


def _search(path: Path, excluded: Collection[Path]) -> Iterable[Path]:
    if os.path.isdir(path):
        return (file for file in folders.files_under(path, excluded) if file != path)
    if not re.search(r"[*?[]", str(path)):
        return ()
    shut = {Path(os.path.realpath(folder)) for folder in excluded} - {Path.cwd()}
    matches = folders.matches(os.path.expanduser(path))
    matches = [match for match in matches if not any(map(Path(os.path.realpath(match)).is_relative_to, shut))]
    return (file for match in matches for file in (folders.files_under(match, excluded) if match.is_dir() else [match]))


def _is_wanted(path: Path) -> bool:
    """A folder here is one that could not be listed. Of a raw photo, Pillow mostly reads only the preview."""
    return is_image(path) or is_video(path) or path.is_dir() or (path.suffix.lower() == ".dng" and page_count(path) > 0)


def _place(file: Path) -> Path:
    """The same for one file, through whichever links its folder was reached."""
    return Path(os.path.realpath(file.parent), file.name)
