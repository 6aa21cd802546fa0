"""Box regression: from boxes to the crops that a network sees, and from its deltas to new boxes."""

import math

import numpy as np

from visionops.cpu.runtime.kernels import Array, In, Out, helper, routine
from visionops.geometry.crop_regions import CROP_FIELDS, CropRegion
from visionops.geometry.scan_plan import Table
from visionops.structures.second_stage import DH, DW, DX, DY, MARGIN
from visionops.support.arguments import MAX_SIDE, Pair

_LARGEST_DELTA = 1.0  # in box heights, or as a logarithm; training never asks for this much
_NO_STRETCH = np.empty(0)


def boxes_to_crops(
    images: Table,
    boxes: Array,
    object_height: float,
    image_shapes: Pair | Table,
    crop_shape: Pair,
    both_ways: bool = False,
    stretch: Array = _NO_STRETCH,
) -> tuple[Table, Array]:
    """Return the regions in which each box is nearest to central and `object_height` tall.

    `image_shapes` has a row for each image, or one for all. With `both_ways`, each region is followed by its mirror
    image. `stretch` widens what each crop covers. With the regions come their anchors: each crop's centre, and the
    image pixels across and down that `object_height` spans.
    """
    table, anchors = np.empty((len(boxes) << both_ways, CROP_FIELDS), np.int64), np.empty((len(boxes), 4))
    boxes, shapes = np.ascontiguousarray(boxes, np.float64), np.array(image_shapes, np.int64, order="C", ndmin=2)
    _boxes_to_crops(images, boxes, stretch, object_height, shapes, crop_shape, table, anchors)
    return table, anchors


def apply_deltas(anchors: Array, outputs: Array, aspect: float) -> tuple[Array, Array] | None:
    """Return the boxes and margins that a network's `outputs` give at `anchors`, or None if one is not finite.

    With two rows of outputs for each anchor, the second is for the mirror image, and they are averaged.
    """
    boxes, margins = np.empty((len(anchors), 4)), np.empty(len(anchors))
    return (boxes, margins) if _apply_deltas(anchors, outputs, aspect, boxes, margins) else None


@helper
def _fit_axis(low: float, high: float, scale: float, size: int, crop: int) -> tuple[int, int, float, float]:
    """Place a crop on one axis, with about `scale` image pixels to each of its own.

    Return its level's length, its first pixel on that level, and the centre and scale that those really give.
    """
    level = min(max(np.rint(size / scale), 1.0), MAX_SIDE)
    scale = size / level
    corner = np.rint((low + high) / 2 / scale - crop / 2)
    return int(level), int(corner), (corner + crop / 2) * scale, scale


@routine
def _boxes_to_crops(
    images: In, boxes: In, stretch: In, height: float, shapes: In, crop_shape: Pair, table: Out, anchors: Out
) -> None:
    views = 2 if len(table) > len(boxes) else 1
    for i in range(len(boxes)):
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        scale, image_shape = (bottom - top) / height, shapes[min(images[i], len(shapes) - 1)]
        widened = scale * stretch[i] if len(stretch) else scale
        level_columns, first_column, x, across = _fit_axis(left, right, widened, image_shape[1], crop_shape[1])
        level_rows, first_row, y, down = _fit_axis(top, bottom, scale, image_shape[0], crop_shape[0])
        anchors[i, 0], anchors[i, 1], anchors[i, 2], anchors[i, 3] = x, y, across * height, down * height
        for mirrored in range(views):
            region = CropRegion(images[i], level_rows, level_columns, first_row, first_column, mirrored)
            for field in range(CROP_FIELDS):
                table[views * i + mirrored, field] = region[field]


@helper
def _mean(own: Array, other: Array, output: int, sign: int) -> float:
    return (np.float64(own[output]) + other[output] * sign) / 2


@helper
def _edges(centre: float, unit: float, shift: float, growth: float, aspect: float) -> tuple[float, float]:
    centre += min(max(shift, -_LARGEST_DELTA), _LARGEST_DELTA) * unit
    half = math.exp(min(max(growth, -_LARGEST_DELTA), _LARGEST_DELTA)) * unit * aspect / 2
    return centre - half, centre + half


@routine
def _apply_deltas(anchors: In, outputs: In, aspect: float, boxes: Out, margins: Out) -> bool:
    views, finite = len(outputs) // len(anchors), True
    for i in range(len(anchors)):
        x, y, across, down = anchors[i, 0], anchors[i, 1], anchors[i, 2], anchors[i, 3]
        own, other = outputs[views * i], outputs[views * i + views - 1]
        margins[i] = _mean(own, other, MARGIN, 1)
        dx, dy = _mean(own, other, DX, -1 if views > 1 else 1), _mean(own, other, DY, 1)
        dw, dh = _mean(own, other, DW, 1), _mean(own, other, DH, 1)
        finite &= math.isfinite(margins[i] + dx + dy + dw + dh)
        boxes[i, 0], boxes[i, 2] = _edges(x, across, dx, dw, aspect)
        boxes[i, 1], boxes[i, 3] = _edges(y, down, dy, dh, 1.0)
    return finite
