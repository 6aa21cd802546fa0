"""Felzenszwalb's HOG on the GPU. Votes are summed down each pixel column and then across, so there are no atomics."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.hog.gradient import squared_length
from visionops.cuda.hog.strips import ROWS, Planes, strongest_finder
from visionops.cuda.indexing import divide, reciprocal
from visionops.cuda.pixels import to_pixels
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar import felzenszwalb
from visionops.scalar.felzenszwalb import BINS, CHANNELS, PLANES
from visionops.structures.device_memory import DeviceView

direction = device_function(felzenszwalb.direction)

_THREADS = 128
_PITCH = _THREADS + 1  # odd, so that neighbouring bins meet no bank conflict
_SUMS, _TOTALS, _STAGED = BINS * _PITCH, BINS * _THREADS, CHANNELS * _THREADS
_BATCH_BYTES = 256 << 20  # of the cells and converted pixels in hand
_MOST_GRID_ROWS = 65535


class _Cells(NamedTuple):
    side: int32
    rows: int32
    columns: int32
    run: int32  # the cells of a row that a thread block makes
    runs: int32  # in a row
    last_row: int32  # that votes
    last_column: int32
    tie_column: int32


@device_function
def _share(offset: int32, side: int32) -> float32:
    """Return what a cell gets of the pixel `offset` from its first, times twice its side."""
    return float32(int32(2 * side - abs(int32(2 * offset + 1 - side))))


@device_function
def _sum_across(sums: Any, cells: _Cells, first: int32, count: int32, left: int32, totals: Any) -> None:
    """Add the columns from `left` on to `count` cells from `first` on. A thread takes one bin of one cell at a time."""
    item, lead = int32(cuda.threadIdx.x), int32((cells.side + 1) >> 1)
    while item < count * BINS:
        cell = int32(uint32(item) // uint32(BINS))
        start, own = int32((first + cell) * cells.side - left), uint32((item - cell * BINS) * _PITCH)
        x, stop = max(int32(start - lead), int32(0)), min(int32(start + 2 * cells.side - lead), int32(_THREADS))
        total = totals[uint32(item)]
        while x < stop:
            total, x = total + _share(int32(x - start), cells.side) * sums[own + uint32(x)], int32(x + 1)
        totals[uint32(item)], item = total, int32(item + _THREADS)


@device_function
def _store_cell(totals: Any, scale: float32, out: Ptr, at: int, plane_step: int32) -> None:
    own, energy = uint32(cuda.threadIdx.x * BINS), float32(0)
    for k in range(BINS // 2):
        forward, backward = totals[own + k] * scale, totals[own + k + BINS // 2] * scale
        out[at + k * plane_step], out[at + (k + BINS // 2) * plane_step] = forward, backward
        energy += (forward + backward) * (forward + backward)
    out[at + BINS * plane_step] = energy


@functools.cache
def _cells_kernel(exact: bool) -> Kernel:
    strongest = strongest_finder(float32, exact, squared_length)

    @kernel
    def _cells(planes: Planes, cells: _Cells, scale: float32, out: Ptr) -> None:
        """A thread block makes a run of cells. A row of cells is a plane for each bin, and one of energies."""
        sums, totals = cuda.shared.array(_SUMS, float32), cuda.shared.array(_TOTALS, float32)
        dx, dy = cuda.local.array(ROWS, float32), cuda.local.array(ROWS, float32)
        thread, row = int32(cuda.threadIdx.x), int32(uint32(cuda.blockIdx.x) // uint32(cells.runs))
        first, lead = int32((cuda.blockIdx.x - row * cells.runs) * cells.run), int32((cells.side + 1) >> 1)
        count, top = min(cells.run, int32(cells.columns - first)), int32(row * cells.side)
        left, right = int32(first * cells.side - lead), int32((first + count + 1) * cells.side - lead)
        bottom = min(int32(top + 2 * cells.side - lead), int32(cells.last_row + 1))
        for k in range(BINS):
            totals[uint32(k * _THREADS + thread)] = 0
        while left < right:
            for k in range(BINS):
                sums[uint32(k * _PITCH + thread)] = 0
            x, y = int32(left + thread), max(int32(top - lead), int32(1))
            while 0 < x <= cells.last_column and x < right and y < bottom:
                strongest(planes, cuda.blockIdx.y, y, x, x < cells.tie_column, False, dx, dy)
                for k in range(ROWS):
                    if y + k < bottom:
                        vote = access.rough_root(squared_length(dx[k], dy[k])) * _share(int32(y + k - top), cells.side)
                        sums[uint32(direction(dx[k], dy[k]) * _PITCH + thread)] += vote
                y = int32(y + ROWS)
            cuda.syncthreads()
            _sum_across(sums, cells, first, count, left, totals)
            cuda.syncthreads()
            left = int32(left + _THREADS)
        if thread < count:
            at = (cuda.blockIdx.y * cells.rows + row) * PLANES * cells.columns + first + thread
            _store_cell(totals, scale, out, at, cells.columns)

    return _cells


@device_function
def _get(values: Ptr, index: int) -> float32:
    return values[index]


@device_function
def _put(values: Any, index: int, value: float32) -> None:
    values[uint32(index)] = value


@device_function
def _root(value: float32) -> float32:
    return float32(math.sqrt(value))


@device_function
def _capped(clip: float32, value: float32) -> float32:
    return clip if value > clip else value


describe = felzenszwalb.compile_describer(device_function, _get, _put, _root, _capped)


@kernel
def _features(
    cells: Ptr, count: int, rows: int, rows_inverse: int, columns: int, columns_inverse: int, out: Ptr
) -> None:
    """A thread describes a cell, and the block's results then leave together."""
    staged, first = cuda.shared.array(_STAGED, float32), cuda.blockIdx.x * _THREADS
    line, column = divide(min(first + cuda.threadIdx.x, count - 1), columns, columns_inverse)
    row_step = PLANES * (columns + 2)
    at = (line + 2 * divide(line, rows, rows_inverse)[0] + 1) * row_step + column + 1
    describe(cells, at, columns + 2, row_step, staged, cuda.threadIdx.x * CHANNELS, 1)
    cuda.syncthreads()
    for k in range(CHANNELS):
        item = k * _THREADS + cuda.threadIdx.x
        if first * CHANNELS + item < count * CHANNELS:
            out[first * CHANNELS + item] = staged[uint32(item)]


def fhog(images: DeviceView, cell: int, out: DeviceView) -> None:
    """Fill contiguous (N, rows, columns, 31) `out` from (N, rows, columns, channels) `images`."""
    total, rows, columns, channels = images.shape
    grid, run = (out.shape[1] + 2, out.shape[2] + 2), max(_THREADS // cell - 1, 1)
    voters = felzenszwalb.last_voter(rows, cell), felzenszwalb.last_voter(columns, cell)
    cells = _Cells(cell, *grid, run, blocks_for(grid[1], run), *voters, felzenszwalb.tie_column(columns, cell))
    each, items, described = PLANES * math.prod(grid), rows * columns * channels, math.prod(out.shape[1:3])
    batch = min(max(_BATCH_BYTES // (4 * (each + items)), 1), _MOST_GRID_ROWS)
    sizes = out.shape[1], reciprocal(out.shape[1]), out.shape[2], reciprocal(out.shape[2])
    for first in range(0, total, batch):
        count = min(batch, total - first)
        with StreamScope(images.stream) as scope:
            pixels, sums = to_pixels(scope, images, first, count), scope.allocate(count * each, np.float32)
            planes = Planes(pixels, items, columns * channels, channels, 1, rows, columns, channels)
            args = planes, cells, 1 / (2 * cell) ** 2, sums
            _cells_kernel(pixels.dtype == np.uint8).launch(scope, (cells.rows * cells.runs, count), _THREADS, *args)
            blocks, target = blocks_for(count * described, _THREADS), out.pointer.after(first * described * CHANNELS)
            _features.launch(scope, (blocks, 1), _THREADS, sums, count * described, *sizes, target)
