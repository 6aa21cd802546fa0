"""Padding where rows are so short that most vectors would meet an edge.

Inner axes are joined into one longer row. A thread block lists where that row's items come from, and where each of its
own rows starts, so that an item costs two look-ups.
"""

import functools
import math
from collections.abc import Sequence

from visionops.cuda.indexing import axis_parameters, divide, reciprocal
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import int32, int64, uint32, uint64
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import border_run
from visionops.geometry.index_maps import Axis, Mapping
from visionops.structures.device_memory import Pointer
from visionops.support.dtypes import DType

CONSTANT = -(2**56)  # in place of an offset
_FIELDS = 5  # of an axis: those of an Axis, and the reciprocal of its length
_THREADS, _ITEMS = 256, 8  # a thread has so many loads in flight
_LISTED = 512  # the most items of a row, and the most rows of a tile
_ENTRIES, _TILE_ITEMS = 2 * _LISTED, 8192
_SHORT_ITEMS, _SHORT_BYTES, _LEAST_ITEMS = 40, 128, 1 << 14


def axis_table(axes: Sequence[Axis]) -> tuple[int, ...]:
    """Return what `source_offset` takes."""
    return axis_parameters([(*axis, reciprocal(axis.length)) for axis in axes], _FIELDS)


@device_function
def source_offset(number: int, first: int, stop: int, border: int, axes: tuple[int, ...]) -> int:
    """Return where an index over the axes from `first` to `stop` comes from, or `CONSTANT`."""
    start = 0
    for axis in range(len(axes) // _FIELDS):
        if first <= axis < stop:
            at = axis * _FIELDS
            length, before, source, stride, inverse = axes[at], axes[at + 1], axes[at + 2], axes[at + 3], axes[at + 4]
            number, position = divide(number, length, inverse)
            index = border_run(position - before, source, border)[0]
            start = CONSTANT if index < 0 or start == CONSTANT else start + index * stride
    return start


@functools.cache
def _kernel(dtype: DType) -> Kernel:
    item = dtype.type

    @kernel
    def _short_rows(
        source: Ptr,
        out: Ptr,
        even_fill: int,
        odd_fill: int,
        total: int,
        width: int32,
        inverse: int,
        rows: int32,
        joined: int32,
        rank: int32,
        border: int32,
        axes: tuple[int, ...],
    ) -> None:
        """A thread block writes `rows` rows. The two fills differ only for an item of two words."""
        listed, items = cuda.shared.array(_ENTRIES, int64), cuda.local.array(_ITEMS, item)
        thread, first = int32(cuda.threadIdx.x), int64(cuda.blockIdx.x) * rows
        for entry in range(thread, width + rows, _THREADS):
            number, low, high = (entry, 0, joined) if entry < width else (first + entry - width, joined, rank)
            listed[entry] = source_offset(number, low, high, border, axes)
        cuda.syncthreads()
        start, at = first * width, thread
        count = int32(min(rows * width, total - start))
        fill = item(odd_fill if (start + thread) & 1 else even_fill)
        while at < count:
            for k in range(_ITEMS):
                own = uint32(min(int32(at + k * _THREADS), int32(count - 1)))
                row = uint32(uint64(own) * uint64(inverse) >> uint64(32))
                place = listed[uint32(own - row * uint32(width))] + listed[uint32(row + uint32(width))]
                items[k] = source[place] if place > CONSTANT // 2 else fill
            for k in range(_ITEMS):
                if int32(at + k * _THREADS) < count:
                    out[start + at + k * _THREADS] = items[k]
            at = int32(at + _ITEMS * _THREADS)

    return _short_rows


def are_short(mapping: Mapping) -> bool:
    """Whether `pad_short_rows` is the quicker."""
    width = mapping.axes[0].length * mapping.unit
    return width <= min(_SHORT_ITEMS, _SHORT_BYTES // mapping.word) and mapping.size >= _LEAST_ITEMS


def pad_short_rows(scope: StreamScope, source: Pointer, mapping: Mapping, fill: tuple[int, ...], out: Pointer) -> None:
    """Queue the filling of `out`. `fill` is a vector of the constant."""
    axes = [Axis(mapping.unit, 0, mapping.unit, 1)] * (mapping.unit > 1) + list(mapping.axes)
    widths = [math.prod(axis.length for axis in axes[:joined]) for joined in range(1, len(axes) + 1)]
    joined = sum(width <= _LISTED for width in widths)
    width = widths[joined - 1]
    rows = min(_TILE_ITEMS // width, _LISTED)
    sizes = mapping.size, width, blocks_for(1 << 32, width), rows, joined, len(axes)
    grid = blocks_for(mapping.size, rows * width), 1
    _kernel(out.dtype).launch(scope, grid, _THREADS, source, out, *fill, *sizes, mapping.border, axis_table(axes))
