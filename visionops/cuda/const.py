"""Broadcasting and converting on the GPU. A thread writes whole aligned packs of the result."""

import functools
from typing import Any

import numpy as np

from visionops import dtypes
from visionops.axes import Mapping
from visionops.cuda.access import PACK_BYTES, read, write
from visionops.cuda.copy import contiguous
from visionops.cuda.indexing import axis_parameters, divide, reciprocal, skew
from visionops.cuda.runtime import Items, Kernel, Work, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.scalars import float64, int32
from visionops.dtypes import DType
from visionops.view import DeviceView, Pointer

_THREADS = 256
_PACKS = 4  # for a thread
_FIELDS = 3  # of an outer axis: its length, that length's reciprocal, and its stride


@device_function
def _row_start(row: int, rank: int, axes: tuple[int, ...]) -> int:
    start = 0
    for axis in range(len(axes) // _FIELDS):
        if axis < rank:
            row, position = divide(row, axes[axis * _FIELDS], axes[axis * _FIELDS + 1])
            start += position * axes[axis * _FIELDS + 2]
    return start


@functools.cache
def _kernel(source_dtype: DType, target_size: int) -> Kernel:
    carried, per_pack = dtypes.carried(source_dtype).type, PACK_BYTES // target_size
    alignment = min(per_pack, PACK_BYTES // source_dtype.itemsize)
    # Narrowing reads several packs for each that it writes, so fewer rounds need be in flight together.
    together = max(_PACKS * alignment // per_pack, 1)
    held = together * per_pack

    @kernel
    def spread(
        source: Items,
        source_offset: int32,
        out: Items,
        offset: int32,
        total: int,
        width: int,
        inverse: int,
        stride: int,
        rank: int32,
        axes: tuple[int, ...],
    ) -> None:
        """Each offset is how many items past the start of a pack its array begins."""
        values = cuda.local.array(held, carried)
        step = _THREADS * per_pack
        corner = cuda.blockIdx.x * _PACKS * step - offset
        first = corner + cuda.threadIdx.x * per_pack
        flat = rank == 0 and stride == 1 and (source_offset - offset) & (alignment - 1) == 0
        if flat and corner >= 0 and corner + _PACKS * step <= total:
            for done in range(0, _PACKS, together):
                for k in range(together):
                    read(source, first + (done + k) * step, values, k * per_pack, per_pack)
                for k in range(together):
                    write(out, first + (done + k) * step, values, k * per_pack, per_pack)
            return

        at = first
        while at < min(first + _PACKS * step, total):
            row, column = divide(max(at, 0), width, inverse)
            base = _row_start(row, rank, axes)
            place = base + column * stride
            if at < 0 or at + per_pack > total:
                for index in range(max(at, 0), min(at + per_pack, total)):
                    row, column = divide(index, width, inverse)
                    read(source, _row_start(row, rank, axes) + column * stride, values, 0, 1)
                    write(out, index, values, 0, 1)
            else:
                if column + per_pack > width:
                    for i in range(per_pack):
                        read(source, base + column * stride, values, i, 1)
                        column += 1
                        if column == width:
                            row, column = row + 1, 0
                            base = _row_start(row, rank, axes)
                elif stride == 1 and (place + source_offset) & (alignment - 1) == 0:
                    read(source, place, values, 0, per_pack)
                else:
                    for i in range(per_pack):
                        read(source, place + i * stride, values, i, 1)
                write(out, at, values, 0, per_pack)
            at += step

    return spread


@functools.lru_cache(maxsize=256)
def _geometry(mapping: Mapping) -> tuple[Any, ...]:
    axes = [(mapping.unit, 1)] * (mapping.unit > 1) + [(axis.length, axis.stride) for axis in mapping.axes]
    (width, stride), *outer = axes
    table = axis_parameters([(length, reciprocal(length), step) for length, step in outer], _FIELDS)
    return mapping.size, width, reciprocal(width), stride, len(outer), table


def const(value: DeviceView, mapping: Mapping, out: DeviceView) -> None:
    """Fill contiguous `out` from `value`. Their dtypes are equal, or both real."""
    if value.dtype == out.dtype:
        reads = writes = dtypes.UNSIGNED[mapping.word]
    else:
        reads, writes = dtypes.stored(value.dtype), dtypes.stored(out.dtype)
    source, target = Pointer(value.address, reads), Pointer(out.address, writes)
    offset = skew(target)
    blocks = blocks_for((mapping.size + offset) * writes.itemsize, _THREADS * _PACKS * PACK_BYTES)
    with Work(out.stream) as work:
        args = (source, skew(source), target, offset, *_geometry(mapping))
        _kernel(reads, writes.itemsize).launch(work, (blocks, 1), _THREADS, *args)


@kernel
def _find_fraction(items: Items, count: int, found: Items) -> None:
    """A thread looks at one item."""
    value = cuda.local.array(1, float64)
    index = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if index < count:
        read(items, index, value, 0, 1)
        if libdevice.floor(value[0]) != value[0]:
            found[0] = 1


def all_whole(value: DeviceView) -> bool:
    """Whether no float in `value` has a fraction. This waits for the GPU."""
    with Work(value.stream) as work:
        items, found = Pointer(contiguous(work, value).address, dtypes.stored(value.dtype)), work.allocate(1, np.int32)
        work.clear(found, 1)
        _find_fraction.launch(work, (blocks_for(value.size, _THREADS), 1), _THREADS, items, value.size, found)
        return not work.read(found, 1)[0]
