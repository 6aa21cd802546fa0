"""From the files, folders and patterns that a user names to a list of files."""

import errno
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from visionops.arguments import FilePath
from visionops.io.images import IMAGE_SUFFIXES
from visionops.io.video import VIDEO_SUFFIXES

Inputs = FilePath | Iterable[FilePath]


def find_files(inputs: Inputs, excluded: Collection[FilePath] = ()) -> list[Path]:
    """Return each file once, in the order given, and those of a folder or pattern by name.

    What does not exist, and a folder that is unreadable or yields nothing, stays in the list to be reported in its
    turn. A search does not enter the `excluded` folders.
    """
    found: dict[str, Path] = {}
    for item in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        if not isinstance(item, str | os.PathLike):
            raise TypeError(f"inputs must be paths, got {type(item).__name__}; a Detector takes arrays")
        name, seen = os.fspath(item), set(map(os.path.realpath, excluded))
        if os.path.isdir(name):
            files = list(_walk(name, seen))
        elif os.path.lexists(name) or not re.search(r"[*?[]", name):
            files = [name]
        else:
            inside = tuple(os.path.join(folder, "") for folder in seen - {os.getcwd()})
            matches = sorted(glob.glob(os.path.expanduser(name), recursive=True), key=_by_number)
            matches = [match for match in matches if not os.path.join(os.path.realpath(match), "").startswith(inside)]
            files = [
                file for match in matches for file in (_walk(match, seen) if os.path.isdir(match) else _media(match))
            ]
        for file in files or [name]:
            found.setdefault(os.path.abspath(file), Path(file))
    return list(found.values())


def require_file(path: Path) -> None:
    """Say why a name that `find_files` kept cannot be read. A pipe or a device could block for ever."""
    if path.is_dir():
        os.listdir(path)
        raise ValueError("the folder holds no images or videos")
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "no file has this name or matches it")
    if not path.is_file():
        raise ValueError("it is not an ordinary file")


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    seen.add(os.path.realpath(folder))  # links may lead in a circle
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: _by_number(entry.name))
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if not os.path.isdir(entry):
            yield from _media(entry.path)
        elif os.path.realpath(entry.path) not in seen:
            yield from _walk(entry.path, seen)


def _media(name: str) -> list[str]:
    return [name] if name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) else []


def _by_number(name: str) -> tuple[str, str]:
    """frame2 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
