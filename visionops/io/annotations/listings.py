"""What formats with one file for many images share: finding that file, and the images that it names."""

import collections
import os
from pathlib import Path
from xml.etree import ElementTree

from visionops.io.annotations import kinds, pairing, splits
from visionops.io.annotations.labels import Notes, Page, text_of
from visionops.io.images import is_image


def files_under(folder: Path, suffix: str, kind: str) -> list[Path]:
    """Return the files of one kind at any depth."""
    likely = (file for file in pairing.files_in(folder, suffix) if kinds.name_of(file, kind))  # which is quicker
    return [file for file in likely if kinds.name_of(file) == kind]


def file_of(files: list[Path], folder: Path, split: str | None, title: str) -> Path:
    """Return a split's file: Roboflow's lies in the split's folder, and others have its name or end in it."""
    if folders := splits.folders(folder, files, [], split):
        places = folders[splits.choose(split, folders, folder)]
        chosen = [file for file in files if any(map(file.is_relative_to, places))]
    elif split is None:
        chosen = files if files[0].parent == folder else []
    else:
        files = [file for file in files if file.name.startswith("instances_")] or files  # not captions or keypoints
        names = {file: file.stem.removeprefix("instances_") for file in files}
        name = splits.choose(split, {*names.values()}, folder)
        chosen = [file for file in files if names[file] == name]
    if len(chosen) != 1:
        listed = ", ".join(file.name for file in (chosen or files)[:5])
        raise ValueError(f"{folder} has {title} files; choose a split, or name the file itself: {listed}")
    return chosen[0]


def xml_of(file: Path, tag: str) -> ElementTree.Element:
    """Return the root, which must be `tag`. imglab declares Latin-1 whatever it writes, so that is not believed."""
    root = ElementTree.fromstring(text_of(file).lstrip())
    if root.tag != tag:
        raise ValueError(f"its root is <{root.tag}>, not <{tag}>")
    return root


def path_of(name: object) -> Path:
    """Return a path that any system may have written."""
    return Path(str(name).strip().replace("\\", "/"))


def located(pages: list[Page], file: Path, images: Path | None, notes: Notes) -> list[Page]:
    """Return the pages of `file` with their images' real paths in place of the names that it gives."""
    if not pages:
        raise ValueError(f"{file} lists no image")
    names = [page.image for page in pages]
    repeated = (name for name, count in collections.Counter(names).items() if count > 1)
    notes.add("read once for each of their entries were images that are listed several times", repeated)
    found = _pictures(names, file, images)
    return notes.with_images([page._replace(image=found[page.image]) for page in pages])


def _pictures(names: list[Path], file: Path, images: Path | None) -> dict[Path, Path]:
    """Return where each image is, or else where it should be."""
    root = images or _image_folder(file, names[:100])
    found = {name: root / name for name in names if os.path.isfile(root / name)}
    if lost := [name for name in dict.fromkeys(names) if name not in found]:
        # Below a folder that the caller did not name may lie another split's images, with the same names.
        homes = {root, *(root / name.parent for name in lost if ".." not in name.parts and not name.is_absolute())}
        pool = pairing.pictures_in(root) if images else [path for home in homes for path in home.glob("[!.]*")]
        spare = sorted({*filter(is_image, pool)} - {*found.values()})
        matched = pairing.match(lost, spare, root)
        if images and not found and not matched:  # Label Studio's folders are those of its server
            lost = [name for name in lost if not any(map(splits.is_split, name.parent.parts))]
            counts = collections.Counter(name.name for name in lost)
            bare = pairing.match([Path(name) for name, count in counts.items() if count == 1], spare, root)
            matched = {name: bare[Path(name.name)] for name in lost if Path(name.name) in bare}
        found |= {name: path for name, path in matched.items() if name.suffix.lower() == path.suffix.lower()}
    return {name: found.get(name, root / name) for name in names}


def _image_folder(file: Path, names: list[Path]) -> Path:
    """Return the usual place that holds most of `names`. COCO itself has train2017/ for instances_train2017.json."""
    parts = (file.stem, file.stem.partition("_")[2], file.stem.rpartition("_")[2], "")
    places = [base / inner / part for base in file.parents[:2] for inner in ("", "images", "data") for part in parts]

    def held(place: Path) -> tuple[int, int, bool]:
        whole = sum(os.path.isfile(place / name) for name in names)
        return whole, sum(os.path.isfile(place / name.name) for name in names), any(map(is_image, place.glob("*")))

    return max(dict.fromkeys([file.parent, *places]), key=held)
