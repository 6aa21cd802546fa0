"""Box arithmetic between the stages of a detection, on the host. In NumPy it would take longer than a GPU's scan."""

import math

import numpy as np

from visionops.arguments import Pair
from visionops.cpu.kernel import Array, In, Out, routine
from visionops.frames import FRAME_FIELDS
from visionops.pyramid import MAX_SIDE, Plan, Table

_LONGEST_MOVE = 1.0  # in box heights, or as a logarithm; training never asks for this much


def located(plan: Plan, model: int, indices: Table) -> Table:
    """Return a row each for the image, level, top and left of windows that a back end numbered, in rising order."""
    places = np.empty((4, len(indices)), np.int64)
    tables = plan.firsts[model], plan.widths[model], plan.levels, plan.corners
    _located(indices, plan.counts[model], *tables, plan.stride, places)
    return places


def on_objects(level: Table, top: Table, left: Table, scales: Array, object_xyxy: tuple[float, ...]) -> Array:
    """Return the object's box in each window. `scales` has each level's image pixels for a pixel, across and down."""
    boxes = np.empty((len(level), 4))
    _on_objects(*map(np.ascontiguousarray, (level, top, left, scales)), object_xyxy, boxes)
    return boxes


def rectangles(level: Table, top: Table, left: Table, scales: Array, window_shape: Pair) -> Table:
    """Return each window as OpenCV does: x, y, width and height, rounded. `scales` has one number for each level."""
    out = np.empty((len(level), 4), np.int64)
    _rectangles(level, top, left, scales, window_shape, out)
    return out


def visible(found: Table, weights: Array, image_shape: Pair) -> tuple[Array, Array]:
    """Cut rectangles at the image's edges. Return those that are left, as int32, and their weights."""
    out, kept = np.empty((len(found), 4), np.int32), np.empty(len(found))
    count = _visible(*map(np.ascontiguousarray, (found, weights)), image_shape, out, kept)
    return out[:count], kept[:count]


def framed(
    images: Table, boxes: Array, object_height: float, stretch: Array, image_shape: Pair, crop_shape: Pair
) -> tuple[Table, Array]:
    """Return the frames in which each box is nearest to central and `object_height` tall. None is mirrored.

    `stretch` widens what each crop covers. With the frames comes where they really lie: each one's centre, and the
    image pixels across and down that `object_height` spans.
    """
    table, places = np.empty((len(boxes), FRAME_FIELDS), np.int64), np.empty((len(boxes), 4))
    _framed(*map(np.ascontiguousarray, (images, boxes, stretch)), object_height, image_shape, crop_shape, table, places)
    return table, places


def moved(places: Array, outputs: Array, aspect: float) -> tuple[Array, Array] | None:
    """Return the boxes and margins that a network's `outputs` give at `places`, or None if one is not finite.

    With two rows of outputs for each place, the second is for the mirror image, and they are averaged.
    """
    boxes, margins = np.empty((len(places), 4)), np.empty(len(places))
    return (boxes, margins) if _moved(places, outputs, aspect, boxes, margins) else None


def merged(boxes: Array, margins: Array, leaders: Table) -> tuple[Array, Array]:
    """Return a box and a margin for each leader, from all that follow it. Each weighs its squared probability."""
    sums, totals = np.zeros((len(boxes), 4)), np.zeros(len(boxes))
    _merged(boxes, -np.logaddexp(0, -margins), margins, leaders, sums, totals)
    return sums, totals


@routine
def _located(indices: In, count: int, firsts: In, widths: In, levels: In, corners: In, stride: Pair, out: Out) -> None:
    piece = 0
    for i in range(len(indices)):
        image, index = indices[i] // count, indices[i] % count
        piece = piece if firsts[piece] <= index else 0
        while piece + 1 < len(firsts) and firsts[piece + 1] <= index:
            piece += 1
        row, column = (index - firsts[piece]) // widths[piece], (index - firsts[piece]) % widths[piece]
        out[0, i], out[1, i] = image, levels[piece]
        out[2, i], out[3, i] = corners[piece, 0] + row * stride[0], corners[piece, 1] + column * stride[1]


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
def _visible(found: In, weights: In, image_shape: Pair, out: Out, kept: Out) -> int:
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
    for i in range(len(boxes)):
        table[i, 0], table[i, 5] = images[i], 0
        for axis in range(2):  # boxes run across first, and shapes down first
            size, half = image_shape[1 - axis], crop_shape[1 - axis] / 2
            wanted = (boxes[i, 3] - boxes[i, 1]) / height * (1.0 if axis else stretch[i])
            level = min(max(np.rint(size / wanted), 1.0), MAX_SIDE)
            scale = size / level
            corner = np.rint((boxes[i, axis] + boxes[i, axis + 2]) / 2 / scale - half)
            table[i, 2 - axis], table[i, 4 - axis] = level, corner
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


@routine
def _merged(boxes: In, log_scores: In, margins: In, leaders: In, sums: Out, totals: Out) -> None:
    for i in range(len(boxes)):
        weight = math.exp(2 * (log_scores[i] - log_scores[leaders[i]]))  # relative, so that no total underflows
        totals[leaders[i]] += weight
        for edge in range(4):
            sums[leaders[i], edge] += weight * boxes[i, edge]
    for i in range(len(boxes)):
        if leaders[i] == i:
            for edge in range(4):
                sums[i, edge] /= totals[i]
            totals[i] = margins[i] + log_scores[i] + math.log(totals[i]) / 2
