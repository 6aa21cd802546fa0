"""Greedy suppression, with the kept boxes filed in a grid so that the cost stays near-linear."""

import numpy as np

from visionops.cpu.kernel import Array, In, Out, helper, routine

_MOST_CELLS = 512  # along one axis


def suppress(boxes: Array, class_ids: Array, overlap: float, by_union: bool) -> Array:
    """Return a mask of the boxes that no earlier kept box of their class overlaps by more than `overlap`."""
    return _leaders(boxes, class_ids, overlap, by_union, False) == np.arange(len(boxes))


def leaders(boxes: Array, overlap: float) -> Array:
    """Return, for each box, the first kept box whose IoU with it exceeds `overlap`. A kept box leads itself."""
    return _leaders(boxes, np.zeros(len(boxes), np.int32), overlap, True, True)


def _leaders(boxes: Array, class_ids: Array, overlap: float, by_union: bool, first: bool) -> Array:
    found = np.arange(len(boxes))
    if len(boxes) and overlap < 1:  # at 1 nothing is dropped, and the grid would fill with every box
        boxes = np.ascontiguousarray(boxes, np.float64)
        cells = np.empty((len(boxes), 6), np.int64)
        rows, columns, entries = _place(boxes, cells)
        # Only the pages for the boxes that are kept get touched.
        heads, links = np.full((rows, columns), -1, np.int64), np.empty((entries, 2), np.int64)
        _suppress(boxes, np.ascontiguousarray(class_ids), cells, overlap, by_union, first, heads, links, found)
    return found


@routine
def _place(boxes: In, cells: Out) -> tuple[int, int, int]:
    """Find the cells of each box's corners and centre. Return the grid's rows and columns, and all cells covered."""
    for axis in range(2):
        low, high, square = np.inf, -np.inf, 0.0
        for box in boxes:
            low, high = min(low, box[axis]), max(high, box[axis + 2])
            square += (box[axis + 2] - box[axis]) ** 2
        # Cells of the root mean square size keep the total linear, however uneven the boxes are.
        size = max(np.sqrt(square / len(boxes)), (high - low) / min(_MOST_CELLS, len(boxes)), 1e-30)
        for i in range(len(boxes)):
            cells[i, axis] = int((boxes[i, axis] - low) / size)
            cells[i, axis + 2] = int((boxes[i, axis + 2] - low) / size)
            cells[i, axis + 4] = int(((boxes[i, axis] + boxes[i, axis + 2]) / 2 - low) / size)
    rows = columns = entries = 0
    for left, top, right, bottom, _, _ in cells:
        rows, columns = max(rows, bottom + 1), max(columns, right + 1)
        entries += (right - left + 1) * (bottom - top + 1)
    return rows, columns, entries


@helper
def _overlaps(boxes: Array, a: int, b: int, overlap: float, by_union: bool) -> bool:
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if width <= 0 or height <= 0:
        return False
    first = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    second = (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
    return width * height > overlap * (first + second - width * height if by_union else min(first, second))


@routine
def _suppress(
    boxes: In, class_ids: In, cells: In, overlap: float, by_union: bool, first: bool, heads: Out, links: Out, found: Out
) -> None:
    """Each cell has a linked list: `heads` holds its first entry, and an entry is a box and the next entry."""
    used = 0
    for i in range(len(boxes)):
        rows, columns = range(cells[i, 1], cells[i, 3] + 1), range(cells[i, 0], cells[i, 2] + 1)
        # A box that holds over half of another holds its centre.
        central = by_union and overlap >= 0.5
        for row in range(cells[i, 5], cells[i, 5] + 1) if central else rows:
            for column in range(cells[i, 4], cells[i, 4] + 1) if central else columns:
                entry = heads[row, column]
                while entry >= 0 and (first or found[i] == i):
                    other, entry = links[entry, 0], links[entry, 1]
                    rival = other < found[i] and class_ids[other] == class_ids[i]
                    if rival and _overlaps(boxes, i, other, overlap, by_union):
                        found[i] = other
        if found[i] == i:
            for row in rows:
                for column in columns:
                    links[used, 0], links[used, 1] = i, heads[row, column]
                    heads[row, column] = used
                    used += 1
