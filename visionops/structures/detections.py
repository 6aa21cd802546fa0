"""What a detector found in one image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from visionops.structures import drawing
from visionops.structures.classes import Names, distinct_ids, folded
from visionops.support import arguments, extras
from visionops.support.html_tables import html_table

EDGES = ("left", "top", "right", "bottom")
_SHOWN = 20
NO_NAMES = Names()


def best_first(scores: NDArray[Any]) -> NDArray[np.int64]:
    """Return the order of falling scores, in which the earlier of two equal ones comes first."""
    return (-scores).argsort(kind="stable")


class Detections:
    """Boxes with their scores and classes, as parallel NumPy arrays on the host.

    Indexing with a mask, a slice, an integer or a list of integers gives another `Detections`.
    Iterating gives ``(box, score, class_id)``.

    Attributes
    ----------
    boxes_xyxy
        float32, shaped (N, 4): left, top, right and bottom in pixels. A whole image is (0, 0, width, height).
    scores
        float32, shaped (N,).
    class_ids
        int32, shaped (N,). Zeros if left out.
    names
        The name of each class that has one, by id. A sequence counts from 0.

    Examples
    --------
    >>> found = Detections([[0, 0, 40, 96], [50, 0, 90, 96]], [0.9, 0.4], [0, 1], names=["cart", "bin"])
    >>> found[found.scores > 0.5].boxes_xyxy.tolist()
    [[0.0, 0.0, 40.0, 96.0]]
    >>> found[found.class_names == "bin"].boxes_xywh.tolist()
    [[50.0, 0.0, 40.0, 96.0]]
    """

    __slots__ = ("boxes_xyxy", "class_ids", "names", "scores")

    def __init__(
        self,
        boxes_xyxy: ArrayLike = (),
        scores: ArrayLike = (),
        class_ids: ArrayLike | None = None,
        *,
        names: Mapping[int, str] | Sequence[str] = NO_NAMES,
    ):
        self.names = names if type(names) is Names else Names(names)
        boxes = np.asarray(boxes_xyxy, np.float32)
        self.boxes_xyxy: NDArray[np.float32] = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
        if self.boxes_xyxy.ndim != 2 or self.boxes_xyxy.shape[1] != 4:
            raise ValueError(f"boxes_xyxy must be shaped (N, 4), got {boxes.shape}")
        self.scores: NDArray[np.float32] = np.asarray(scores, np.float32)
        given = np.zeros(len(boxes), np.int32) if class_ids is None else np.asarray(class_ids)
        self.class_ids: NDArray[np.int32] = given.astype(np.int32, copy=False)
        if self.class_ids is not given and not np.array_equal(self.class_ids, given):
            raise ValueError(f"class_ids must be whole numbers that fit int32, got {given}")
        for name, values in (("scores", self.scores), ("class_ids", self.class_ids)):
            if values.shape != (len(boxes),):
                raise ValueError(f"{name} must be shaped ({len(boxes)},) to match the boxes, got {values.shape}")

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """Join several results, in order. A class whose id an earlier part gives to another name gets a free id."""
        if not parts:
            return cls()
        if any(part.names is not parts[0].names for part in parts):
            parts = _with_shared_names(parts)
        return cls(
            np.concatenate([part.boxes_xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
            names=parts[0].names,
        )

    @property
    def class_names(self) -> NDArray[np.str_]:
        """Each box's class name, shaped (N,). A class that has none gives its id as text."""
        return np.array([self.names.get(class_id, str(class_id)) for class_id in self.class_ids.tolist()], str)

    @property
    def boxes_xywh(self) -> NDArray[np.float32]:
        """A new (N, 4) array of left, top, width and height, as COCO and OpenCV have boxes."""
        return np.concatenate([self.boxes_xyxy[:, :2], self.boxes_xyxy[:, 2:] - self.boxes_xyxy[:, :2]], axis=1)

    def to_pandas(self) -> Any:
        """Return a ``DataFrame`` with the columns left, top, right, bottom, score, class_id and class_name."""
        columns = dict(zip(EDGES, self.boxes_xyxy.T, strict=True))
        columns |= {"score": self.scores, "class_id": self.class_ids, "class_name": self.class_names}
        return extras.require("pandas", "pandas", "to_pandas").DataFrame(columns)

    def to_supervision(self) -> Any:
        """Return a copy as ``supervision.Detections``, for its trackers, zones and annotators."""
        return extras.require("supervision", "supervision", "to_supervision").Detections(
            xyxy=self.boxes_xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.astype(int),
            data={"class_name": self.class_names},
        )

    def draw(self, image: Any, *, labels: bool = True, in_place: bool = False) -> NDArray[Any]:
        """Return a NumPy copy of an image with the boxes on it, coloured by class.

        `image` is a grey, RGB or RGBA array on the host, with channels last or first. The result keeps its dtype and
        layout, but grey becomes RGB. `labels` adds each box's class name and score. `in_place` makes no copy.
        """
        result, pixels = drawing.canvas(image, arguments.flag(in_place, "in_place"))
        found, captions = self[best_first(self.scores)], None
        if arguments.flag(labels, "labels"):
            captions = [f"{drawing.drawable(self.names.get(own), own)} {score:.2f}".lstrip() for _, score, own in found]
        drawing.draw_boxes(pixels, found.boxes_xyxy, found.class_ids.tolist(), captions)
        return result

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        if isinstance(index, int | np.integer):
            index = [index]
        return Detections(self.boxes_xyxy[index], self.scores[index], self.class_ids[index], names=self.names)

    def __iter__(self) -> Iterator[tuple[NDArray[np.float32], float, int]]:
        return zip(self.boxes_xyxy, self.scores.tolist(), self.class_ids.tolist(), strict=True)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        arrays = "boxes_xyxy", "scores", "class_ids", "class_names"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in arrays)

    def __repr__(self) -> str:
        lines = [
            f"  [{', '.join(f'{edge:.1f}' for edge in box)}]  score {score:.3f}  class {self._class_text(class_id)}"
            for box, score, class_id in self[:_SHOWN]
        ]
        if len(self) > _SHOWN:
            lines.append(f"  ... {len(self) - _SHOWN} more")
        return "\n".join([f"Detections: {len(self)}", *lines])

    def _repr_html_(self) -> str:
        rows = [
            (*(f"{edge:.1f}" for edge in box), f"{score:.3f}", self._class_text(class_id))
            for box, score, class_id in self[:_SHOWN]
        ]
        caption = f"Detections: {len(self):,}" + (f", the first {_SHOWN}" if len(self) > _SHOWN else "")
        return html_table(caption, rows, (*EDGES, "score", "class"))

    def _class_text(self, class_id: int) -> str:
        return f"{class_id} {drawing.caption(self.names.get(class_id))}".rstrip()


def _with_shared_names(parts: Sequence[Detections]) -> list[Detections]:
    """Return the parts with one set of names, under which an id means one class."""
    keys = [
        {own: (own, folded(part.names.get(own, ""))) for own in [*part.names, *np.unique(part.class_ids).tolist()]}
        for part in parts
    ]
    ids = distinct_ids((key, own) for some in keys for own, key in some.items())
    pairs = list(zip(parts, keys, strict=True))
    names = Names({ids[some[own]]: name for part, some in reversed(pairs) for own, name in part.names.items()})
    return [
        Detections(part.boxes_xyxy, part.scores, [ids[some[own]] for own in part.class_ids.tolist()], names=names)
        for part, some in pairs
    ]
