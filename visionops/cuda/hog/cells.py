"""scikit-image's and MaskFeat's cell histograms on the GPU. Each cell is summed in float32 in row order, as there."""

import functools

import numpy as np

from visionops.cuda.copy import item_strides
from visionops.cuda.hog.strips import ROWS, Planes, sobel_finder, strongest_finder
from visionops.cuda.indexing import divide, reciprocal
from visionops.cuda.runtime.access import read
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.runtime.persistent import permanent
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar import binning, orientation
from visionops.structures.cells import CellSpec, window_weights
from visionops.structures.device_memory import DeviceView, Pointer
from visionops.support import dtypes
from visionops.support.dtypes import DType

strength, measure, settle = binning.compile_rules(
    device_function, device_function(orientation.arctangent), libdevice.dmul_rn, libdevice.fma_rn
)

_THREADS = 128
_RUN = 8  # pixels of a cell whose loads a thread has in flight
_PASS_BINS = 24
_PASS_SUMS = _PASS_BINS * _THREADS
_CHUNK_PIXELS = 40 << 20  # each takes six bytes of workspace
_MOST_GRID_ROWS = 65535


@functools.cache
def _votes_kernel(working: DType, exact: bool, sobel: bool) -> Kernel:
    real, single = working.type, working == np.float32
    rank = device_function(lambda dx, dy: strength(dx, dy, exact, single))
    find = sobel_finder(real, exact) if sobel else strongest_finder(real, exact, rank)

    @kernel
    def votes(
        planes: Planes,
        width: int,
        inverse: int,
        height: int32,
        gamma: bool,
        bins: int32,
        edges: Ptr,
        window: Ptr,
        period: int32,
        magnitudes: Ptr,
        slots: Ptr,
    ) -> None:
        """A thread finds the magnitudes and bins of a few pixels down a column, of the `height` by `width` in use."""
        dx, dy = cuda.local.array(ROWS, real), cuda.local.array(ROWS, real)
        strip, x = divide(cuda.blockIdx.x * _THREADS + cuda.threadIdx.x, width, inverse)
        top = int32(strip * ROWS)
        if top >= height:
            return
        find(planes, cuda.blockIdx.y, top, x, False, gamma, dx, dy)
        for k in range(ROWS):
            magnitude, slot = measure(dx[k], dy[k], bins)
            if slot < 0:
                slot = settle(dx[k], dy[k], ~slot, bins, edges)
                slot = min(slot, bins - 1) if sobel else slot
            if sobel and period > 1:
                magnitude *= window[uint32(top + k) % uint32(period)] * window[uint32(x) % uint32(period)]
            if top + k < height:
                index = (cuda.blockIdx.y * height + top + k) * width + x
                magnitudes[index], slots[index] = magnitude, slot

    votes.most_registers = 64 if single else None  # it waits on memory, so more threads beat more registers
    return votes


@kernel
def _sum_cells(
    magnitudes: Ptr,
    slots: Ptr,
    count: int,
    cell_columns: int,
    inverse: int,
    height: int32,
    width: int32,
    bins: int32,
    out: Ptr,
) -> None:
    """A thread sums one cell, for a few of the bins."""
    sums = cuda.shared.array(_PASS_SUMS, float32)
    run_slots, run_magnitudes = cuda.local.array(_RUN, int32), cuda.local.array(_RUN, float32)
    thread = uint32(cuda.threadIdx.x)
    cell, first = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x, int32(cuda.blockIdx.y * _PASS_BINS)
    if cell >= count:
        return
    some = int32(min(_PASS_BINS, bins - first))
    for i in range(some):
        sums[uint32(i * _THREADS + thread)] = 0
    row, column = divide(cell, cell_columns, inverse)
    for y in range(height):
        start = ((row * height + y) * cell_columns + column) * width
        for left in range(0, width, _RUN):
            if width & 3:
                for i in range(_RUN):
                    at = start + min(int32(left + i), int32(width - 1))
                    run_slots[i], run_magnitudes[i] = slots[at], magnitudes[at]
            else:  # each load of a warp spans many cache lines, so fewer are quicker
                for i in range(0, _RUN, 4):
                    at = start + min(int32(left + i), int32(width - 4))
                    read(slots, at, run_slots, i, 4)
                    read(magnitudes, at, run_magnitudes, i, 4)
            for i in range(_RUN):
                slot = int32(run_slots[i] - first)
                if (left + i < width) & (slot >= 0) & (slot < some):
                    sums[uint32(slot * _THREADS + thread)] += run_magnitudes[i]
    for i in range(some):
        out[cell * bins + first + i] = sums[uint32(i * _THREADS + thread)] / float32(np.int64(height) * width)


@functools.cache
def _tables(device: int, bins: int, window: int) -> tuple[Pointer, Pointer]:
    return permanent(device, binning.edge_table(bins)), permanent(device, window_weights(window))


def cell_histograms(images: DeviceView, spec: CellSpec, out: DeviceView) -> None:
    """Fill contiguous (N, cell rows, cell columns, bins) `out` from (N, rows, columns, channels) `images`."""
    total, cell_rows, cell_columns, bins = out.shape
    width, cells = cell_columns * spec.shape[1], cell_rows * cell_columns
    height, strides = cell_rows * spec.shape[0], item_strides(images)
    used, strips = height * width, blocks_for(blocks_for(height, ROWS) * width, _THREADS)
    batch = min(max(_CHUNK_PIXELS // used, 1), _MOST_GRID_ROWS, total)
    votes = _votes_kernel(*binning.arithmetic(images.dtype, spec.gamma), spec.sobel)
    pixels = Pointer(images.address, dtypes.stored(images.dtype))
    edges, window = _tables(images.stream.device, bins, spec.window)
    with StreamScope(images.stream) as scope:
        voted = scope.allocate(batch * used, np.float32), scope.allocate(batch * used, np.int16)
        args = (width, reciprocal(width), height, spec.gamma, bins, edges, window, spec.window, *voted)
        for first in range(0, total, batch):
            count = min(batch, total - first)
            planes = Planes(pixels.after(first * strides[0]), *strides, *images.shape[1:])
            votes.launch(scope, (strips, count), _THREADS, planes, *args)
            grid = (blocks_for(count * cells, _THREADS), blocks_for(bins, _PASS_BINS))
            sizes = (count * cells, cell_columns, reciprocal(cell_columns), *spec.shape, bins)
            _sum_cells.launch(scope, grid, _THREADS, *voted, *sizes, out.pointer.after(first * cells * bins))
