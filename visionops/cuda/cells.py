"""scikit-image's cell histograms on the GPU. Each cell is summed in float32 in row order, as there."""

import functools
import math
from typing import Any

import numpy as np

from visionops import binning, dtypes, rules
from visionops.cuda.access import read
from visionops.cuda.copy import item_strides, upload
from visionops.cuda.indexing import divide, reciprocal
from visionops.cuda.runtime import Items, Kernel, Work, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.scalars import float32, int32, uint32
from visionops.dtypes import DType
from visionops.spec import HogSpec
from visionops.view import DeviceView, Pointer

strength, measure, settle = binning.compile_rules(
    device_function, device_function(rules.arctangent), libdevice.dmul_rn, libdevice.fma_rn
)

_THREADS = 256
_CELL_THREADS = 128
_PASS_BINS = 24
_PASS_SUMS = _PASS_BINS * _CELL_THREADS
_CHUNK_PIXELS = 40 << 20  # each takes six bytes of workspace
_MOST_GRID_ROWS = 65535


@functools.cache
def _votes_kernel(working: DType, exact: bool) -> Kernel:
    real, single = working.type, working == np.float32

    @kernel
    def votes(
        pixels: Items,
        image_step: int,
        row_step: int,
        column_step: int,
        channel_step: int,
        rows: int32,
        columns: int32,
        channels: int32,
        width: int,
        inverse: int,
        used: int,
        gamma: bool,
        bins: int32,
        edges: Items,
        magnitudes: Items,
        slots: Items,
    ) -> None:
        """A thread finds the magnitude and the bin of one of the `used` pixels, which lie `width` to a row."""
        near = cuda.local.array(4, real)
        index = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
        if index >= used:
            return
        y, x = divide(index, width, inverse)
        at = cuda.blockIdx.y * image_step + y * row_step + x * column_step
        right, down = column_step if 0 < x < columns - 1 else 0, row_step if 0 < y < rows - 1 else 0
        dx = dy = real(0)
        best, valid = real(-1), True
        for _ in range(channels):
            read(pixels, at - right, near, 0, 1)
            read(pixels, at + right, near, 1, 1)
            read(pixels, at - down, near, 2, 1)
            read(pixels, at + down, near, 3, 1)
            if not exact:
                for i in range(4):
                    if gamma:
                        near[i] = _root(near[i])
                    valid &= abs(near[i]) <= real(binning.LARGEST_PIXEL)
            across, below = near[1] - near[0], near[3] - near[2]
            rank = strength(across, below, exact, single) if channels > 1 else real(0)
            if rank > best:
                dx, dy, best = across, below, rank
            at += channel_step
        magnitude, slot = measure(dx, dy, bins)
        if slot < 0:
            slot = settle(dx, dy, ~slot, bins, edges)
        magnitudes[cuda.blockIdx.y * used + index] = magnitude if valid else float32(math.nan)
        slots[cuda.blockIdx.y * used + index] = slot if valid else 0

    return votes


@device_function
def _root(value: Any) -> Any:
    return math.sqrt(value) if value >= 0 else type(value)(math.nan)


@kernel
def _sum_cells(
    magnitudes: Items,
    slots: Items,
    count: int,
    cell_columns: int,
    inverse: int,
    height: int32,
    width: int32,
    bins: int32,
    out: Items,
) -> None:
    """A thread sums one cell, for a few of the bins."""
    sums = cuda.shared.array(_PASS_SUMS, float32)
    thread = uint32(cuda.threadIdx.x)
    cell, first = cuda.blockIdx.x * _CELL_THREADS + cuda.threadIdx.x, int32(cuda.blockIdx.y * _PASS_BINS)
    if cell >= count:
        return
    some = int32(min(_PASS_BINS, bins - first))
    for i in range(some):
        sums[uint32(i * _CELL_THREADS + thread)] = 0
    row, column = divide(cell, cell_columns, inverse)
    for y in range(height):
        start = ((row * height + y) * cell_columns + column) * width
        for x in range(width):
            slot, magnitude = int32(int32(slots[start + x]) - first), magnitudes[start + x]
            if 0 <= slot < some:
                sums[uint32(slot * _CELL_THREADS + thread)] += magnitude
    for i in range(some):
        out[cell * bins + first + i] = sums[uint32(i * _CELL_THREADS + thread)] / float32(np.int64(height) * width)


def cell_histograms(images: DeviceView, spec: HogSpec, out: DeviceView) -> None:
    """Fill contiguous (N, cell rows, cell columns, bins) `out` from (N, rows, columns, channels) `images`."""
    total, cell_rows, cell_columns, bins = out.shape
    width, cells = cell_columns * spec.cell_shape[1], cell_rows * cell_columns
    used, strides = cells * math.prod(spec.cell_shape), item_strides(images)
    batch = min(max(_CHUNK_PIXELS // used, 1), _MOST_GRID_ROWS, total)
    votes = _votes_kernel(*binning.arithmetic(images.dtype, spec.gamma))
    pixels = Pointer(images.address, dtypes.stored(images.dtype))
    with Work(images.stream) as work:
        edges = upload(work, binning.edge_table(bins)).pointer
        planes = work.allocate(batch * used, np.float32), work.allocate(batch * used, np.int16)
        args = (*strides, *images.shape[1:], width, reciprocal(width), used, spec.gamma, bins, edges, *planes)
        for first in range(0, total, batch):
            count = min(batch, total - first)
            votes.launch(work, (blocks_for(used, _THREADS), count), _THREADS, pixels.after(first * strides[0]), *args)
            grid = (blocks_for(count * cells, _CELL_THREADS), blocks_for(bins, _PASS_BINS))
            sizes = (count * cells, cell_columns, reciprocal(cell_columns), *spec.cell_shape, bins)
            _sum_cells.launch(work, grid, _CELL_THREADS, *planes, *sizes, out.pointer.after(first * cells * bins))
