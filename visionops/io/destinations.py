"""Where results are written, so that no input and no earlier result is lost."""

import collections
import contextlib
import os
import secrets
import stat
import sys
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO


def distinct_stems(files: Sequence[Path], reserved: Sequence[str]) -> list[str]:
    """Return each file's stem, numbered where it would clash with an earlier or a `reserved` one."""
    # Some file systems ignore case.
    own, taken = {file.stem.casefold() for file in files}, {name.casefold() for name in reserved}
    numbers: dict[str, int] = collections.defaultdict(lambda: 1)
    names = []
    for file in files:
        name, key = file.stem, file.stem.casefold()
        while name.casefold() in taken or (name != file.stem and name.casefold() in own):
            numbers[key] += 1
            name = f"{file.stem}-{numbers[key]}"
        taken.add(name.casefold())
        names.append(name)
    return names


def prepare(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool, ours: Container[str] = ()) -> None:
    """Refuse, before any work is done, outputs that would destroy something. Then make their folders.

    The absolute paths in `ours` are of this run's own unfinished work, which it may replace.
    """
    sources = {_identity(path) for path in inputs if os.path.exists(path)}
    seen = set()
    for path in outputs:
        if os.path.realpath(path) in seen:
            raise ValueError(f"{path} would be written twice")
        seen.add(os.path.realpath(path))
        if path.exists():
            if _identity(path) in sources:
                raise ValueError(f"{path} is one of the inputs, and would be overwritten")
            if not path.is_file():
                raise ValueError(f"{path} is not an ordinary file")
            if not overwrite and os.path.abspath(path) not in ours:
                raise FileExistsError(f"{path} exists")
    for folder in {path.parent for path in outputs}:
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is not writable")


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete and, if `durable`, on the disk."""
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():  # Windows could not remove a draft that was read-only
                draft.chmod(target.stat().st_mode | (stat.S_IWRITE if sys.platform == "win32" else 0))
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int | str]:
    """Under Windows some network and cloud drives number every file zero."""
    status = path.stat()
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))
