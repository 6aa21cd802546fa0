"""Softmax kernels that hold a whole line in registers, and so read it once.

A load past a line's end repeats its last item or vector, which keeps the loads free of branches.
"""

import functools
import math
from typing import Any

from visionops.cuda.indexing import divide
from visionops.cuda.reductions import WARP, group_max, group_sum
from visionops.cuda.runtime.access import read, write
from visionops.cuda.runtime.kernels import Kernel, Ptr, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import int32, uint32
from visionops.structures.device_memory import VECTOR_BYTES
from visionops.support import dtypes
from visionops.support.dtypes import DType

THREADS = 128
MOST_HELD = 32  # items for a thread
MOST_GROUP = 512
_BLOCK_REGISTERS = 1 << 16
TILE_ITEMS = THREADS * MOST_HELD
_WARPS = MOST_GROUP // WARP
_SPREAD_TILE = TILE_ITEMS + TILE_ITEMS // WARP


@device_function
def highest(values: Ptr, top: Any) -> Any:
    for i in range(len(values)):
        top = max(top, values[i])
    return top


@device_function
def exponentials(values: Ptr, start: int, count: int, top: Any, log: bool) -> Any:
    """Return the sum of the exponentials below `top`, and keep them, or for `log` their exponents."""
    total = type(top)(0)
    for i in range(start, start + count):
        below = values[i] - top
        value = type(top)(math.exp(below))
        values[i] = below if log else value
        total += value
    return total


@device_function
def finish(total: Any, log: bool) -> tuple[Any, Any]:
    """Return the scale and the shift that complete a line. One of nothing but -inf has a total of zero."""
    real = type(total)
    total = total if total > real(0) else real(math.nan)
    return (real(1), real(-math.log(total))) if log else (real(1) / total, real(0))


@device_function
def _normalise(values: Ptr, length: int, log: bool) -> None:
    """Finish a line that one thread holds. Summing in fours keeps a large term from swallowing the small ones."""
    top = highest(values, values[0])
    total = some = type(top)(0)
    for i in range(len(values)):
        below = values[i] - top
        value = type(top)(math.exp(below))
        values[i] = below if log else value
        some += value if i < len(values) - 3 or i < length else type(top)(0)
        if i & 3 == 3 or i == len(values) - 1:
            total, some = total + some, type(top)(0)
    scale, shift = finish(total, log)
    for i in range(len(values)):
        values[i] = values[i] * scale + shift


@functools.cache
def rows_kernel(dtype: DType, vectors: int) -> Kernel:
    real, per_vector = dtypes.carried(dtype).type, VECTOR_BYTES // dtype.itemsize
    held = vectors * per_vector

    @kernel
    def rows(x: Ptr, out: Ptr, offset: int32, count: int, length: int32, group: int32, log: bool) -> None:
        """A group of threads takes a row: its aligned vectors, and the loose items before and after them."""
        tops, totals = cuda.shared.array(_WARPS, real), cuda.shared.array(_WARPS, real)
        values, loose = cuda.local.array(held, real), cuda.local.array(2, real)
        thread = uint32(cuda.threadIdx.x)
        lane = int32(thread % uint32(group))
        row = cuda.blockIdx.x * int32(uint32(cuda.blockDim.x) // uint32(group)) + int32(thread // uint32(group))
        start = min(row, count - 1) * length
        head = int32(-(start + offset) & (per_vector - 1))
        whole = int32(uint32(length - head) // uint32(per_vector))
        tail = int32(head + whole * per_vector + lane)
        for k in range(vectors):
            read(
                x,
                start + head + int32(min(lane + k * group, whole - 1)) * per_vector,
                values,
                k * per_vector,
                per_vector,
            )
        loose[0] = loose[1] = -math.inf
        if lane < head:
            read(x, start + lane, loose, 0, 1)
        if tail < length:
            read(x, start + tail, loose, 1, 1)

        top = group_max(highest(loose, highest(values, values[0])), group, tops)
        total = exponentials(loose, 0, 2, top, log)
        for k in range(vectors):
            some = exponentials(values, k * per_vector, per_vector, top, log)
            total += some if lane + k * group < whole else real(0)
        scale, shift = finish(group_sum(total, group, totals), log)
        if row >= count:
            return
        for i in range(held):
            values[i] = values[i] * scale + shift
        for k in range(vectors):
            if lane + k * group < whole:
                write(out, start + head + int32(lane + k * group) * per_vector, values, k * per_vector, per_vector)
        loose[0], loose[1] = loose[0] * scale + shift, loose[1] * scale + shift
        if lane < head:
            write(out, start + lane, loose, 0, 1)
        if tail < length:
            write(out, start + tail, loose, 1, 1)

    # Otherwise the compiler might take more registers than the largest group can be launched with.
    rows.most_registers = _BLOCK_REGISTERS // MOST_GROUP if held > MOST_HELD or vectors > 8 else None
    return rows


@functools.cache
def columns_kernel(dtype: DType, held: int) -> Kernel:
    real = dtypes.carried(dtype).type

    @kernel
    def columns(x: Ptr, out: Ptr, count: int, length: int32, inner: int, inverse: int, log: bool) -> None:
        """A thread takes a line along a strided axis, beside those of its neighbours."""
        values = cuda.local.array(held, real)
        line = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        if line >= count:
            return
        slab, position = divide(line, inner, inverse)
        start = slab * length * inner + position
        for i in range(held):
            read(x, start + (i if i < held - 3 else min(i, length - 1)) * inner, values, i, 1)
        _normalise(values, length, log)
        for i in range(held):
            if i < held - 3 or i < length:
                write(out, start + i * inner, values, i, 1)

    return columns


@device_function
def _spread(index: int, gap_bits: int) -> uint32:
    """A gap after every 32 items keeps threads whose lines start an even distance apart off each other's banks."""
    return uint32(uint32(index) + (uint32(index) >> uint32(gap_bits)))


@functools.cache
def slabs_kernel(dtype: DType, held: int) -> Kernel:
    real, per_vector = dtypes.carried(dtype).type, VECTOR_BYTES // dtype.itemsize
    vectors = MOST_HELD // per_vector

    @kernel
    def slabs(
        x: Ptr,
        out: Ptr,
        offset: int32,
        total: int,
        span: int32,
        length: int32,
        inner: int32,
        gap_bits: int32,
        log: bool,
    ) -> None:
        """A thread block stages `span` items of short lines in shared memory, where a thread takes a line."""
        tile = cuda.shared.array(_SPREAD_TILE, real)
        staged, values = cuda.local.array(MOST_HELD, real), cuda.local.array(held, real)
        thread, start = int32(cuda.threadIdx.x), cuda.blockIdx.x * span
        count = int32(min(span, total - start))
        head = int32(min(-(start + offset) & (per_vector - 1), count))
        whole = int32(uint32(count - head) // uint32(per_vector))
        loose = thread if thread < head else int32(thread + whole * per_vector)
        if whole:
            for k in range(vectors):
                read(
                    x,
                    start + head + int32(min(thread + k * THREADS, whole - 1)) * per_vector,
                    staged,
                    k * per_vector,
                    per_vector,
                )
            for k in range(vectors):
                if thread + k * THREADS < whole:
                    for i in range(per_vector):
                        tile[_spread(head + (thread + k * THREADS) * per_vector + i, gap_bits)] = staged[
                            k * per_vector + i
                        ]
        if loose < count:
            read(x, start + loose, staged, 0, 1)
            tile[_spread(loose, gap_bits)] = staged[0]
        cuda.syncthreads()

        line = thread
        while int32(line * length) < count:
            position = int32(uint32(line) % uint32(inner)) if inner > 1 else int32(0)
            first = int32((line - position) * length + position)
            for i in range(held):
                values[i] = tile[_spread(first + (i if i < held - 3 else min(i, length - 1)) * inner, gap_bits)]
            _normalise(values, length, log)
            for i in range(held):
                if i < held - 3 or i < length:
                    tile[_spread(first + i * inner, gap_bits)] = values[i]
            line = int32(line + THREADS)
        cuda.syncthreads()

        for k in range(vectors):
            if thread + k * THREADS < whole:
                at = int32(head + (thread + k * THREADS) * per_vector)
                for i in range(per_vector):
                    staged[i] = tile[_spread(at + i, gap_bits)]
                write(out, start + at, staged, 0, per_vector)
        if loose < count:
            staged[0] = tile[_spread(loose, gap_bits)]
            write(out, start + loose, staged, 0, 1)

    return slabs
