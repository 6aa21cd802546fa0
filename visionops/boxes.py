"""Arithmetic on boxes, shaped (N, 4) as left, top, right and bottom."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[Any]


def sizes(boxes: Boxes) -> NDArray[Any]:
    """Return widths and heights, shaped (N, 2)."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> NDArray[Any]:
    """Return x and y, shaped (N, 2)."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def around(middles: NDArray[Any], extents: NDArray[Any]) -> Boxes:
    """The inverse of `centres` and `sizes`."""
    return np.concatenate([middles - extents / 2, middles + extents / 2], axis=1)


def with_aspect(boxes: Boxes, aspect: float) -> Boxes:
    """Set each width to `aspect` times the height, about the centre."""
    return around(centres(boxes), sizes(boxes)[:, 1:] * (aspect, 1))


def _intersections(first: Boxes, second: Boxes) -> NDArray[Any]:
    shared = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(shared[..., 0], 0) * np.maximum(shared[..., 1], 0)


def iou(first: Boxes, second: Boxes) -> NDArray[Any]:
    """Return the intersection over union of every pair, shaped (first, second)."""
    shared = _intersections(first, second)
    union = sizes(first).prod(axis=1)[:, None] + sizes(second).prod(axis=1) - shared
    return shared / np.where(shared > 0, union, 1)


def covered(first: Boxes, second: Boxes) -> NDArray[Any]:
    """Return the share of each of `first` that lies in each of `second`."""
    shared = _intersections(first, second)
    return shared / np.where(shared > 0, sizes(first).prod(axis=1)[:, None], 1)
