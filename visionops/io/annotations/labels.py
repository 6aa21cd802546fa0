"""What the readers share: their result, their notes, the choice of a class, and reading text and numbers."""

import collections
import json
import math
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from visionops.structures.classes import distinct, folded
from visionops.structures.examples import Example
from visionops.support.arguments import Pair

Category = str | int
Box = tuple[float, float, float, float]

# A box that was left blank does not stop the reading: training counts it, and evaluation names it.
NO_BOX = (math.nan,) * 4
# The category of an ignore region that holds for every class, and of a box where a format needs no class.
NO_CLASS = ""


class Label(NamedTuple):
    category: str
    box: Box
    ignored: bool = False


class Page(NamedTuple):
    """One image's labels."""

    image: Path
    labels: list[Label]
    shape: Pair | None = None
    data: bytes | None = None  # the image's file, where the labels hold the only copy


class Labelled(NamedTuple):
    pages: list[Page]
    names: dict[str, str]  # of the classes, by the key that labels carry


class Notes:
    """What a reader left out or had to assume, and where."""

    def __init__(self) -> None:
        self._places = collections.defaultdict[str, list[object]](list)

    def add(self, reason: str, places: Iterable[object]) -> None:
        self._places[reason] += places

    def lines(self) -> list[str]:
        return [f"{reason}: {len(where):,} (first: {where[0]})" for reason, where in self._places.items() if where]

    def once(self, files: list[Path]) -> list[Path]:
        """Return a list without its repeats."""
        counts = collections.Counter(files)
        self.add("left out were repeats of an image", (file for file, count in counts.items() for _ in range(1, count)))
        return list(counts)

    def with_images(self, pages: list[Page]) -> list[Page]:
        """Return the pages whose images exist. If none does, all are kept, to score another detector's results."""
        missing = {page.image: None for page in pages if not (page.data or page.image.is_file())}
        if kept := [page for page in pages if page.image not in missing]:
            self.add("left out were labels with no image", missing)
        else:
            self.add("no image was found, so give their folder as images; missing", missing)
        return kept or pages


def choose(
    labelled: Labelled, category: Category | Sequence[Category] | None, source: Path, notes: Notes
) -> list[Example]:
    """Keep the labels of the chosen classes, each once."""
    every = [label for page in labelled.pages for label in page.labels]
    counts = collections.Counter(label.category for label in every if label.category)
    names = {key: name if name.strip() else key for key, name in labelled.names.items()}
    declared = distinct(names.values())
    names |= {key: key for key in sorted(counts, key=_natural) if key not in names}
    if category is None:
        wanted, order = list(names), declared if declared or not all(map(str.isdecimal, names)) else tuple(names)
    else:
        asked = category if isinstance(category, list | tuple) and category else [category]
        wanted = [key for one in asked for key in _keys_of(one, names, counts, source)]
        order = distinct(names[key] for key in wanted)
    spellings = {folded(name): name for name in distinct(names.values())}
    chosen = {key: spellings[folded(names[key])] for key in wanted}
    # Beside named boxes, a bare one may be of any class, so it is neither an object nor background.
    bare = [page.image for page in labelled.pages for label in page.labels if not label.category and not label.ignored]
    notes.add("taken for ignore regions were boxes with no class", bare if counts else [])
    # A lone class that has only a number has no name worth showing.
    is_named = bool(counts) and (len(counts) > 1 or bool(labelled.names) or not next(iter(counts)).isdecimal())

    def example(page: Page) -> Example:
        given = [
            Label(chosen.get(key, NO_CLASS), box, ignored or (not key and bool(counts)))
            for key, box, ignored in page.labels
            if key in chosen or not key
        ]
        kept = {index if label.box is NO_BOX else label: label for index, label in enumerate(given)}.values()
        notes.add("left out were repeats of a box", [page.image] * (len(given) - len(kept)))
        objects, regions = ([label for label in kept if label.ignored == ignored] for ignored in (False, True))
        return Example(
            page.data or page.image,
            [label.box for label in objects],
            [label.box for label in regions],
            class_names=[label.category for label in objects] if is_named else None,
            ignore_class_names=[label.category or None for label in regions] if is_named else None,
            classes=order if is_named else (),
            shape=page.shape,
        )

    return list(map(example, labelled.pages))


def _keys_of(category: Any, names: dict[str, str], counts: collections.Counter[str], source: Path) -> list[str]:
    if isinstance(category, bool) or not isinstance(category, str | numbers.Integral):
        raise TypeError(f"category must be a name or a number, or a list of those, got {category!r}")
    by_name = [key for key, name in names.items() if folded(name) == folded(str(category))]
    by_key = [key for key in names if key == str(category)]
    if keys := (by_name or by_key) if isinstance(category, str) else (by_key or by_name):
        return keys
    choices = ", ".join(f"{names[key]} ({count:,})" for key, count in counts.most_common(100)) or "no named class"
    raise ValueError(f"{source} has no class {category!r}; it has boxes of {choices}")


def _natural(key: str) -> tuple[int, str]:
    """Numbers come in the order of their values."""
    return len(key) * key.isdecimal(), key


def text_of(file: Path) -> str:
    """Return a file's text, in whichever form of Unicode it was saved."""
    data = file.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not Unicode text; save it as UTF-8 ({error})") from error


def lines_of(file: Path) -> list[str]:
    """Return the lines that are not blank, stripped."""
    return [line.strip() for line in text_of(file).splitlines() if line.strip()]


def number(value: Any, name: str) -> float:
    """Return a number that may have been saved as text."""
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"{name} must be a number, got {value!r:.60}") from None


def flag(value: Any, name: str) -> bool:
    """Return 0 or 1, however it was spelt. One that is absent is 0."""
    text = str(value).strip().lower()
    return text == "true" if text in ("", "none", "unspecified", "false", "true") else number(text, name) != 0


def stated_shape(height: Any, width: Any) -> Pair | None:
    """Labelling tools write nothing, or zero, where they did not learn the size."""
    rows, columns = number(height or 0, "height"), number(width or 0, "width")
    return (round(rows), round(columns)) if 1 <= rows < 2**31 and 1 <= columns < 2**31 else None


def around(points: Iterable[Sequence[Any]]) -> Box:
    """Return the box around (x, y) points."""
    pairs = [(number(x, "each x"), number(y, "each y")) for x, y in points]
    if not pairs or not all(math.isfinite(x + y) for x, y in pairs):
        return NO_BOX
    across, down = zip(*pairs, strict=True)
    return min(across), min(down), max(across), max(down)


def joined(parts: Iterable[tuple[Label, object]]) -> list[Label]:
    """Return one label for the parts of one class and group, such as an object's outlines. None is no group."""
    groups = collections.defaultdict(list)
    for index, (label, group) in enumerate(parts):
        groups[index if group is None else (label.category, label.ignored, str(group))].append(label)
    return [
        own[0]._replace(box=around(corner for part in own for corner in (part.box[:2], part.box[2:])))
        if own[1:]
        else own[0]
        for own in groups.values()
    ]


def rotated(box: Box, degrees: Any) -> Box:
    """Return the upright box around one that is turned about its centre, as CVAT's are."""
    angle = math.radians(number(degrees or 0, "rotation") % 360)
    if not angle:
        return box
    left, top, right, bottom = box
    cos, sin = (abs(round(function(angle), 15)) for function in (math.cos, math.sin))
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    across, down = across * cos + down * sin, across * sin + down * cos
    return x - across, y - down, x + across, y + down
