"""A classifier over a window of HOG blocks."""

import functools
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from visionops.structures.classes import require_class_names
from visionops.structures.second_stage import SecondStage
from visionops.structures.spec import HogSpec, require_spec
from visionops.support import arguments
from visionops.support.arguments import Pair, size_text
from visionops.support.html_tables import html_table

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Model:
    """An immutable linear model, perhaps with a second stage. A window's margin is ``bias + sum(weights * blocks)``.

    Parameters
    ----------
    weights
        Shaped (block rows, block columns, ``spec.block_length``), like the blocks of one window.
    bias
        Added to every margin. Like the weights, it is rounded to float32.
    spec
        How the blocks that the model was trained on were made.
    object_box
        Where the object sits in the window, as (left, top, right, bottom) in pixels. None means all of it.
    class_id
        Reported with each of the model's detections.
    class_names
        The name of its class, as a sequence of one, or empty.
    name
        A label for people to read.
    threshold
        The lowest probability that a `Detector` reports unless told otherwise.
    min_height
        The smallest object, in pixels, that a `Detector` looks for unless told otherwise.
        None means the height of `object_box`.
    max_height
        The tallest. None means no limit.
    second_stage
        What a `Detector` puts the best windows through. `threshold` then applies to its scores.

    Examples
    --------
    >>> Model(np.zeros((15, 7, 36)), -1.0).window_shape
    (128, 64)
    """

    weights: NDArray[np.float32] = field(repr=False)
    bias: float
    _: KW_ONLY
    spec: HogSpec = field(default_factory=HogSpec)
    object_box: tuple[float, float, float, float] | None = None
    class_id: int = 0
    class_names: tuple[str, ...] = ()
    name: str = "model"
    threshold: float = 0.5
    min_height: float | None = None
    max_height: float | None = None
    second_stage: SecondStage | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", _checked_weights(self.weights, require_spec(self.spec)))
        if not isinstance(self.name, str):
            raise TypeError(f"name must be a string, got {self.name!r}")
        if not isinstance(self.second_stage, SecondStage | None):
            raise TypeError(f"second_stage must be a SecondStage or None, got {type(self.second_stage).__name__}")
        # scikit-learn keeps its intercept in an array of one.
        bias = np.ravel(self.bias).item() if np.size(self.bias) == 1 else self.bias
        checked = {
            "bias": float(np.float32(arguments.real(bias, "bias", -_FLOAT32_MAX, _FLOAT32_MAX))),
            "object_box": None if self.object_box is None else _checked_box(self.object_box, self.window_shape),
            "class_id": arguments.integer(self.class_id, "class_id", lowest=-(2**31)),
            "threshold": arguments.real(self.threshold, "threshold", 0, 1),
            "class_names": require_class_names(self.class_names, 1),
            **checked_heights(self.min_height, self.max_height),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle does not keep the weights read-only, and packed copies of them are cached.
        for item in fields(self):
            object.__setattr__(self, item.name, state[item.name])
        self.__post_init__()

    def _repr_html_(self) -> str:
        left, top, right, bottom = self.object_xyxy
        spec, stage = self.spec, self.second_stage
        rows = {
            "Window": f"{size_text(self.window_shape)} pixels (rows x columns), {self.weights.size:,} weights",
            "Object": f"{bottom - top:.4g} tall and {right - left:.4g} wide",
            "Blocks": f"{size_text(spec.block_shape)}, of {size_text(spec.cell_shape)} cells with {spec.bins} bins",
            "Second stage": stage.network if stage else "none",
            "Threshold": f"{self.threshold:g}",
            "Objects": heights_text(self.min_height or self.object_height, self.max_height),
            "Class": " ".join([str(self.class_id), *self.class_names]),
        }
        return html_table(f"Model: {self.name}", rows.items())

    @functools.cached_property
    def window_blocks(self) -> Pair:
        """The window's size in blocks, as (rows, columns)."""
        return self.weights.shape[0], self.weights.shape[1]

    @functools.cached_property
    def window_shape(self) -> Pair:
        """The window's size in pixels, as (rows, columns)."""
        return self.spec.extent(self.window_blocks)

    @functools.cached_property
    def object_xyxy(self) -> tuple[float, float, float, float]:
        """`object_box`, or the whole window where there is none."""
        rows, columns = self.window_shape
        return self.object_box or (0.0, 0.0, float(columns), float(rows))

    @property
    def object_height(self) -> float:
        """The object's height within the window."""
        return self.object_xyxy[3] - self.object_xyxy[1]

    @property
    def aspect(self) -> float:
        """The object's width over its height."""
        return (self.object_xyxy[2] - self.object_xyxy[0]) / self.object_height

    def first_stage(self) -> "Model":
        """Return the linear model alone, with a threshold of 0.5 if it had a second stage."""
        return replace(self, second_stage=None, threshold=0.5) if self.second_stage else self

    @classmethod
    def from_opencv(
        cls, vector: ArrayLike, *, window_shape: Pair = (128, 64), spec: HogSpec = HogSpec(), **options: Any
    ) -> "Model":
        """Build a model from the vector that ``cv2.HOGDescriptor.setSVMDetector`` takes.

        `window_shape` is (rows, columns), the reverse of OpenCV's ``winSize``. A last, extra value in `vector`
        is the bias. `options` are those of `Model`.
        """
        rows, columns = blocks_in_window(require_spec(spec), arguments.pair(window_shape, "window_shape"))
        values = arguments.finite_array(vector, "vector")
        if values.size and values.size not in values.shape:
            raise ValueError(f"vector must be flat, one row or one column, got shape {values.shape}")
        values = values.ravel()
        count = rows * columns * spec.block_length
        if values.size not in (count, count + 1):
            raise ValueError(
                f"a window of {rows}x{columns} blocks needs {count} weights, or {count + 1} with a bias, "
                f"got {values.size}"
            )
        # OpenCV runs down each column first, over blocks and over the cells within one.
        by_column = values[:count].reshape(columns, rows, spec.cells[1], spec.cells[0], spec.bins)
        weights = by_column.transpose(1, 0, 3, 2, 4).reshape(rows, columns, spec.block_length)
        return cls(weights, float(values[count:].sum()), spec=spec, **options)

    def to_opencv(self) -> NDArray[np.float32]:
        """Return the weights and bias as the vector that ``cv2.HOGDescriptor.setSVMDetector`` takes."""
        if self.second_stage:
            raise ValueError(
                f"{self.name} has a second stage, which OpenCV cannot run; export model.first_stage() instead, which "
                "is less accurate, or save both stages as a .npz file"
            )
        by_row = self.weights.reshape(*self.window_blocks, *self.spec.cells, self.spec.bins)
        return np.append(by_row.transpose(1, 0, 3, 2, 4), np.float32(self.bias))


def blocks_in_window(spec: HogSpec, window_shape: Pair) -> Pair:
    """Return the rows and columns of blocks that exactly fill a window of (rows, columns) pixels."""
    for window, block, stride in zip(window_shape, spec.block_shape, spec.block_stride, strict=True):
        if window < block or (window - block) % stride:
            raise ValueError(
                f"a window of {size_text(window_shape)} pixels (rows x columns) is not filled exactly by blocks "
                f"of {size_text(spec.block_shape)} at a stride of {size_text(spec.block_stride)}"
            )
    return spec.block_grid(window_shape)


def checked_heights(min_height: Any, max_height: Any) -> dict[str, float | None]:
    """Return the two fields that give a model's range of heights."""
    lowest = None if min_height is None else arguments.positive(min_height, "min_height")
    highest = None if max_height is None else arguments.positive(max_height, "max_height")
    if lowest and highest and highest < lowest:
        raise ValueError(f"max_height must be at least min_height, {lowest:g}, got {highest:g}")
    return {"min_height": lowest, "max_height": highest}


def heights_text(lowest: float, highest: float | None) -> str:
    """Return a range of heights for people to read."""
    return f"from {lowest:.5g}{f' to {highest:.5g}' if highest else ''} pixels tall"


def _checked_weights(weights: ArrayLike, spec: HogSpec) -> NDArray[np.float32]:
    array = arguments.finite_array(weights, "weights")
    length = spec.block_length
    if array.ndim != 3 or array.size == 0:
        raise ValueError(
            f"weights must be shaped (block rows, block columns, {length}), got {array.shape}. "
            "For a vector in OpenCV's order use Model.from_opencv(vector); for one trained on visionops.hog "
            f"use weights.reshape(rows, columns, {length})"
        )
    if array.shape[2] != length:
        raise ValueError(f"spec gives {length} values a block, but weights has {array.shape[2]}")
    return array


def _checked_box(box: Any, window_shape: Pair) -> tuple[float, ...]:
    if np.shape(box) != (4,):
        raise ValueError(f"object_box must be (left, top, right, bottom), got {box!r}")
    left, top, right, bottom = edges = tuple(arguments.real(edge, "object_box") for edge in box)
    if not (0 <= left < right <= window_shape[1] and 0 <= top < bottom <= window_shape[0]):
        raise ValueError(
            f"object_box must be (left, top, right, bottom) inside a window {window_shape[1]} wide and "
            f"{window_shape[0]} high, got {box!r}"
        )
    return edges
