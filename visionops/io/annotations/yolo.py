"""YOLO: a text file for each image, beside it or in a folder of labels."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from visionops.io.annotations import kinds, labels, pairing, splits, yolo_rows, yolo_settings
from visionops.io.annotations.labels import NO_BOX, Label, Labelled, Notes, Page
from visionops.io.annotations.yolo_settings import Settings
from visionops.io.images import is_image, upright_shape


def is_index(file: Path) -> bool:
    """Whether a file says where a data set's images are."""
    return file.suffix.lower() in yolo_settings.SUFFIXES or _is_list(file)


def is_under(folder: Path) -> bool:
    """Whether a folder has YOLO's labels at any depth, or is the images of some."""
    return any(map(_has_rows, _texts([folder])))


def read(source: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    """Return every image of one split, of which those without a text file hold no object."""
    is_settings = source.is_file() and not _is_list(source)
    root = source if source.is_dir() else source.parent
    settings = yolo_settings.read(source) if is_settings else yolo_settings.near(root)
    if source.is_dir():
        places = _places_under(source, settings, split)
    elif is_settings:
        places = _places_named(source, settings, split)
    elif split is None:
        places = [source]
    else:
        raise ValueError(f"a list of images has no splits, got split={split!r}; name that split's own list")
    if is_settings and (root / settings.root).is_dir():
        root = Path(os.path.abspath(root / settings.root))

    pictures = notes.once([picture for place in places for picture in _pictures(place, root, images, split, notes)])
    folders = [place for place in places if _sides(place)]
    if images:
        texts = _texts(folders or _own_folders(root, places[0].stem) or [root])
        pairs = _pairs_apart(texts, root, images)
        # One folder may hold the images of every split.
        elsewhere = {text.stem for text in {*_texts([root])} - {*texts}} if folders else set()
        pictures = [picture for picture in pictures if picture in pairs or picture.stem not in elsewhere]
    else:
        folders = _outermost([*folders, *{picture.parent for picture in pictures}])
        texts, pool = _texts(folders), [picture for folder in folders for picture in _pictures_at(folder)]
        pairs = {picture: text for text, picture in pairing.match(texts, dict.fromkeys(pool + pictures)).items()}
    used = {picture: pairs[picture] for picture in pictures if picture in pairs}
    if not used:
        raise ValueError(_nothing_found(places[0] if split else source, pictures, texts))

    orphans = {*texts} - {*pairs.values()}
    notes.add("left out were label files with no image of their own", _with_rows(orphans))
    if split is None and source.is_dir():
        unread = {*_texts([source])} - orphans - {*used.values()}
        notes.add("left out were label files outside the split or the folder of images", _with_rows(unread))
    others = (path.with_suffix(suffix) for path in pictures if path not in used for suffix in (".xml", ".json"))
    notes.add("taken for background were images with labels in another format", (p for p in others if p.exists()))

    first = next(iter(used.values()))
    if not settings.file:
        settings = yolo_settings.near(first.parent)
    rows = yolo_rows.read(used.values(), settings, notes)
    nearby = [first.parent, *(up for up in first.parents if root in up.parents), root, *root.parents[:2]]
    classes = settings.names if is_settings else yolo_settings.names(settings, nearby)
    return Labelled([_page(picture, rows[used[picture]] if picture in used else []) for picture in pictures], classes)


def _places_named(file: Path, settings: Settings, split: str | None) -> list[Path]:
    """Return the folders, lists and images that a YAML file gives a split."""
    if not settings.entries:
        kind = kinds.name_of(file)
        seen = f"it is {kind}" if kind and kind != kinds.SETTINGS else "it names no train, val or test"
        raise ValueError(f"cannot find a data set's images in {file}: {seen}")
    places = []
    for entry in settings.entries[splits.choose(split, settings.entries, file)]:
        if not (place := settings.place(entry)):
            raise FileNotFoundError(f"{file} names {entry}, but {file.parent / settings.root / entry} does not exist")
        places.append(place)
    return places


def _places_under(folder: Path, settings: Settings, split: str | None) -> list[Path]:
    """Return the folders or lists of a split. A list says more than a folder, and a YAML file may be out of date."""
    inside = [child for child in pairing.children(folder, splits.PICTURE_FOLDERS) if pairing.pictures_in(child)]
    # The root of a data set also collects plots and predictions.
    whole = inside if inside and len(_sides(folder)) == 1 else [folder]
    texts, pictures = _texts(whole), [picture for place in whole for picture in _pictures_at(place)]
    declared = {
        name: [place for place in map(settings.place, entries) if place]
        for name, entries in (settings.entries if settings.file and settings.file.parent == folder else {}).items()
    }
    lists = {name: places for name, places in declared.items() if any(place.is_file() for place in places)}
    beside = {*folder.glob("[!.]*.[tT][xX][tT]")}
    for file in pairing.files_in(folder, ".txt") if not lists else ():
        if (file in beside or splits.word_in(file.stem)) and _is_list(file):
            lists.setdefault(file.stem, []).append(file)
    by_folder = itertools.groupby(texts, lambda text: text.parent)
    labelled = [first for _, group in by_folder for first in itertools.islice(filter(_has_rows, group), 1)]
    folders = splits.folders(folder, labelled, pictures, split)
    folders = {name: sorted(set(map(_picture_side, places))) for name, places in folders.items()}
    found: dict[str, list[Path]] = {}
    for kind in (lists, folders, declared):
        known = {splits.usual_name(name) for name in found}
        found |= {name: places for name, places in kind.items() if places and splits.usual_name(name) not in known}
    if split is None and len({tuple(places) for places in found.values()}) <= 1:
        return next(iter(found.values()), whole)
    return found[splits.choose(split, found, folder)]


def _pairs_apart(texts: list[Path], root: Path, images: Path) -> dict[Path, Path]:
    """Return the text file of each picture in `images` that has one."""
    names = {Path(os.path.relpath(text, root)): text for text in texts}
    return {picture: names[name] for name, picture in pairing.match(names, pairing.pictures_in(images), images).items()}


def _own_folders(root: Path, split: str) -> list[Path]:
    found = splits.folders(root, _texts([root]), [], split)
    return found.get(splits.named(split, found) or "", [])


def _pictures(place: Path, root: Path, images: Path | None, split: str | None, notes: Notes) -> list[Path]:
    """Return the pictures that a folder holds or a list names."""
    if not _sides(place):
        return _listed(place, root, images, notes) if not is_image(place) else [place]
    if not images:
        return _pictures_at(place)
    pictures = pairing.pictures_in(images)
    found = splits.folders(images, [], pictures, None)
    if name := splits.named(split or place.name, found):
        return [picture for picture in pictures if any(map(picture.is_relative_to, found[name]))]
    return pictures


def _listed(file: Path, root: Path, images: Path | None, notes: Notes) -> list[Path]:
    """Lines are often as seen from another folder or machine: CVAT starts each with data/."""
    names = [Path(line.replace("\\", "/")) for line in labels.lines_of(file) if not line.startswith("#")]
    bases = [images] if images else [file.parent, root]
    names = [name if is_image(name) else Path(f"{name}.*") for name in names]
    found: dict[Path, Path] = {}
    for base in bases:
        here = {name: Path(os.path.abspath(base / name)) for name in names if name not in found}
        found |= {
            name: path for name, path in here.items() if path.is_file() and (not images or images in path.parents)
        }
    for base in bases:
        if lost := [name for name in names if name not in found]:
            found |= pairing.match(lost, sorted({*pairing.pictures_in(base)} - {*found.values()}), base)
    if not found:
        seen = f"the first is {names[0]}. Give their folder as images" if names else "it is empty"
        raise ValueError(f"none of the images that {file} names is in {images or root}: {seen}")
    notes.add("left out were listed images that do not exist", (name for name in names if name not in found))
    return [found[name] for name in names if name in found]


def _sides(folder: Path) -> list[Path]:
    """Return those that exist of a folder and its twins, since a caller may name the images or the labels."""
    ways = ((splits.PICTURE_FOLDERS, ("labels",)), (("labels",), splits.PICTURE_FOLDERS))
    return [folder] * folder.is_dir() + [twin for old, new in ways for twin in pairing.twins(folder, old, new)]


def _picture_side(folder: Path) -> Path:
    roles = ("labels",) if folder.is_dir() else splits.PICTURE_FOLDERS  # which a YAML file may spell in another case
    return next(iter(pairing.twins(folder, roles, splits.PICTURE_FOLDERS)), folder)


def _pictures_at(folder: Path) -> list[Path]:
    return pairing.pictures_in(_picture_side(folder))


def _texts(folders: Iterable[Path]) -> list[Path]:
    sides = _outermost([side for folder in folders for side in _sides(folder)])
    return [text for side in sides for text in pairing.files_in(side, ".txt")]


def _outermost(folders: list[Path]) -> list[Path]:
    distinct = set(folders)
    return sorted(folder for folder in distinct if distinct.isdisjoint(folder.parents))


def _is_list(file: Path) -> bool:
    if file.suffix.lower() != ".txt":
        return False
    # A split's list may give names without their endings.
    is_bare = splits.usual_name(file.stem) in ("train", "val", "test") and kinds.name_of(file, kinds.WORDS)
    return bool(is_bare or kinds.name_of(file, kinds.LIST))


def _has_rows(file: Path) -> bool:
    return kinds.name_of(file, kinds.YOLO) is not None


def _with_rows(texts: Iterable[Path]) -> list[Path]:
    return sorted(filter(_has_rows, texts))


def _nothing_found(place: Path, pictures: list[Path], texts: list[Path]) -> str:
    texts = _with_rows(texts)
    if pictures and texts:
        return (
            f"no YOLO label file of {place} has the name and folder of an image: there are {len(texts):,} such as "
            f"{texts[0]}, and {len(pictures):,} images such as {pictures[0]}"
        )
    if texts:
        return f"{place} has YOLO label files, such as {texts[0]}, but no images; give their folder as images"
    held = f"; {kinds.contents(place)}" if place.is_dir() else ""
    wanted = (
        "Pascal VOC, CVAT or imglab .xml, COCO or LabelMe .json, or YOLO .txt files beside the images or in labels/"
    )
    return f"{place} has {'images but' if pictures else 'no images, and'} no {wanted}{held}"


def _page(image: Path, found: list[Label]) -> Page:
    try:
        rows, columns = upright_shape(image) if found else (0, 0)
    except (OSError, ValueError):  # whoever needs the pixels reports this
        return Page(image, [label._replace(box=NO_BOX) for label in found])
    boxes = ((left * columns, top * rows, right * columns, bottom * rows) for _, (left, top, right, bottom), _ in found)
    return Page(image, [label._replace(box=box) for label, box in zip(found, boxes, strict=True)])
