"""LabelMe: a JSON file for each image."""

import base64
import json
import math
from pathlib import Path
from typing import Any

from visionops.io.annotations import kinds, labels, listings, pairing, sidecars
from visionops.io.annotations.labels import NO_CLASS, Box, Label, Labelled, Notes, Page

_IGNORE, _BACKGROUND = "__ignore__", "_background_"  # the labels that LabelMe's own exports reserve
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_OUTLINES = ("polygon", "mask")
# The last is what X-AnyLabeling, which writes this format too, calls an oriented rectangle.
_BY_CORNERS = (*_OUTLINES, "rectangle", "oriented_rectangle", "rotation")


def is_under(folder: Path) -> bool:
    """Whether a folder has LabelMe's files at any depth."""
    return any(kinds.name_of(file, kinds.LABELME) for file in pairing.files_in(folder, ".json"))


def read(source: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    """Return the images that have a JSON file in a folder, or those of one split."""
    files = pairing.files_in(source, ".json")
    # A file that is too damaged to be known must not pass for an image that was never labelled.
    ours = [file for file in files if kinds.name_of(file, kinds.LABELME)]
    notes.add("left out were JSON files that are not LabelMe's", sorted({*files} - {*ours}))
    return sidecars.read(ours, lambda file: _page(file, notes), source, split, images, notes)


def _page(file: Path, notes: Notes) -> Page:
    place = ""
    try:
        data = json.loads(labels.text_of(file))
        if not (isinstance(data, dict) and isinstance(data["shapes"], list)):
            raise ValueError("expected an object with a list of shapes")
        parts = []
        for index, shape in enumerate(data["shapes"]):
            place = f"in shapes[{index}], "
            if not isinstance(shape, dict):
                raise ValueError(f"expected an object, got {shape!r:.60}")
            name, kind = (
                "" if shape["label"] is None else str(shape["label"]).strip(),
                shape.get("shape_type") or "polygon",
            )
            if kind in _WITHOUT_AREA:
                notes.add("left out were points and lines", [file])
            elif name != _BACKGROUND:
                ignored = name == _IGNORE or labels.flag(shape.get("difficult"), "difficult")
                label = Label(NO_CLASS if name == _IGNORE else name, _box(kind, shape["points"]), ignored)
                parts.append((label, shape.get("group_id") if kind in _OUTLINES else None))
        place = ""
        size = labels.stated_shape(data.get("imageHeight"), data.get("imageWidth"))
        copy = base64.b64decode(data.get("imageData") or "") or None
    except KeyError as error:
        raise ValueError(f"cannot read {file} as LabelMe's JSON: {place}it lacks {error}") from None
    except (RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {file} as LabelMe's JSON: {place}{error}") from error
    return Page(listings.path_of(data.get("imagePath") or f"{file.stem}.jpg"), labels.joined(parts), size, copy)


def _box(kind: Any, points: Any) -> Box:
    """A rectangle's two corners come in the order that they were drawn."""
    if not (isinstance(points, list) and all(isinstance(point, list) and len(point) == 2 for point in points)):
        raise ValueError(f"points must be a list of [x, y], got {points!r:.60}")
    if kind in _BY_CORNERS:
        return labels.around(points)
    if kind != "circle":
        raise ValueError(f"the shape_type {kind!r:.60} is unknown")
    if len(points) != 2:
        raise ValueError(f"a circle must have its centre and a point on it, got {len(points)} points")
    (x, y), rim = ([labels.number(value, "each x and y") for value in point] for point in points)
    radius = math.dist((x, y), rim)
    return labels.around([(x - radius, y - radius), (x + radius, y + radius)])
