"""scikit-image's and MaskFeat's cell histograms on the CPU. Each cell is summed in float32 in row order, as there."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu.gather import span
from visionops.cpu.runtime.access import item, store
from visionops.cpu.runtime.kernels import (
    Array,
    In,
    Out,
    helper,
    keep_apart,
    kernel,
    next_task,
    next_worker,
    scratch,
    workers_for,
)
from visionops.cpu.runtime.simd import fused
from visionops.scalar import binning, maskfeat, orientation
from visionops.structures.cells import CellSpec, window_weights
from visionops.support import dtypes


@helper
def _multiply(a: float, b: float) -> float:
    return a * b


strength, measure, settle = binning.compile_rules(helper, helper(orientation.arctangent), _multiply, fused)
sobel = helper(maskfeat.sobel)

_TASK_PIXELS = 1 << 15


class _Job(NamedTuple):
    images: int
    rows: int
    columns: int
    channels: int
    origin: int  # this and the steps are in items
    image_step: int
    row_step: int
    column_step: int
    channel_step: int
    cell_height: int
    cell_width: int
    bins: int
    band: int  # cell rows in a task
    sobel: bool


def cell_histograms(images: Array, spec: CellSpec, out: Array) -> None:
    """Fill contiguous (N, cell rows, cell columns, bins) `out` from (N, rows, columns, channels) `images`."""
    real, exact = binning.arithmetic(images.dtype, spec.gamma)
    pixels, origin = span(images, dtypes.stored(images.dtype))
    columns, channels = images.shape[2:]
    band = max(_TASK_PIXELS // (columns * spec.shape[0]), 2)
    strides = [stride // images.itemsize for stride in images.strides]
    job = _Job._make((*images.shape, origin, *strides, *spec.shape, spec.bins, band, spec.sobel))
    workers = workers_for(math.prod(images.shape[:3]) // _TASK_PIXELS)
    invalid = np.zeros(1, np.bool_)
    buffers = (
        scratch(workers, columns + out.shape[2] * (spec.bins + 1)),
        scratch(workers, columns, np.int32),
        scratch(workers, (3 * channels + 3) * columns + 2, real),
    )
    tables = binning.edge_table(spec.bins), _window(spec.window, columns)
    _cells(workers, pixels, job, spec.gamma, exact, *tables, invalid, out.ravel(), *buffers)
    if invalid[0]:
        raise ValueError(binning.BAD_PIXELS)


@functools.lru_cache(maxsize=16)
def _window(side: int, columns: int) -> Array:
    """Return whole periods of the window's weights, enough for a row, or none if there is no window."""
    return np.tile(window_weights(side), -(-columns // side) if side > 1 else 0)


@kernel
def _cells(
    queue: Out,
    workers: int,
    pixels: In,
    job: _Job,
    gamma: bool,
    exact: bool,
    edges: In,
    window: In,
    invalid: Out,
    out: Out,
    singles: Out,
    integers: Out,
    reals: Out,
) -> None:
    """A task is a few rows of cells."""
    for _ in prange(workers):
        mine = next_worker(queue)
        _sum_cell_rows(
            queue, pixels, job, gamma, exact, edges, window, invalid, out, singles[mine], integers[mine], reals[mine]
        )


@helper
def _sum_cell_rows(
    queue: Array,
    pixels: Array,
    job: _Job,
    gamma: bool,
    exact: bool,
    edges: Array,
    window: Array,
    invalid: Array,
    out: Array,
    singles: Array,
    codes: Array,
    reals: Array,
) -> None:
    images, rows, columns, channels = job.images, job.rows, job.columns, job.channels
    height, width, bins, band = job.cell_height, job.cell_width, job.bins, job.band
    cell_rows, cell_columns, size = rows // height, columns // width, channels * columns
    magnitudes, sums = singles[:columns], singles[columns : columns + cell_columns * (bins + 1)]
    dx, dy, best, ring = reals[:columns], reals[columns : 2 * columns], reals[2 * columns :], reals[3 * columns :]
    while True:
        image, task = divmod(next_task(queue), -(-cell_rows // band))
        if image >= images:
            return
        first, last = task * band, min((task + 1) * band, cell_rows)
        loaded, bad = max(first * height - 1, 0), False
        for cell_row in range(first, last):
            for i in range(len(sums)):
                sums[i] = 0
            for y in range(cell_row * height, (cell_row + 1) * height):
                while loaded < min(y + 2, rows):
                    bad |= _load_row(pixels, job, image, loaded, gamma, ring[1 + loaded % 3 * size :])
                    loaded += 1
                mirrored = min(abs(y - 1), rows - 1)
                above, below = (y - 1, y + 1) if 0 < y < rows - 1 else (mirrored, mirrored)
                slots = 1 + above % 3 * size, 1 + y % 3 * size, 1 + below % 3 * size
                if job.sobel:
                    _sobel_row(ring, slots, columns, dx, dy)
                else:
                    _gradients(ring, slots, columns, channels, exact, dx, dy, best)
                for x in range(columns):
                    magnitudes[x], codes[x] = measure(dx[x], dy[x], bins)
                if len(window):
                    _weigh(magnitudes, window, item(window, y % len(window)))
                # Going across the cells first keeps successive sums independent.
                for within in range(width):
                    for cell in range(cell_columns):
                        x = cell * width + within
                        slot = item(codes, x)
                        if slot < 0:
                            slot = settle(item(dx, x), item(dy, x), ~slot, bins, edges)
                            slot = min(slot, bins - 1) if job.sobel else slot
                        at = cell * (bins + 1) + slot
                        store(sums, at, item(sums, at) + item(magnitudes, x))
            area, start = np.float32(height * width), (image * cell_rows + cell_row) * cell_columns
            for cell in range(cell_columns):
                for slot in range(bins):
                    store(out, (start + cell) * bins + slot, item(sums, cell * (bins + 1) + slot) / area)
        if last == cell_rows:  # the rows that no cell covers are only checked
            for y in range(loaded, rows):
                bad |= _load_row(pixels, job, image, y, gamma, ring)
        if bad:
            invalid[0] = True


@helper
def _load_row(pixels: Array, job: _Job, image: int, y: int, gamma: bool, planes: Array) -> bool:
    """Put a row in a plane for each channel, and return whether a pixel is invalid."""
    columns, channels, step = job.columns, job.channels, job.column_step
    for channel in range(channels):
        start = job.origin + image * job.image_step + y * job.row_step + channel * job.channel_step
        if step == 1:  # a step that is known vectorises
            _load_plane(pixels, start, 1, columns, planes, channel * columns)
        elif step == 3:
            _load_plane(pixels, start, 3, columns, planes, channel * columns)
        else:
            _load_plane(pixels, start, step, columns, planes, channel * columns)
    if gamma:
        for i in range(channels * columns):
            planes[i] = np.sqrt(planes[i])
    valid, largest = True, planes.dtype.type(binning.LARGEST_PIXEL)
    for i in range(channels * columns):
        valid &= abs(planes[i]) <= largest
    return not valid


@helper
def _load_plane(pixels: Array, start: int, step: int, columns: int, planes: Array, at: int) -> None:
    for x in range(columns):
        store(planes, at + x, item(pixels, start + x * step))


@helper
def _sobel_row(ring: Array, slots: tuple[int, int, int], columns: int, dx: Array, dy: Array) -> None:
    keep_apart()
    for x in range(1, columns - 1):
        dx[x], dy[x] = _sobel_at(ring, slots, x - 1, x, x + 1)
    dx[0], dy[0] = _sobel_at(ring, slots, 1, 0, 1)
    dx[columns - 1], dy[columns - 1] = _sobel_at(ring, slots, columns - 2, columns - 1, columns - 2)


@helper
def _sobel_at(ring: Array, slots: tuple[int, int, int], left: int, x: int, right: int) -> tuple[float, float]:
    above = item(ring, slots[0] + left), item(ring, slots[0] + x), item(ring, slots[0] + right)
    here = item(ring, slots[1] + left), item(ring, slots[1] + x), item(ring, slots[1] + right)
    return sobel(above, here, (item(ring, slots[2] + left), item(ring, slots[2] + x), item(ring, slots[2] + right)))


@helper
def _weigh(magnitudes: Array, across: Array, down: np.float32) -> None:
    for x in range(len(magnitudes)):
        magnitudes[x] *= down * item(across, x)


@helper
def _gradients(
    ring: Array,
    slots: tuple[int, int, int],
    columns: int,
    channels: int,
    exact: bool,
    dx: Array,
    dy: Array,
    best: Array,
) -> None:
    """Keep the gradient of each pixel's strongest channel; the first wins a tie."""
    keep_apart()
    if channels == 1:
        for x in range(columns):
            dx[x], dy[x] = _difference(ring, slots, 0, columns, x)
    # With its choices made outside, the loop vectorises.
    elif exact:
        _strongest(ring, slots, columns, channels, True, False, dx, dy, best)
    elif ring.itemsize == 4:
        _strongest(ring, slots, columns, channels, False, True, dx, dy, best)
    else:
        _strongest(ring, slots, columns, channels, False, False, dx, dy, best)


@helper
def _strongest(
    ring: Array,
    slots: tuple[int, int, int],
    columns: int,
    channels: int,
    exact: bool,
    single: bool,
    dx: Array,
    dy: Array,
    best: Array,
) -> None:
    for channel in range(channels):
        for x in range(columns):
            across, down = _difference(ring, slots, channel * columns, columns, x)
            new, old = (across, down, strength(across, down, exact, single)), (item(dx, x), item(dy, x), item(best, x))
            dx[x], dy[x], best[x] = new if (channel == 0) | (new[2] > old[2]) else old


@helper
def _difference(ring: Array, slots: tuple[int, int, int], plane: int, columns: int, x: int) -> tuple[float, float]:
    # At the ends this reads a neighbour in the scratch memory, and drops it.
    across = item(ring, slots[1] + plane + x + 1) - item(ring, slots[1] + plane + x - 1)
    down = item(ring, slots[2] + plane + x) - item(ring, slots[0] + plane + x)
    return across if (x > 0) & (x < columns - 1) else ring.dtype.type(0), down
