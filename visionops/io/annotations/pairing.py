"""Finding a data set's files, and the picture that each label belongs to."""

import collections
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from visionops.io.annotations import splits
from visionops.io.folders import files_under
from visionops.io.images import is_image
from visionops.structures.classes import folded

Key = tuple[str, ...]


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files at any depth that have one of `suffixes` in any case, sorted."""
    return [file for file in _sorted_files(folder) if file.suffix.lower() in suffixes]


def pictures_in(folder: Path) -> list[Path]:
    """Return the images at any depth, sorted."""
    return list(filter(is_image, _sorted_files(folder)))


def children(folder: Path, names: Sequence[str]) -> list[Path]:
    """Return the folders in `folder` that have one of `names` in any case, in that order."""
    found = [child for child in sorted(folder.glob("*")) if folded(child.name) in names and child.is_dir()]
    return sorted(found, key=lambda child: names.index(folded(child.name)))


def twins(folder: Path, old: Sequence[str], new: Sequence[str]) -> list[Path]:
    """Return the folders whose path has one of `new` in place of one of `old`, as labels/train is to images/train."""
    turns = [turn for turn in (folder, *folder.parents) if folded(turn.name) in old]
    found = [other / folder.relative_to(turn) for turn in turns for other in children(turn.parent, new)]
    return [twin for twin in found if twin.is_dir()]


def key(path: PurePath) -> Key:
    """Return what a picture's path and its label's have in common, however each is spelt."""
    return (*_folder_key(path.parts[:-1]), folded(path.stem))


def match(names: Iterable[Path], pictures: Iterable[Path], root: Path | None = None) -> dict[Path, Path]:
    """Return the picture of each name that has one. No picture is given twice.

    With a `root`, the names are relative, and one may have more or fewer leading folders than its picture has there.
    """
    whole, endings = (collections.defaultdict[Key, list[Path]](list) for _ in range(2))
    for picture in pictures:
        whole[own := key(picture.relative_to(root) if root else picture)].append(picture)
        for start in range(1, len(own) if root else 0):
            endings[own[start:]].append(picture)

    claims = collections.defaultdict(list)
    for name in dict.fromkeys(names):
        own = key(name)
        shorter = (whole.get(own[start:]) for start in range(1, len(own) if root else 0))
        offers = whole.get(own) or endings.get(own) or next(filter(None, shorter), [])
        fits = {picture: (own in whole, *_likeness(root / name if root else name, picture)) for picture in offers}
        best = sorted(fits, key=fits.__getitem__, reverse=True)
        if len(best) > 1 and fits[best[0]] == fits[best[1]]:
            raise ValueError(f"{name} could be of {best[0]} or of {best[1]}; rename or move one of those")
        if best:
            claims[best[0]].append((fits[best[0]], name))

    found = {}
    for picture, rivals in claims.items():
        (exact, *_), name = max(rivals, key=lambda rival: rival[0])
        if len(rivals) > 1 and not exact:
            raise ValueError(f"{rivals[0][1]} and {rivals[1][1]} could both be of {picture}; give each its own folder")
        found[name] = picture
    return found


def _likeness(name: Path, picture: Path) -> tuple[bool, ...]:
    """What settles between the files of one key, the weightiest first."""
    return (
        name == picture,
        name.suffix.lower() == picture.suffix.lower(),
        len(name.parts) == len(picture.parts),
        name.stem == picture.stem,
        name.suffix == picture.suffix,
        name.parent != picture.parent,  # a file beside the picture may be a caption, or an earlier copy
        name.parent.name == picture.parent.name,
    )


@functools.lru_cache(1024)
def _folder_key(parts: Key) -> Key:
    return tuple(splits.usual_name(part) for part in parts if part != ".." and not splits.is_role(part))


def _sorted_files(folder: Path) -> list[Path]:
    files = sorted(files_under(folder)) if folder.is_dir() else []
    if closed := next((file for file in files if not file.suffix and file.is_dir()), None):
        raise PermissionError(f"cannot list the folder {closed}")
    return files
