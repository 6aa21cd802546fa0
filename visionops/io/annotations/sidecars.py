"""What formats with a label file for each image share: choosing a split's files, and finding each one's image."""

import collections
import os
import re
from collections.abc import Callable
from pathlib import Path

from visionops.io.annotations import kinds, labels, pairing, splits
from visionops.io.annotations.labels import Labelled, Notes, Page
from visionops.io.images import is_image
from visionops.structures.classes import folded


def read(
    every: list[Path],
    page_of: Callable[[Path], Page],
    folder: Path,
    split: str | None,
    images: Path | None,
    notes: Notes,
) -> Labelled:
    """Return the images of `every` label file, or those of one split. `page_of` gives the name that a file states."""
    files = _chosen(every, folder, split, notes)
    if split is None:
        notes.add("left out were label files outside the split", sorted({*every} - {*files}))
    root, pictures = _pictures(folder, images)
    pages, found, known = {}, {}, set(pictures)
    for file in files:
        page, own = page_of(file), file.relative_to(folder)
        # A path to another folder is taken at its word, unless the label file has been renamed since.
        stated = Path(os.path.abspath(file.parent / page.image))
        if not images and page.image.parent.parts and stated.stem == file.stem and os.path.isfile(stated):
            found[own] = stated
        # A copy of an image that is known to exist would only fill memory.
        pages[own] = page._replace(data=None) if own in found or _own_name(file, stated) in known else page

    # Renaming a pair of files leaves the old name inside, so the label file's own name comes first.
    for name_of in (_own_name, lambda file, stated: file.parent / stated.name):
        names = {file: name_of(file, page.image) for file, page in pages.items() if file not in found}
        matched = pairing.match(names.values(), sorted({*pictures} - {*found.values()}), root)
        found |= {file: matched.pop(name) for file, name in names.items() if name in matched}
    kept = {
        file: page._replace(image=found[file], data=None) if file in found else page._replace(image=folder / file)
        for file, page in pages.items()
        if file in found or page.data
    }
    if not kept:
        return Labelled(notes.with_images([page._replace(image=root / page.image) for page in pages.values()]), {})
    notes.add("left out were label files with no image", (folder / file for file in pages if file not in kept))
    stems, used = {pairing.key(file)[-1] for file in {*every} - {*files}}, {*found.values()}
    homes = {picture.parent for picture in used}
    spare = (p for p in pictures if p.parent in homes and p not in used and pairing.key(p)[-1] not in stems)
    notes.add(f"left out were images with no {every[0].suffix[1:].upper()} file", spare)
    return Labelled(list(kept.values()), {})


def _own_name(file: Path, stated: Path) -> Path:
    bare = file.with_suffix("")
    return bare if is_image(bare) else file.with_suffix(stated.suffix if is_image(stated) else file.suffix)


def _pictures(folder: Path, images: Path | None) -> tuple[Path, list[Path]]:
    """Return the first of the usual places that has pictures, and those."""
    inside, beside = (pairing.children(base, splits.PICTURE_FOLDERS) for base in (folder, folder.parent))
    twins = pairing.twins(folder, splits.LABEL_FOLDERS, splits.PICTURE_FOLDERS)
    for place in [images] if images else [*inside, folder, *twins, *beside]:
        if pictures := pairing.pictures_in(place):
            return place, pictures
    return (images, []) if images else (folder.parent, sorted(filter(is_image, folder.parent.glob("[!.]*"))))


def _chosen(files: list[Path], folder: Path, split: str | None, notes: Notes) -> list[Path]:
    """Splits are lists, which belong in ImageSets/Main, or else folders."""
    texts, lists = pairing.files_in(folder, ".txt"), collections.defaultdict(list)
    main = {file: file.parents[2] for file in texts if file.parent.as_posix().lower().endswith("/imagesets/main")}
    loose = [file for file in texts if file.parent in (folder, folder / "ImageSets") and splits.is_split(file.stem)]
    roots = main or {file: folder for file in loose if kinds.name_of(file, kinds.LIST, kinds.WORDS)}
    for file in roots:
        lists[file.stem].append(file)
    # Beside train.txt, cat_train.txt is that of one class.
    names = [name for name in lists if name == split or not any(name.endswith(f"_{other}") for other in lists)]
    if names:
        listings = lists[splits.choose(split, names, folder)]
        return notes.once([file for listing in listings for file in _listed(listing, roots[listing], files)])
    folders = splits.folders(folder, files, [], split)
    if not folders and split is None:
        return files
    places = folders[splits.choose(split, folders, folder)]
    return [file for file in files if any(map(file.is_relative_to, places))]


def _listed(listing: Path, root: Path, files: list[Path]) -> list[Path]:
    """A line is a name, perhaps with the image's ending, and in the list of one class a flag."""
    suffix, files = files[0].suffix.lower(), [file for file in files if file.is_relative_to(root)]
    stems, names = {folded(file.stem) for file in files}, []
    for line in labels.lines_of(listing):
        line = line.replace("\\", "/")
        line = line if folded(line.rpartition("/")[2]) in stems else re.sub(r"\s+-?[01]$", "", line)
        has_ending = is_image(Path(line)) and folded(Path(line).name) not in stems
        names.append(Path(line).with_suffix(suffix) if has_ending else Path(line + suffix))
    found = pairing.match(names, files, root)
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"{listing} names {missing[0].with_suffix('')}, which has no {suffix[1:].upper()} file in {root}"
        )
    if not names:
        raise ValueError(f"{listing} names no image")
    return [found[name] for name in names]
