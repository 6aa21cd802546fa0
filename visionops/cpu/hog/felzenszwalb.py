"""Felzenszwalb's HOG on the CPU.

The pixels between the centres of four cells share a *corner*, which keeps those cells' sums side by side for each bin.
A vote is then one load, one multiply-add and a store.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu import sampling
from visionops.cpu.hog import gradient, histogram, ring
from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.access import after, item, items_to_line, load, load_wide, loader, store
from visionops.cpu.runtime.kernels import (
    Array,
    In,
    Out,
    helper,
    keep_apart,
    keep_plain,
    kernel,
    next_task,
    next_worker,
    scratch,
    workers_for,
)
from visionops.cpu.runtime.lanes import load4
from visionops.cpu.runtime.simd import LANES, WIDE, fma, minimum, splat, sqrt
from visionops.geometry.scan_plan import AREA_SAMPLING, Sampling
from visionops.scalar import felzenszwalb
from visionops.scalar.felzenszwalb import BINS, CHANNELS, PLANES

direction = helper(felzenszwalb.direction)
describe = felzenszwalb.compile_describer(helper, load, store, sqrt, minimum)
_load_four = loader(4)

_CORNER = 4 * BINS
_TASK_ROWS, _TASK_COLUMNS = 192, 512  # in pixels; the second keeps a task's buffers in L1
_TASK_PIXELS = 1 << 15  # that repay a thread
_BATCH_BYTES = 8 << 20  # of the cells and converted pixels in hand
# A corner's cells are above left, above right, below left and below right. Their shares are ``base + slope * place``.
_SHARES = np.array([1, 0, 1, 0, -1, 1, -1, 1, 1, 1, 0, 0, -1, -1, 1, 1], np.float32)


class _Job(NamedTuple):
    rows: int
    columns: int
    channels: int
    cell: int
    cell_rows: int
    cell_columns: int
    pitch: int  # of a plane of a row of cells, with room for the last vector
    last_row: int  # that votes
    last_column: int
    tie_column: int
    task_rows: int  # in cells
    task_columns: int
    width: int  # the most pixels of a row that a task holds


class _Strip(NamedTuple):
    """A task's columns."""

    first_cell: int
    cells: int
    left: int  # the first pixel that votes, and how many do
    pixels: int


def fhog(images: Array, cell: int, out: Array) -> None:
    """Fill contiguous (N, rows, columns, 31) `out` from (N, rows, columns, channels) `images`."""
    job = _plan(*images.shape[1:], cell)
    each = job.cell_rows * PLANES * job.pitch
    batch = max(_BATCH_BYTES // (4 * (each + images[0].size)), 1)
    cells = np.empty(min(batch, len(images)) * each, np.float32)
    for first in range(0, len(images), batch):
        pixels = to_pixels(images[first : first + batch])
        workers = workers_for(len(pixels) * job.rows * job.columns // _TASK_PIXELS)
        floats = scratch(workers, (3 * job.channels + 4) * job.width + (job.task_columns + 2) * _CORNER)
        integers = scratch(workers, 3 * job.width, np.int32)
        _cells(workers, pixels.ravel(), len(pixels), job, AREA_SAMPLING, floats, integers, cells)
        _features(workers, cells, len(pixels), job, floats, out[first : first + batch].ravel())


@functools.lru_cache(maxsize=64)
def _plan(rows: int, columns: int, channels: int, cell: int) -> _Job:
    cells = felzenszwalb.cell_count(rows, cell), felzenszwalb.cell_count(columns, cell)
    voters = felzenszwalb.last_voter(rows, cell), felzenszwalb.last_voter(columns, cell)
    vectors = -(-cells[1] // LANES)
    task = max(_TASK_ROWS // cell, 4), LANES * min(max(_TASK_COLUMNS // cell // LANES, 1), vectors, 16)
    width = (min((task[1] + 1) * cell, columns) // WIDE + 3) * WIDE
    tie = felzenszwalb.tie_column(columns, cell)
    return _Job(rows, columns, channels, cell, *cells, (vectors + 1) * LANES, *voters, tie, *task, width)


@kernel
def _cells(
    queue: Out, workers: int, pixels: In, images: int, job: _Job, rule: Sampling, floats: Out, integers: Out, cells: Out
) -> None:
    """A task is a rectangle of cells. A row of cells is stored as a plane for each bin, and one of energies."""
    for _ in prange(workers):
        mine = next_worker(queue)
        _sum_rectangles(queue, pixels, images, job, rule, floats[mine], integers[mine], cells)


@helper
def _sum_rectangles(
    queue: Array, pixels: Array, images: int, job: _Job, rule: Sampling, floats: Array, integers: Array, cells: Array
) -> None:
    gradients, cell, lead = after(floats, items_to_line(floats, 0)), job.cell, (job.cell + 1) // 2
    corners = after(gradients, 3 * job.width)
    planes = after(corners, (job.task_columns + 2) * _CORNER + WIDE - 1)  # which aligns the strip's own first column
    slots, offsets, row_items = integers[: job.width], integers[job.width :], job.columns * job.channels
    down, across = -(-job.cell_rows // job.task_rows), -(-job.cell_columns // job.task_columns)
    while True:
        image, task = divmod(next_task(queue), down * across)
        if image >= images:
            return
        top, strip = task // across * job.task_rows, _strip_at(task % across * job.task_columns, job)
        bottom, count = min(top + job.task_rows, job.cell_rows), (strip.pixels + WIDE - 1) // WIDE * WIDE
        columns = sampling.plan_columns(
            offsets, gradients, strip.left - 1, count + WIDE, job.columns, job.columns, job.channels, rule
        )
        loaded = max(top * cell - lead, 1) - 1
        for band in range(top, bottom + 1):
            histogram.clear(corners, 0, (-(-strip.cells // LANES) * LANES + 1) * _CORNER)
            for y in range(max(band * cell - lead, 1), min((band + 1) * cell - lead, job.last_row + 1)):
                while loaded < y + 2:
                    slot = after(planes, loaded % 3 * job.channels * columns.width)
                    ring.copy_row(
                        pixels, (image * job.rows + loaded) * row_items, row_items, columns, job.channels, False, slot
                    )
                    loaded += 1
                tie = job.tie_column - strip.left
                gradient.strongest_gradients(planes, y - 1, columns.width, job.channels, tie, count, gradients, True)
                _measure(gradients, count, slots)
                _vote(after(gradients, 2 * count), slots, strip, cell, _place(y - band * cell, cell), corners)
            at = (image * job.cell_rows + band) * PLANES * job.pitch + strip.first_cell
            _to_cells(corners, strip.cells, band > top, band < bottom, cells, at, job.pitch)


@helper
def _strip_at(first_cell: int, job: _Job) -> _Strip:
    cells, lead = min(job.task_columns, job.cell_columns - first_cell), (job.cell + 1) // 2
    left = max(first_cell * job.cell - lead, 1)
    stop = min((first_cell + cells + 1) * job.cell - lead, job.last_column + 1)
    return _Strip(first_cell, cells, left, max(stop - left, 0))


@helper
def _place(offset: int, cell: int) -> np.float32:
    """Return the share that a cell gets of the pixel `offset` from its first, of those before its centre."""
    return np.float32(2 * offset + 1 + cell) / np.float32(2 * cell)


@helper
def _measure(gradients: Array, count: int, slots: Array) -> None:
    """Find each gradient's place in a corner, and turn its squared length into its magnitude."""
    keep_apart()
    for x in range(count):
        store(slots, x, np.int32(4 * direction(item(gradients, x), item(gradients, count + x))))
    for x in range(2 * count, 3 * count, WIDE):
        store(gradients, x, sqrt(load_wide(gradients, x)))


@helper
def _vote(magnitudes: Array, slots: Array, strip: _Strip, cell: int, down: np.float32, corners: Array) -> None:
    """Going across the corners first keeps successive sums independent."""
    keep_plain()
    lead, rows = (cell + 1) // 2, fma(down, _load_four(_SHARES, 12), _load_four(_SHARES, 8))
    for offset in range(-lead, cell - lead):
        weights = rows * fma(_place(offset, cell), _load_four(_SHARES, 4), _load_four(_SHARES, 0))
        x, corner = strip.first_cell * cell + offset - strip.left, 0
        while x < 0:
            x, corner = x + cell, corner + _CORNER
        while x < strip.pixels:
            at = corner + item(slots, x)
            store(corners, at, fma(item(magnitudes, x), weights, _load_four(corners, at)))
            x, corner = x + cell, corner + _CORNER


@helper
def _to_cells(corners: Array, count: int, above: bool, below: bool, cells: Array, at: int, pitch: int) -> None:
    """Finish the row of cells `above` a band of corners, and start the one `below` it, which is at item `at`."""
    keep_apart()
    for first in range(0, count, LANES):
        upper, energy = at + first - PLANES * pitch, splat(np.float32(0))
        for k in range(BINS):
            before = load4(corners, first * _CORNER + 4 * k, _CORNER)
            behind = load4(corners, (first + 1) * _CORNER + 4 * k, _CORNER)
            if above:
                store(cells, upper + k * pitch, load(cells, upper + k * pitch) + (before[1] + behind[0]))
            if below:
                store(cells, at + first + k * pitch, before[3] + behind[2])
        if above:
            for k in range(BINS // 2):
                both = load(cells, upper + k * pitch) + load(cells, upper + (k + BINS // 2) * pitch)
                energy = fma(both, both, energy)
            store(cells, upper + BINS * pitch, energy)


@kernel
def _features(queue: Out, workers: int, cells: In, images: int, job: _Job, floats: Out, out: Out) -> None:
    """A task is a row of the result."""
    for _ in prange(workers):
        _describe_rows(queue, cells, images, job, floats[next_worker(queue)], out)


@helper
def _describe_rows(queue: Array, cells: Array, images: int, job: _Job, eight: Array, out: Array) -> None:
    rows, columns, row_step = job.cell_rows - 2, job.cell_columns - 2, PLANES * job.pitch
    while True:
        image, row = divmod(next_task(queue), rows)
        if image >= images:
            return
        for start in range(0, columns, LANES):
            first = max(min(start, columns - LANES), 0)  # the last vector overlaps the one before
            describe(
                cells, (image * job.cell_rows + row + 1) * row_step + first + 1, job.pitch, row_step, eight, 0, LANES
            )
            at = ((image * rows + row) * columns + first) * CHANNELS
            histogram.write_blocks(eight, 0, CHANNELS, min(LANES, columns), out, at)
