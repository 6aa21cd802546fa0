"""Greedy suppression, with the kept boxes filed in a grid so that the cost stays near-linear."""

import numpy as np

from visionops.cpu.runtime.kernels import Array, In, Out, helper, routine
from visionops.cpu.sorting import ITEM, KEY, falling, room_to_sort, sort
from visionops.scalar.overlaps import Box, overlaps
from visionops.structures.heads import KeptBoxes

_MOST_CELLS = 512  # along one axis
_ENTRY_FIELDS, _GRID_FIELDS = 3, 7
_BOX, _CLASS, _NEXT = range(_ENTRY_FIELDS)  # the last is the cell's next entry
# A grid's corner, its cells a pixel, its size, and where its image's boxes end.
_LEFT, _TOP, _ACROSS, _DOWN, _ROWS, _COLUMNS, _STOP = range(_GRID_FIELDS)
_NO_CLASSES = np.empty(0, np.int32)

_overlaps = helper(overlaps)


def nms(boxes: Array, scores: Array, class_ids: Array, overlap: float, by_union: bool) -> KeptBoxes | None:
    """Suppress the float32 boxes of one image. None says that a box is not proper, or that a score is NaN."""
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()) or np.isnan(scores).any():
        return None
    return kept_of(KeptBoxes(np.zeros(len(boxes), np.int64), boxes, scores, class_ids), overlap, by_union)


def kept_of(found: KeptBoxes, overlap: float, by_union: bool) -> KeptBoxes:
    """Return what `suppress` keeps of all boxes that were `found`."""
    kept = suppress(*found, overlap, by_union)
    return KeptBoxes._make(values.take(kept, 0) for values in found)


def suppress(images: Array, boxes: Array, scores: Array, class_ids: Array, overlap: float, by_union: bool) -> Array:
    """Return the boxes that no better kept box of their image and class overlaps by more than `overlap`.

    The result is their indices, by image and best first.
    """
    boxes, scores = np.ascontiguousarray(boxes, np.float64), np.ascontiguousarray(scores, np.float64)
    return _greedy(
        np.ascontiguousarray(images, np.int64), boxes, scores, np.ascontiguousarray(class_ids), overlap, by_union, False
    )[2]


def survivors(images: Array, boxes: Array, scores: Array, overlap: float) -> Array:
    """Return the last result of `leaders` alone, which is quicker: the search stops at a box's first rival."""
    return _greedy(images, boxes, scores, None, overlap, True, False)[2]


def leaders(images: Array, boxes: Array, scores: Array, overlap: float) -> tuple[Array, Array, Array]:
    """Return the order by image and best first, the place in it of each one's leader, and the leaders' indices.

    A box follows the best leader of its image with which its IoU exceeds `overlap`, or else leads itself.
    """
    ranks, links, kept = _greedy(images, boxes, scores, None, overlap, True, True)
    return ranks[: len(boxes), ITEM], links, kept


def _greedy(
    images: Array, boxes: Array, scores: Array, class_ids: Array | None, overlap: float, by_union: bool, first: bool
) -> tuple[Array, Array, Array]:
    # Boxes without classes come from a grid, where many overlaps are exactly a half. In 256ths of a pixel no last bit
    # decides those.
    count, snap = len(boxes), class_ids is None
    ranks, ranked, grids = room_to_sort(count), np.empty((count, 4)), np.empty((count, _GRID_FIELDS))
    cells, entries = _rank(images, boxes, scores, snap, ranks, ranked, grids)
    if overlap >= 1:  # nothing is dropped, and the grid would fill with every box
        return ranks, np.arange(count), ranks[:count, ITEM]
    # Only the pages for the boxes that are kept get touched.
    lists = np.empty(cells, np.int64), np.empty((entries, _ENTRY_FIELDS), np.int64)
    copies = np.empty((entries, 4))  # one for each entry, since its place among all boxes is rarely in the cache
    links, kept, classes = np.empty(count, np.int64), np.empty(count, np.int64), _NO_CLASSES if snap else class_ids
    left = _suppress(ranked, ranks, classes, grids, overlap, by_union, first, *lists, copies, links, kept)
    return ranks, links, kept[:left]


@helper
def _box_at(boxes: Array, i: int) -> Box:
    return boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]


@helper
def _cell(grid: Array, x: float, y: float) -> tuple[int, int]:
    return int((y - grid[_TOP]) * grid[_DOWN]), int((x - grid[_LEFT]) * grid[_ACROSS])


@routine
def _rank(images: In, given: In, scores: In, snap: bool, ranks: Out, boxes: Out, grids: Out) -> tuple[int, int]:
    """Put the boxes in order, and write a grid for each image. Return the most cells and entries that one needs."""
    for by_image in range(2):
        for i in range(len(boxes)):
            ranks[i, KEY], ranks[i, ITEM] = (
                (images[ranks[i, ITEM]], ranks[i, ITEM]) if by_image else (falling(scores[i]), i)
            )
        sort(ranks)
    for i in range(len(boxes)):
        for edge in range(4):
            value = given[ranks[i, ITEM], edge]
            boxes[i, edge] = np.rint(value * 256) if snap else value
    count = cells = most = start = 0
    while start < len(boxes):
        stop, grid = start + 1, grids[count]
        while stop < len(boxes) and ranks[stop, KEY] == ranks[start, KEY]:
            stop += 1
        for axis in range(2):
            low, high, square = np.inf, -np.inf, 0.0
            for i in range(start, stop):
                low, high = min(low, boxes[i, axis]), max(high, boxes[i, axis + 2])
                square += (boxes[i, axis + 2] - boxes[i, axis]) * (boxes[i, axis + 2] - boxes[i, axis])
            # Cells of half the root mean square size keep the total linear, however uneven the boxes are.
            size = max(np.sqrt(square / (stop - start)) / 2, (high - low) / min(_MOST_CELLS, stop - start), 1e-30)
            grid[_LEFT + axis], grid[_ACROSS + axis] = low, 1 / size
        rows = columns = entries = 0
        for i in range(start, stop):
            (top, left), (bottom, right) = _cell(grid, boxes[i, 0], boxes[i, 1]), _cell(grid, boxes[i, 2], boxes[i, 3])
            rows, columns = max(rows, bottom + 1), max(columns, right + 1)
            entries += (right - left + 1) * (bottom - top + 1)
        grid[_ROWS], grid[_COLUMNS], grid[_STOP] = rows, columns, stop
        count, cells, most, start = count + 1, max(cells, rows * columns), max(most, entries), stop
    return cells, most


@routine
def _suppress(
    boxes: In,
    ranks: In,
    class_ids: In,
    grids: In,
    overlap: float,
    by_union: bool,
    first: bool,
    heads: Out,
    entries: Out,
    copies: Out,
    links: Out,
    kept: Out,
) -> int:
    """Each cell has a linked list of entries, which starts in `heads`. Return how many boxes are kept."""
    image = stop = used = columns = count = 0
    for i in range(len(boxes)):
        if i == stop:
            image, stop, used, columns = image + 1, int(grids[image, _STOP]), 0, int(grids[image, _COLUMNS])
            for cell in range(int(grids[image - 1, _ROWS]) * columns):
                heads[cell] = -1
        box, leader, grid = _box_at(boxes, i), i, grids[image - 1]
        class_id = class_ids[ranks[i, ITEM]] if len(class_ids) else 0
        (top, left), (bottom, right) = _cell(grid, box[0], box[1]), _cell(grid, box[2], box[3])
        across, covered = right - left + 1, (right - left + 1) * (bottom - top + 1)
        # A box that holds over half of another holds its centre, so that cell comes first and may be the only one.
        row, column = _cell(grid, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
        for number in range(1 if by_union and overlap >= 0.5 else covered + 1):
            if number:
                row, column = top + (number - 1) // across, left + (number - 1) % across
            entry = heads[row * columns + column]
            while entry >= 0 and (first or leader == i):
                rival = entries[entry, _BOX] < leader and entries[entry, _CLASS] == class_id
                if rival and _overlaps(box, _box_at(copies, entry), overlap, by_union):
                    leader = entries[entry, _BOX]
                entry = entries[entry, _NEXT]
            if leader < i and not first:
                break
        links[i] = leader
        if leader == i:
            kept[count], count = ranks[i, ITEM], count + 1
            for row in range(top, bottom + 1):
                for cell in range(row * columns + left, row * columns + right + 1):
                    entries[used, _BOX], entries[used, _CLASS], entries[used, _NEXT] = i, class_id, heads[cell]
                    copies[used, 0], copies[used, 1], copies[used, 2], copies[used, 3] = box
                    heads[cell] = used
                    used += 1
    return count
