"""CVAT's XML, for images and for video: one file for a job, a task or a project."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from visionops.io.annotations import labels, listings, pairing, splits
from visionops.io.annotations.labels import Box, Label, Labelled, Notes, Page, number
from visionops.io.images import is_image

_OUTLINES = ("polygon", "mask")
_WITH_AREA = (*_OUTLINES, "box", "ellipse", "cuboid")
_WITHOUT_AREA = ("points", "polyline", "skeleton")
_CORNERS = [corner + face for corner in ("tl", "bl", "tr", "br") for face in "12"]  # of a cuboid

Shape = tuple[Element, Element]  # and the element that has its label and group: itself, or its track


def read(file: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    """Return every image that the file lists, or those of one subset."""
    try:
        root = listings.xml_of(file, "annotations")
        own = root.findtext("meta/*/subset", "").strip() or "default"
        subsets: dict[str, list[Element]] = {}
        for node in root.iterfind("image"):
            subsets.setdefault(node.get("subset") or own, []).append(node)
    except (ParseError, ValueError) as error:
        raise ValueError(f"cannot read {file} as CVAT's XML: {error}") from error
    subset = splits.choose(split, subsets or [own], file)
    try:
        pages = [_image(node, notes) for node in subsets[subset]] if subsets else _frames(root, file, images, notes)
    except KeyError as error:
        raise ValueError(f"cannot read {file} as CVAT's XML: an element lacks {error}") from None
    except ValueError as error:
        raise ValueError(f"cannot read {file} as CVAT's XML: {error}") from error
    declared = (node.findtext("name", "").strip() for node in root.iterfind("meta/*/labels/label"))
    return Labelled(listings.located(pages, file, images, notes), {name: name for name in declared if name})


def _image(node: Element, notes: Notes) -> Page:
    """A project keeps each subset's images in a folder, and a video's frames are named without their ending."""
    name = listings.path_of(node.attrib["name"])
    path = Path(node.get("subset", ""), name if is_image(name) else f"{name}.png")
    size = labels.stated_shape(node.get("height"), node.get("width"))
    return Page(path, _labels([(shape, shape) for shape in node], path, notes), size)


def _frames(root: Element, file: Path, images: Path | None, notes: Notes) -> list[Page]:
    """Tracks name no image, so the frames are those that were exported with them."""
    if root.find("track") is None:
        return []
    pictures = pairing.pictures_in(images or file.parent)
    numbered = [(int(found[1]), path) for path in pictures if (found := re.fullmatch(r"frame_(\d+)", path.stem))]
    frames = dict(numbered)
    if not frames or len(frames) < len(numbered) or len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError(
            "it has tracks, which need the frames of one video as images such as frame_000000.png. Export one task "
            'with its images, or export as "CVAT for images"'
        )
    shapes: dict[int, list[Shape]] = {}
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            if not labels.flag(shape.get("outside"), "outside"):
                shapes.setdefault(int(shape.attrib["frame"]), []).append((shape, track))
    notes.add("left out were labels with no image", (f"frame {frame}" for frame in sorted(shapes.keys() - frames)))
    size = labels.stated_shape(*(root.findtext(f"meta//original_size/{side}") for side in ("height", "width")))
    return [Page(path, _labels(shapes.get(frame, []), path, notes), size) for frame, path in sorted(frames.items())]


def _labels(shapes: list[Shape], image: Path, notes: Notes) -> list[Label]:
    notes.add("left out were points, lines and skeletons", (image for shape, _ in shapes if shape.tag in _WITHOUT_AREA))
    try:
        return labels.joined(
            (
                Label(owner.attrib["label"].strip(), _box(shape), _is_ignored(shape)),
                owner.get("group_id") if shape.tag in _OUTLINES and owner.get("group_id") != "0" else None,
            )
            for shape, owner in shapes
            if shape.tag in _WITH_AREA
        )
    except KeyError as error:
        raise ValueError(f"a shape of {image} lacks {error}") from None
    except ValueError as error:
        raise ValueError(f"in a shape of {image}, {error}") from error


def _is_ignored(shape: Element) -> bool:
    """Attributes are the user's own, so other values than a checkbox's mean nothing here."""
    marks = (
        shape.findtext(f"attribute[@name='{name}']", "") for name in ("difficult", "ignore", "iscrowd", "is_crowd")
    )
    return any(mark.strip().lower() in ("true", "1") for mark in marks)


def _box(shape: Element) -> Box:
    def values(*names: str) -> list[float]:
        return [number(shape.attrib[name], name) for name in names]

    if shape.tag == "box":
        return labels.rotated(labels.around([values("xtl", "ytl"), values("xbr", "ybr")]), shape.get("rotation"))
    if shape.tag == "cuboid":
        return labels.around(values(f"x{corner}", f"y{corner}") for corner in _CORNERS)
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        (x, y, wide, tall), angle = (
            values("cx", "cy", "rx", "ry"),
            math.radians(number(shape.get("rotation", 0), "rotation")),
        )
        cos, sin = math.cos(angle), math.sin(angle)
        across, down = math.hypot(wide * cos, tall * sin), math.hypot(wide * sin, tall * cos)
        return x - across, y - down, x + across, y + down
    points = [point.split(",") for point in shape.attrib["points"].split(";") if point.strip()]
    if any(len(point) != 2 for point in points):
        raise ValueError(f"points must be x,y;x,y;..., got {shape.attrib['points']!r:.60}")
    return labels.around(points)
