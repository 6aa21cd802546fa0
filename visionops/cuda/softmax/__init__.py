"""Softmax on the GPU, over the middle axis of (outer, length, inner). A *line* is the items that sum to one."""

import numpy as np

from visionops.cuda.const import const
from visionops.cuda.indexing import reciprocal, skew
from visionops.cuda.reductions import WARP, fitting_group
from visionops.cuda.runtime.kernels import blocks_for
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.softmax import one_pass as held
from visionops.cuda.softmax import two_pass as streamed
from visionops.geometry.index_maps import map_axes
from visionops.structures.device_memory import VECTOR_BYTES, DeviceView, Pointer
from visionops.support import dtypes
from visionops.support.dtypes import DType

_LEAST_GROUP = 8  # a thread for each loose item of a row, and whole cache lines for each load
_FEW_ROWS = 256  # for which a thread holds twice the usual. More rows would wait for registers
_MOST_UNSHARED = 256  # items of a column, which one thread finishes sooner than three launches are made
_PART_TILES = 8
_MOST_PARTS = 1 << 15  # of all the rows in one launch
_MOST_JOINED = 2048
_ENOUGH_BLOCKS = 2048
_ENOUGH_THREADS = 1 << 18


def softmax(x: DeviceView, shape: tuple[int, int, int], log: bool, out: DeviceView) -> None:
    """Fill `out`, which may be `x`. Both are contiguous floats of one dtype, seen as `shape`."""
    outer, length, inner = shape
    dtype = dtypes.stored(x.dtype)
    if (x.address - out.address) % VECTOR_BYTES:  # loads and stores could not both be aligned
        const(x, map_axes(x.shape, x.strides, dtype.itemsize), out)
        x = out
    source, target = Pointer(x.address, dtype), Pointer(out.address, dtype)
    usual_row = held.MOST_GROUP * _usual_vectors(dtype) * VECTOR_BYTES // dtype.itemsize
    with StreamScope(x.stream) as scope:
        if length <= held.MOST_HELD:
            _short_lines(scope, source, target, outer, length, inner, log)
        elif inner > 1:
            _long_columns(scope, source, target, outer, length, inner, log)
        elif length <= usual_row * (2 if outer <= _FEW_ROWS else 1):
            _rows(scope, source, target, outer, length, log)
        else:
            _long_rows(scope, source, target, outer, length, log)


def _short_lines(scope: StreamScope, x: Pointer, out: Pointer, outer: int, length: int, inner: int, log: bool) -> None:
    room = blocks_for(length, 4) * 4 if length > 2 else 2
    if inner >= WARP:
        grid = (blocks_for(outer * inner, held.THREADS), 1)
        sizes = (outer * inner, length, inner, reciprocal(inner))
        held.columns_kernel(x.dtype, room).launch(scope, grid, held.THREADS, x, out, *sizes, log)
        return
    slab = length * inner
    span = held.MOST_HELD // length * held.THREADS // inner * slab
    # Odd distances need no gaps, and at 31 the gaps would put every thread on one bank.
    gap_bits = 31 if slab == 31 else 5
    args = (x, out, skew(x), outer * slab, span, length, inner, gap_bits, log)
    held.slabs_kernel(x.dtype, room).launch(scope, (blocks_for(outer * slab, span), 1), held.THREADS, *args)


def _usual_vectors(dtype: DType) -> int:
    """Return the vectors of a row that a thread holds."""
    return min(held.MOST_HELD * dtype.itemsize // VECTOR_BYTES, 8)


def _rows(scope: StreamScope, x: Pointer, out: Pointer, rows: int, length: int, log: bool) -> None:
    per_vector = VECTOR_BYTES // x.dtype.itemsize
    vectors = length // per_vector
    each = fitting_group(blocks_for(vectors, _LEAST_GROUP), 1, _usual_vectors(x.dtype))
    each *= blocks_for(vectors, each * held.MOST_GROUP)
    group = blocks_for(vectors, each)
    group = fitting_group(group, _LEAST_GROUP, WARP) if group <= WARP else blocks_for(group, WARP) * WARP
    together = max(held.THREADS // group, 1)
    args = (x, out, skew(x), rows, length, group, log)
    held.rows_kernel(x.dtype, each).launch(scope, (blocks_for(rows, together), 1), together * group, *args)


def _long_rows(scope: StreamScope, x: Pointer, out: Pointer, rows: int, length: int, log: bool) -> None:
    measure, apply = streamed.row_kernels(x.dtype)
    tiles = blocks_for(length * x.dtype.itemsize // VECTOR_BYTES, streamed.TILE_VECTORS)
    batch = min(rows, _MOST_PARTS)
    part_tiles = max(
        min(tiles * rows // _ENOUGH_BLOCKS, _PART_TILES), blocks_for(tiles, min(_MOST_PARTS // batch, _MOST_JOINED))
    )
    parts = blocks_for(tiles, part_tiles)
    partial, lines = scope.allocate(2 * batch * parts, np.float64), scope.allocate(3 * batch, dtypes.carried(x.dtype))
    for first in range(0, rows, batch):
        count, source, target = min(batch, rows - first), x.after(first * length), out.after(first * length)
        span = part_tiles * streamed.TILE_VECTORS
        measure.launch(scope, (parts, count), streamed.THREADS, source, skew(source), length, span, partial)
        _join(scope, partial, count, parts, log, lines)
        apply.launch(scope, (tiles, count), streamed.THREADS, source, target, skew(source), length, lines, log)


def _long_columns(scope: StreamScope, x: Pointer, out: Pointer, outer: int, length: int, inner: int, log: bool) -> None:
    count, real = outer * inner, dtypes.carried(x.dtype)
    parts = max(min(_ENOUGH_THREADS // count, length // streamed.COLUMN_LOADS), 1) if length > _MOST_UNSHARED else 1
    if parts > _MOST_JOINED:
        parts -= parts % _MOST_JOINED
    kernel, grid = streamed.columns_kernel(x.dtype), (blocks_for(count * parts, streamed.THREADS), 1)
    args = (x, out, count * parts, length, inner, reciprocal(inner), parts, reciprocal(parts))
    if parts == 1:
        kernel.launch(
            scope, grid, streamed.THREADS, *args, True, True, log, Pointer(0, np.dtype(np.float64)), Pointer(0, real)
        )
        return
    partial, lines = scope.allocate(2 * count * parts, np.float64), scope.allocate(3 * count, real)
    kernel.launch(scope, grid, streamed.THREADS, *args, True, False, log, partial, lines)
    _join(scope, partial, count, parts, log, lines)
    kernel.launch(scope, grid, streamed.THREADS, *args, False, True, log, partial, lines)


def _join(scope: StreamScope, partial: Pointer, count: int, parts: int, log: bool, lines: Pointer) -> None:
    def launch(source: Pointer, count: int, parts: int, last: bool, target: Pointer) -> None:
        group = fitting_group(parts // 2, 1, streamed.THREADS)
        args = (source, count, parts, group.bit_length() - 1, last, log, target, lines)
        streamed.join_parts.launch(scope, (blocks_for(count * group, streamed.THREADS), 1), streamed.THREADS, *args)

    if parts > _MOST_JOINED:  # then it is a multiple
        parts //= _MOST_JOINED
        fewer = scope.allocate(2 * count * parts, np.float64)
        launch(partial, count * parts, _MOST_JOINED, False, fewer)
        partial = fewer
    launch(partial, count, parts, True, partial)
