"""COCO's JSON."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from visionops.io.annotations.labels import NO_BOX, Box, Label, Labelled, Page, flag, number, stated_shape, text_of


def read(file: Path, images: Path | None) -> Labelled:
    """Return every image that the file lists, in its order."""
    text, place = text_of(file), "the top level"
    try:
        data = json.loads(text)
        if not isinstance(data, dict):
            raise ValueError("expected an object with images and annotations; a bare list holds a detector's results")
        entries, annotations = _entries(data, "images"), _entries(data, "annotations")
        names, files, shapes = {}, {}, {}
        for index, entry in enumerate(_entries(data, "categories") if "categories" in data else []):
            place = f"categories[{index}]"
            names[_key(entry["id"])] = str(entry.get("name", entry["id"]))
        for index, entry in enumerate(entries):
            place = f"images[{index}]"
            if (key := _key(entry["id"])) in files:
                raise ValueError(f"the id {key} is used twice")
            files[key] = str(entry["file_name"]).strip().replace("\\", "/")
            shapes[key] = stated_shape(entry.get("height"), entry.get("width"))
        labels: dict[str, list[Label]] = {key: [] for key in files}
        for index, entry in enumerate(annotations):
            place = f"annotations[{index}]"
            if (key := _key(entry["image_id"])) not in files:
                raise ValueError(f"no image has the id {key}")
            ignored = any(flag(entry.get(name), name) for name in ("iscrowd", "ignore", "difficult"))
            labels[key].append(Label(_key(entry["category_id"]), _box(entry.get("bbox")), ignored))
    except KeyError as error:
        raise ValueError(f"cannot read {file} as COCO: {place} lacks {error}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from error
    except (RecursionError, ValueError) as error:
        raise ValueError(f"cannot read {file} as COCO: in {place}, {error}") from error
    root = images or _image_folder(file, list(files.values())[:100])
    return Labelled([Page(root / files[key], labels[key], shapes[key]) for key in files], names)


def identify(file: Path, images: Sequence[Path]) -> tuple[dict[Path, Any], dict[str, Any]]:
    """Return the id that `file` gives each of `images`, by the longest ending of its path, and each class's id."""
    try:
        data = json.loads(text_of(file))
        known = {PureWindowsPath(entry["file_name"]).parts: entry["id"] for entry in data["images"]}
        categories = {str(entry["name"]): entry["id"] for entry in data.get("categories", [])}
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read the ids in {file}: {error!r}") from error
    found: dict[Any, Path] = {}
    for image in images:
        parts = Path(os.path.abspath(image)).parts
        key = next((known[parts[start:]] for start in range(len(parts)) if parts[start:] in known), None)
        if key is None:
            raise ValueError(f"{file} does not list {image}")
        if found.setdefault(key, image) != image:
            raise ValueError(f"{found[key]} and {image} would both get the id {key} from {file}")
    return {image: key for key, image in found.items()}, categories


def _entries(data: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if not isinstance(data[name], list) or not all(isinstance(entry, dict) for entry in data[name]):
        raise ValueError(f"{name} must be a list of objects")
    return data[name]


def _key(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(value).strip())


def _box(values: Any) -> Box:
    if not values:
        return NO_BOX
    if not isinstance(values, list) or len(values) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], got {values!r:.60}")
    if None in values:
        return NO_BOX
    x, y, width, height = (number(value, "each value of bbox") for value in values)
    return x, y, x + width, y + height


def _image_folder(file: Path, names: list[str]) -> Path:
    """Return the usual place that holds most of `names`. COCO itself has train2017/ for instances_train2017.json."""
    parts = (file.stem, file.stem.rpartition("_")[2], "")
    places = [base / inner / part for base in file.parents[:2] for inner in ("", "images", "data") for part in parts]
    return max([file.parent, *places], key=lambda place: sum(os.path.isfile(place / name) for name in names))
