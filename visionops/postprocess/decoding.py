"""From the numbers that a back end gives its hits to boxes on their objects."""

import math
from typing import NamedTuple

import numpy as np

from visionops.cpu.runtime.kernels import Array, In, Out, Strided, routine
from visionops.cpu.sorting import ITEM, KEY, room_to_sort, sort
from visionops.geometry.scan_plan import ScanPlan, Table
from visionops.support.arguments import MAX_SIDE, Pair


class Hits(NamedTuple):
    """One model's windows that reached its threshold, ordered by image, level, row and column."""

    image: Table
    level: Table
    top: Table  # in the level's pixels, negative within the border
    left: Table
    margin: Array

    def take(self, indices: Table) -> "Hits":
        return Hits._make(values.take(indices) for values in self)


def decode_hits(plan: ScanPlan, model: int, indices: Table, margins: Array) -> Hits | None:
    """Return the windows that a back end numbered `indices`, or None if a margin is NaN."""
    count = len(indices)
    places, ordered = np.empty((4, count), np.int64), np.empty(count)
    hits = Hits(places[0], places[1], places[2], places[3], ordered)
    tiles = plan.firsts[model], plan.widths[model], plan.levels, plan.corners
    if not _decode_hits(indices, margins, plan.counts[model], *tiles, plan.stride, room_to_sort(count), *hits):
        return None
    if not plan.cuts_columns:
        return hits
    # Tiles come from the left, so a stable sort by row only merges a few sorted runs.
    row = (hits.image * (plan.levels[-1] + 1) + hits.level) * (4 * MAX_SIDE) + hits.top
    return hits.take(row.argsort(kind="stable"))


@routine
def _decode_hits(
    indices: Strided,
    margins: Strided,
    windows: int,
    firsts: In,
    widths: In,
    levels: In,
    corners: In,
    stride: Pair,
    ranks: Out,
    images: Out,
    hit_levels: Out,
    tops: Out,
    lefts: Out,
    ordered: Out,
) -> bool:
    """`windows` is the count in one image, and the four tables have a row for each tile."""
    for i in range(len(indices)):
        ranks[i, KEY], ranks[i, ITEM] = indices[i], i
    sort(ranks)
    tile, sound = 0, True
    for i in range(len(indices)):
        image, window = ranks[i, KEY] // windows, ranks[i, KEY] % windows
        tile = tile if firsts[tile] <= window else 0
        while tile + 1 < len(levels) and firsts[tile + 1] <= window:
            tile += 1
        within, width = window - firsts[tile], widths[tile]
        row, column = within // width, within % width
        images[i], hit_levels[i], ordered[i] = image, levels[tile], margins[ranks[i, ITEM]]
        tops[i], lefts[i] = corners[tile, 0] + row * stride[0], corners[tile, 1] + column * stride[1]
        sound &= not math.isnan(ordered[i])
    return sound


def object_boxes(level: Table, top: Table, left: Table, scales: Array, object_xyxy: tuple[float, ...]) -> Array:
    """Return the object's box in each window. `scales` has each level's image pixels for a pixel, across and down."""
    boxes = np.empty((len(level), 4))
    _object_boxes(level, top, left, scales, object_xyxy, boxes)
    return boxes


@routine
def _object_boxes(level: In, top: In, left: In, scales: In, box: tuple[float, ...], out: Out) -> None:
    for i in range(len(level)):
        across, down = scales[level[i], 0], scales[level[i], 1]
        out[i, 0], out[i, 2] = (left[i] + box[0]) * across, (left[i] + box[2]) * across
        out[i, 1], out[i, 3] = (top[i] + box[1]) * down, (top[i] + box[3]) * down
