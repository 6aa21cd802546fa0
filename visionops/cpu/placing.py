"""Box arithmetic between the stages of a detection, on the host. In NumPy it would take longer than a GPU's scan."""

import math

import numpy as np

from visionops.arguments import Pair
from visionops.cpu.kernel import Array, In, Out, Strided, routine
from visionops.cpu.sorting import room_to_sort, sort
from visionops.frames import FRAME_FIELDS
from visionops.pyramid import MAX_SIDE, Plan, Table

_LONGEST_MOVE = 1.0  # in box heights, or as a logarithm; training never asks for this much
_NO_STRETCH = np.empty(0)


def located(plan: Plan, model: int, indices: Table, margins: Array) -> tuple[Table, Array] | None:
    """Sort windows by the numbers that a back end gave them. None says that a margin is NaN.

    Return a row each for their image, level, top and left, and their margins as float64.
    """
    count = len(indices)
    places, ordered = np.empty((4, count), np.int64), np.empty(count)
    tables = plan.firsts, plan.widths, plan.levels, plan.corners, plan.stride
    sound = _located(indices, margins, model, plan.counts[model], *tables, room_to_sort(count), places, ordered)
    return (places, ordered) if sound else None


def on_objects(level: Table, top: Table, left: Table, scales: Array, object_xyxy: tuple[float, ...]) -> Array:
    """Return the object's box in each window. `scales` has each level's image pixels for a pixel, across and down."""
    boxes = np.empty((len(level), 4))
    _on_objects(level, top, left, scales, object_xyxy, boxes)
    return boxes


def rectangles(level: Table, top: Table, left: Table, scales: Array, window_shape: Pair) -> Table:
    """Return each window as OpenCV does: x, y, width and height, rounded. `scales` has one number for each level."""
    out = np.empty((len(level), 4), np.int64)
    _rectangles(level, top, left, scales, window_shape, out)
    return out


def visible(found: Table, weights: Array, image_shape: Pair) -> tuple[Array, Array]:
    """Cut rectangles at the image's edges. Return those that are left, as int32, and their weights."""
    out, kept = np.empty((len(found), 4), np.int32), np.empty(len(found))
    count = _visible(found, weights, image_shape, out, kept)
    return out[:count], kept[:count]


def framed(
    images: Table,
    boxes: Array,
    object_height: float,
    image_shape: Pair,
    crop_shape: Pair,
    both_ways: bool = False,
    stretch: Array = _NO_STRETCH,
) -> tuple[Table, Array]:
    """Return the frames in which each box is nearest to central and `object_height` tall.

    With `both_ways`, each is followed by its mirror image. `stretch` widens what each crop covers. With the frames
    comes where they really lie: each box's centre, and the image pixels across and down that `object_height` spans.
    """
    table, places = np.empty((len(boxes) << both_ways, FRAME_FIELDS), np.int64), np.empty((len(boxes), 4))
    _framed(
        images, np.ascontiguousarray(boxes, np.float64), stretch, object_height, image_shape, crop_shape, table, places
    )
    return table, places


def moved(places: Array, outputs: Array, aspect: float) -> tuple[Array, Array] | None:
    """Return the boxes and margins that a network's `outputs` give at `places`, or None if one is not finite.

    With two rows of outputs for each place, the second is for the mirror image, and they are averaged.
    """
    boxes, margins = np.empty((len(places), 4)), np.empty(len(places))
    return (boxes, margins) if _moved(places, outputs, aspect, boxes, margins) else None


@routine
def _located(
    indices: Strided,
    margins: Strided,
    model: int,
    count: int,
    firsts: In,
    widths: In,
    levels: In,
    corners: In,
    stride: Pair,
    ranks: Out,
    out: Out,
    ordered: Out,
) -> bool:
    for i in range(len(indices)):
        ranks[i, 0], ranks[i, 1] = indices[i], i
    sort(ranks)
    piece, sound = 0, True
    for i in range(len(indices)):
        image, index = ranks[i, 0] // count, ranks[i, 0] % count
        piece = piece if firsts[model, piece] <= index else 0
        while piece + 1 < len(levels) and firsts[model, piece + 1] <= index:
            piece += 1
        index, width = index - firsts[model, piece], widths[model, piece]
        out[0, i], out[1, i], ordered[i] = image, levels[piece], margins[ranks[i, 1]]
        out[2, i] = corners[piece, 0] + index // width * stride[0]
        out[3, i] = corners[piece, 1] + index % width * stride[1]
        sound &= ordered[i] == ordered[i]
    return sound


@routine
def _on_objects(level: In, top: In, left: In, scales: In, box: tuple[float, ...], out: Out) -> None:
    for i in range(len(level)):
        across, down = scales[level[i], 0], scales[level[i], 1]
        out[i, 0], out[i, 2] = (left[i] + box[0]) * across, (left[i] + box[2]) * across
        out[i, 1], out[i, 3] = (top[i] + box[1]) * down, (top[i] + box[3]) * down


@routine
def _rectangles(level: In, top: In, left: In, scales: In, window_shape: Pair, out: Out) -> None:
    for i in range(len(level)):
        for field, length in enumerate((left[i], top[i], window_shape[1], window_shape[0])):
            out[i, field] = np.rint(length * scales[level[i]])


@routine
def _visible(found: Strided, weights: Strided, image_shape: Pair, out: Out, kept: Out) -> int:
    count = 0
    for i in range(len(found)):
        left, top = max(found[i, 0], 0), max(found[i, 1], 0)
        right, bottom = min(found[i, 0] + found[i, 2], image_shape[1]), min(found[i, 1] + found[i, 3], image_shape[0])
        if right > left and bottom > top:
            out[count, 0], out[count, 1], out[count, 2], out[count, 3] = left, top, right - left, bottom - top
            kept[count] = weights[i]
            count += 1
    return count


@routine
def _framed(
    images: In, boxes: In, stretch: In, height: float, image_shape: Pair, crop_shape: Pair, table: Out, places: Out
) -> None:
    for row in range(len(table)):
        i = row >> (len(table) > len(boxes))
        table[row, 0], table[row, 5] = images[i], row & (len(table) > len(boxes))
        for axis in range(2):  # boxes run across first, and shapes down first
            size, half = image_shape[1 - axis], crop_shape[1 - axis] / 2
            wanted = (boxes[i, 3] - boxes[i, 1]) / height * (1.0 if axis or not len(stretch) else stretch[i])
            level = min(max(np.rint(size / wanted), 1.0), MAX_SIDE)
            scale = size / level
            corner = np.rint((boxes[i, axis] + boxes[i, axis + 2]) / 2 / scale - half)
            table[row, 2 - axis], table[row, 4 - axis] = level, corner
            places[i, axis], places[i, axis + 2] = (corner + half) * scale, scale * height


@routine
def _moved(places: In, outputs: In, aspect: float, out: Out, margins: Out) -> bool:
    views, finite = len(outputs) // len(places), True
    for i in range(len(places)):
        own, other = outputs[views * i], outputs[views * i + views - 1]
        margins[i] = (np.float64(own[0]) + other[0]) / 2
        for axis in range(2):
            shift = (np.float64(own[1 + axis]) + other[1 + axis] * (-1 if views > 1 and not axis else 1)) / 2
            growth = (np.float64(own[3 + axis]) + other[3 + axis]) / 2
            finite &= math.isfinite(margins[i] + shift + growth)
            shift, growth = (
                min(max(shift, -_LONGEST_MOVE), _LONGEST_MOVE),
                min(max(growth, -_LONGEST_MOVE), _LONGEST_MOVE),
            )
            centre = places[i, axis] + shift * places[i, axis + 2]
            half = math.exp(growth) * places[i, axis + 2] * (1.0 if axis else aspect) / 2
            out[i, axis], out[i, axis + 2] = centre - half, centre + half
    return finite
