"""COCO's JSON."""

import json
import re
from pathlib import Path
from typing import Any

from visionops.io.annotations import kinds, listings
from visionops.io.annotations.labels import (
    NO_BOX,
    Box,
    Label,
    Labelled,
    Notes,
    Page,
    flag,
    number,
    rotated,
    stated_shape,
    text_of,
)


def read(file: Path, images: Path | None, notes: Notes) -> Labelled:
    """Return every image that the file lists, in its order."""
    data, place = _parsed(file), "the top level"
    try:
        if not isinstance(data, dict):
            raise ValueError("expected an object with images and annotations")
        entries, annotations = _entries(data, "images"), _entries(data, "annotations")
        names, files, shapes = {}, {}, {}
        for index, entry in enumerate(_entries(data, "categories") if "categories" in data else []):
            place = f"categories[{index}]"
            names[_key(entry["id"])] = str(entry.get("name", entry["id"]))
        for index, entry in enumerate(entries):
            place = f"images[{index}]"
            if (key := _key(entry["id"])) in files:
                raise ValueError(f"the id {key} is used twice")
            files[key] = listings.path_of(entry["file_name"])
            shapes[key] = stated_shape(entry.get("height"), entry.get("width"))
        labels: dict[str, list[Label]] = {key: [] for key in files}
        for index, entry in enumerate(annotations):
            place = f"annotations[{index}]"
            if (key := _key(entry["image_id"])) not in files:
                raise ValueError(f"no image has the id {key}")
            ignored = any(flag(entry.get(name), name) for name in ("iscrowd", "ignore", "difficult"))
            degrees = entry["attributes"].get("rotation") if isinstance(entry.get("attributes"), dict) else None
            labels[key].append(Label(_key(entry["category_id"]), rotated(_box(entry.get("bbox")), degrees), ignored))
    except KeyError as error:
        raise ValueError(f"cannot read {file} as COCO: {place} lacks {error}") from None
    except (RecursionError, ValueError) as error:
        raise ValueError(f"cannot read {file} as COCO: in {place}, {error}") from error
    pages = [Page(files[key], labels[key], shapes[key]) for key in files]
    return Labelled(listings.located(pages, file, images, notes), names)


def _parsed(file: Path) -> Any:
    try:
        data = json.loads(text_of(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from error
    if not (isinstance(data, dict) and "images" in data) and (kind := kinds.name_of(file)) not in (None, kinds.COCO):
        raise ValueError(
            f"{file} is {kind}; labels must be exported as COCO, Pascal VOC, YOLO, CVAT's XML or LabelMe's JSON"
        )
    return data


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
