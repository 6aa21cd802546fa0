"""An image with its true boxes, for training and evaluation."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from visionops.structures.classes import distinct, folded, require_names
from visionops.support import arguments
from visionops.support.arguments import Pair


@dataclass(frozen=True, eq=False)
class Example:
    """One image and all the objects in it. A data set is a sequence of these.

    Parameters
    ----------
    image
        A path, a PIL image or an array, as `Detector.detect` takes.
    boxes_xyxy
        Shaped (N, 4): left, top, right and bottom, in pixels of the upright picture. There may be none.
    ignore_xyxy
        Regions, such as crowds, in which a detection is neither right nor wrong.
    class_names
        Each box's class, or one name for all. None means that the data set has one class, without a name.
    ignore_class_names
        Likewise, the class for which evaluation ignores each region. None, for one or for all, means every class.
    classes
        The data set's classes, in the order that a model should number them. Others follow in alphabetical order.
    clarity
        For each box, the score above 0 and up to 1 that training teaches a second stage to give it. Lower ones suit
        partly hidden or doubtful objects, which evaluation ignores. None means 1 for all.
    shape
        The (rows, columns) of the picture on which the boxes were drawn, if known. It is checked against the image.

    Examples
    --------
    >>> Example("street.jpg", [[10, 20, 50, 120]])
    Example('street.jpg', boxes: 1, ignored: 0)
    """

    image: Any
    boxes_xyxy: Any = ()
    ignore_xyxy: Any = ()
    _: KW_ONLY
    class_names: Any = None
    ignore_class_names: Any = None
    classes: tuple[str, ...] = ()
    clarity: Any = None
    shape: Pair | None = None

    def __post_init__(self) -> None:
        for name in ("boxes_xyxy", "ignore_xyxy"):
            object.__setattr__(self, name, _boxes(getattr(self, name), name))
        for name, boxes in (("class_names", self.boxes_xyxy), ("ignore_class_names", self.ignore_xyxy)):
            object.__setattr__(self, name, _names(getattr(self, name), len(boxes), name, boxes is self.ignore_xyxy))
        object.__setattr__(self, "classes", require_names(self.classes, "classes"))
        count = len(self.boxes_xyxy)
        clarity = arguments.finite_array(np.ones(count) if self.clarity is None else self.clarity, "clarity")
        if clarity.shape != (count,) or not ((clarity > 0) & (clarity <= 1)).all():
            raise ValueError(f"clarity must be above 0 and at most 1 for each of the {count} boxes, got {clarity}")
        object.__setattr__(self, "clarity", clarity)
        if self.shape is not None:
            object.__setattr__(self, "shape", arguments.pair(self.shape, "shape"))

    @property
    def label(self) -> str:
        """The image's path, or else its type, for messages."""
        is_path = isinstance(self.image, str | os.PathLike)
        return os.fspath(self.image) if is_path else f"<{type(self.image).__name__}>"

    def class_indices(self, classes: Sequence[str]) -> NDArray[np.intp]:
        """Return the place of each box's class among `classes`, or -1. Boxes without names are all of the first."""
        return _indices(self.class_names, len(self.boxes_xyxy), classes)

    def of_class(self, name: str) -> "Example":
        """Return the example with the boxes and the ignore regions of one class."""
        ignored = _indices(self.ignore_class_names, len(self.ignore_xyxy), [name]) == 0
        return self.selected(self.class_indices([name]) == 0, ignored)

    def selected(self, boxes: NDArray[np.bool_], ignored: NDArray[np.bool_]) -> "Example":
        """Return the example with the boxes and the ignore regions that two masks choose."""
        return replace(
            self,
            boxes_xyxy=self.boxes_xyxy[boxes],
            ignore_xyxy=self.ignore_xyxy[ignored],
            class_names=self.class_names and tuple(itertools.compress(self.class_names, boxes)),
            ignore_class_names=self.ignore_class_names and tuple(itertools.compress(self.ignore_class_names, ignored)),
            clarity=self.clarity[boxes],
        )

    def require_shape(self, shape: Pair) -> None:
        """Refuse an image of another size than the boxes were drawn on, where they would be in the wrong place."""
        if self.shape not in (None, shape):
            assert self.shape
            cause = "without its EXIF rotation" if self.shape == shape[::-1] else "at another size"
            raise ValueError(
                f"{self.label} is {shape[1]} wide and {shape[0]} high, but its annotation says {self.shape[1]} and "
                f"{self.shape[0]}; was it labelled {cause}?"
            )

    def __repr__(self) -> str:
        return f"Example({self.label!r}, boxes: {len(self.boxes_xyxy)}, ignored: {len(self.ignore_xyxy)})"


def require_examples(examples: Any) -> list[Example]:
    """Return `Example` objects or (image, boxes) pairs as a list of at least one `Example`."""
    if not isinstance(examples, Iterable):
        raise TypeError(f"dataset must be a path or a sequence of Example, got {type(examples).__name__}")
    found = []
    for index, item in enumerate(examples):
        if not isinstance(item, Example) and not (isinstance(item, tuple | list) and len(item) == 2):
            raise TypeError(f"dataset[{index}] must be an Example or an (image, boxes) pair, got {type(item).__name__}")
        found.append(item if isinstance(item, Example) else Example(*item))
    if not found:
        raise ValueError("dataset must hold at least one image, got none")
    return found


def classes_in(examples: Sequence[Example]) -> tuple[str, ...]:
    """Return the names of the classes that have boxes. Boxes may lack names only where there is one class."""
    used = distinct(sorted({name for example in examples for name in example.class_names or ()}))
    bare = next((example for example in examples if example.class_names is None and len(example.boxes_xyxy)), None)
    if bare and len(used) > 1:
        raise ValueError(f"the data set has several classes, but the boxes of {bare.label} have no class_names")
    declared = (name for classes in dict.fromkeys(example.classes for example in examples) for name in classes)
    keys = set(map(folded, used))
    return tuple(name for name in distinct([*declared, *sorted(used, key=folded)]) if folded(name) in keys)


def _indices(names: Sequence[str | None] | None, count: int, classes: Sequence[str]) -> NDArray[np.intp]:
    if names is None or not classes:
        return np.zeros(count, np.intp)
    places = {folded(name): index for index, name in enumerate(classes)}
    own = {name: places.get(folded(name), -1) if name else 0 for name in set(names)}
    return np.array([own[name] for name in names], np.intp)


def _names(values: Any, count: int, name: str, optional: bool) -> tuple[str | None, ...] | None:
    if values is None:
        return None
    values = [values] * count if isinstance(values, str) else values
    if optional and isinstance(values, list | tuple):
        names = tuple(None if own is None else require_names([own], name)[0] for own in values)
    else:
        names = require_names(values, name)
    if len(names) != count:
        raise ValueError(f"{name} must have a name for each of the {count} boxes, got {len(names)}")
    return names


def _boxes(values: ArrayLike, name: str) -> NDArray[np.float64]:
    given = np.asarray(values)
    if given.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, got {given.dtype}")
    boxes = np.array(given.reshape(0, 4) if given.shape == (0,) else given, np.float64)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"{name} must be shaped (N, 4), got {given.shape}")
    boxes.flags.writeable = False
    return boxes
