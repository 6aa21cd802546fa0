"""Where results are written, so that no input and no earlier result is lost."""

import collections
import contextlib
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO


def picture_paths(images: Sequence[Path], folder: Path) -> list[Path]:
    """Return a JPEG's path in `folder` for each image. Names that would clash are numbered."""
    # Some file systems ignore case.
    own, taken = {image.stem.casefold() for image in images}, set()
    numbers: dict[str, int] = collections.defaultdict(lambda: 1)
    paths = []
    for image in images:
        name, key = image.stem, image.stem.casefold()
        while name.casefold() in taken or (name != image.stem and name.casefold() in own):
            numbers[key] += 1
            name = f"{image.stem}-{numbers[key]}"
        taken.add(name.casefold())
        paths.append(folder / f"{name}.jpg")
    return paths


def prepare(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    """Refuse, before any work is done, outputs that would destroy something. Then make their folders."""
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
            if not overwrite:
                raise FileExistsError(f"{path} exists")
    for folder in {path.parent for path in outputs}:
        if folder.is_file():
            raise NotADirectoryError(f"{folder} is not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is not writable")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
