"""Greedy suppression, with the kept boxes filed in a grid so that the cost stays near-linear."""

import numpy as np

from visionops.cpu.kernel import Array, In, Out, helper, routine

_MOST_CELLS = 512  # along one axis
_ENTRY_FIELDS = 3  # the box's number, its class, and the cell's next entry
_GRID_FIELDS = 7  # left, top, cells a pixel across and down, rows, columns, and where its image's boxes end
_Box = tuple[float, float, float, float]


def suppress(boxes: Array, class_ids: Array, overlap: float, by_union: bool, images: Array | None = None) -> Array:
    """Return the indices of the boxes that no earlier kept box of their class overlaps by more than `overlap`.

    Boxes of different `images`, which must be rising, do not meet.
    """
    images = np.zeros(len(boxes), np.int64) if images is None else images
    return (_leaders(boxes, images, class_ids, overlap, by_union, False) == np.arange(len(boxes))).nonzero()[0]


def leaders(boxes: Array, images: Array, overlap: float) -> Array:
    """Return, for each box, the first kept box of its image with an IoU above `overlap`. A kept box leads itself."""
    return _leaders(boxes, images, np.zeros(len(boxes), np.int32), overlap, True, True)


def _leaders(boxes: Array, images: Array, class_ids: Array, overlap: float, by_union: bool, first: bool) -> Array:
    found = np.arange(len(boxes))
    if len(boxes) and overlap < 1:  # at 1 nothing is dropped, and the grid would fill with every box
        boxes, grids = np.ascontiguousarray(boxes, np.float64), np.empty((len(boxes), _GRID_FIELDS))
        count, cells, entries = _lay_grids(boxes, images, grids)
        # Only the pages for the boxes that are kept get touched.
        lists = np.empty(cells, np.int64), np.empty((entries, _ENTRY_FIELDS), np.int64)
        kept = np.empty((entries, 4))  # a copy for each entry, since its place among all boxes is rarely in the cache
        _suppress(boxes, np.ascontiguousarray(class_ids), grids[:count], overlap, by_union, first, *lists, kept, found)
    return found


@helper
def _box_at(boxes: Array, i: int) -> _Box:
    return boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]


@helper
def _cell(grid: Array, x: float, y: float) -> tuple[int, int]:
    return int((y - grid[1]) * grid[3]), int((x - grid[0]) * grid[2])


@routine
def _lay_grids(boxes: In, images: In, grids: Out) -> tuple[int, int, int]:
    """Write a grid for each image. Return their number, and the most cells and entries that one needs."""
    count = cells = most = start = 0
    while start < len(boxes):
        stop, grid = start + 1, grids[count]
        while stop < len(boxes) and images[stop] == images[start]:
            stop += 1
        for axis in range(2):
            low, high, square = np.inf, -np.inf, 0.0
            for i in range(start, stop):
                low, high = min(low, boxes[i, axis]), max(high, boxes[i, axis + 2])
                square += (boxes[i, axis + 2] - boxes[i, axis]) * (boxes[i, axis + 2] - boxes[i, axis])
            # Cells of half the root mean square size keep the total linear, however uneven the boxes are.
            size = max(np.sqrt(square / (stop - start)) / 2, (high - low) / min(_MOST_CELLS, stop - start), 1e-30)
            grid[axis], grid[axis + 2] = low, 1 / size
        rows = columns = entries = 0
        for i in range(start, stop):
            (top, left), (bottom, right) = _cell(grid, boxes[i, 0], boxes[i, 1]), _cell(grid, boxes[i, 2], boxes[i, 3])
            rows, columns = max(rows, bottom + 1), max(columns, right + 1)
            entries += (right - left + 1) * (bottom - top + 1)
        grid[4], grid[5], grid[6] = rows, columns, stop
        count, cells, most, start = count + 1, max(cells, rows * columns), max(most, entries), stop
    return count, cells, most


@helper
def _overlaps(a: _Box, b: _Box, overlap: float, by_union: bool) -> bool:
    width, height = max(min(a[2], b[2]) - max(a[0], b[0]), 0.0), max(min(a[3], b[3]) - max(a[1], b[1]), 0.0)
    first, second = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return width * height > overlap * (first + second - width * height if by_union else min(first, second))


@routine
def _suppress(
    boxes: In,
    class_ids: In,
    grids: In,
    overlap: float,
    by_union: bool,
    first: bool,
    heads: Out,
    entries: Out,
    kept: Out,
    found: Out,
) -> None:
    """Each cell has a linked list of entries, which starts in `heads`."""
    image, stop, used, columns, grid = 0, 0, 0, 0, grids[0]
    for i in range(len(boxes)):
        if i == stop:
            grid = grids[image]
            image, stop, used, columns = image + 1, int(grid[6]), 0, int(grid[5])
            for cell in range(int(grid[4]) * columns):
                heads[cell] = -1
        box, leader = _box_at(boxes, i), i
        (top, left), (bottom, right) = _cell(grid, box[0], box[1]), _cell(grid, box[2], box[3])
        across, covered = right - left + 1, (right - left + 1) * (bottom - top + 1)
        # A box that holds over half of another holds its centre, so that cell comes first and may be the only one.
        row, column = _cell(grid, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
        for number in range(1 if by_union and overlap >= 0.5 else covered + 1):
            if number:
                row, column = top + (number - 1) // across, left + (number - 1) % across
            entry = heads[row * columns + column]
            while entry >= 0 and (first or leader == i):
                rival = entries[entry, 0] < leader and entries[entry, 1] == class_ids[i]
                if rival and _overlaps(box, _box_at(kept, entry), overlap, by_union):
                    leader = entries[entry, 0]
                entry = entries[entry, 2]
            if leader < i and not first:
                break
        found[i] = leader
        if leader == i:
            for row in range(top, bottom + 1):
                for cell in range(row * columns + left, row * columns + right + 1):
                    entries[used, 0], entries[used, 1], entries[used, 2] = i, class_ids[i], heads[cell]
                    kept[used, 0], kept[used, 1], kept[used, 2], kept[used, 3] = box
                    heads[cell] = used
                    used += 1
