"""Splits, which are never merged, since a detector would then be scored on what it was trained on."""

import collections
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from visionops.structures.classes import folded

PICTURE_FOLDERS, LABEL_FOLDERS = ("jpegimages", "images"), ("labels", "annotations")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_WORDS = {"train", "val", "test", "trainval", "minival", *_SYNONYMS}


def is_role(name: str) -> bool:
    """Whether a folder's name says only what kind of file it holds."""
    return folded(name) in PICTURE_FOLDERS + LABEL_FOLDERS


def usual_name(name: str) -> str:
    """Return "val" for Validation, valid and CVAT's obj_valid_data alike."""
    name = re.sub(r"^obj_(.+)_data$", r"\1", folded(name))
    return _SYNONYMS.get(name, name)


def is_split(name: str) -> bool:
    """Whether a name can hardly be anything but a split's."""
    return re.sub(r"[-_ ]?\d+$", "", usual_name(name)) in _WORDS or bool(re.fullmatch("obj_.+_data", name))


def word_in(name: str) -> str | None:
    """Return the word for a split in a name such as autosplit_val or TrainSet. Valley has none."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.sub(r"(?<=[a-z])set$", "", name)))
    return next((_SYNONYMS.get(word, word) for word in words if word in _WORDS), None)


def folders(root: Path, labels: Iterable[Path], pictures: Iterable[Path], split: str | None) -> dict[str, list[Path]]:
    """Return the folders of each split that the files under `root` fall into. Most data sets have none.

    Beside the splits, any other folder with labels counts as one too.
    """
    labelled = {file.parent for file in labels}
    inner = {folder: folder.parts[len(root.parts) :] for folder in sorted(labelled | {p.parent for p in pictures})}
    names = {name for parts in inner.values() for name in parts}
    sure = {name for name in names if is_split(name)}
    # One train_station is a place, but day_train beside day_val is a split.
    likely = {name for name in names if word_in(name)}
    likely = likely if sure or len({*map(word_in, likely)}) > 1 else set()
    wrappers = names.intersection(*inner.values())  # such as training/, around train/ and val/
    sure = sure - wrappers if len(sure - wrappers) > 1 else sure
    asked = {split} & names
    found = collections.defaultdict[str, dict[Path, None]](dict)
    for folder, parts in inner.items() if asked or sure or likely else ():
        others = {name for name in parts if not is_role(name)} if folder in labelled else set()
        if name := next((name for kind in (asked, sure, likely, others) for name in parts if name in kind), None):
            found[name][Path(*folder.parts[: len(root.parts) + parts.index(name) + 1])] = None
    return {name: list(places) for name, places in found.items()}


def named(split: str, splits: Collection[str]) -> str | None:
    """Return the one of `splits` that `split` means."""
    for spelt in (str, usual_name, lambda name: word_in(name) or name):
        found = [name for name in splits if spelt(name) in (split, usual_name(split))]
        if split in found or len(found) == 1:
            return split if split in found else found[0]
    return None


def choose(split: str | None, splits: Collection[str], source: Path) -> str:
    """Return the split to read, which may go unnamed if there is only one."""
    if split is None and len(splits) == 1:
        return next(iter(splits))
    if name := split and named(split, splits):
        return name
    problem = "has several splits, so a split must be chosen" if split is None else f"has no split {split!r}"
    raise ValueError(f"{source} {problem}: it has {', '.join(sorted(splits)) or 'none'}")
