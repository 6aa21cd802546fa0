"""The kernel behind pad, const and contiguous copies: it fills a result in order, a run at a time."""

import numpy as np
from numba import prange

from visionops import rules
from visionops.axes import AXIS_FIELDS, Mapping
from visionops.cpu.access import item, store
from visionops.cpu.kernel import Array, In, Out, helper, kernel, next_task, workers_for
from visionops.dtypes import DType

border_run = helper(rules.border_run)

_TASK_BYTES = 256 << 10


def gather(x: Array, dtype: DType, mapping: Mapping, fill: Array, out: Array) -> None:
    """Fill flat `out` from `x`, whose words are read as `dtype`. `fill` holds the words of the constant."""
    if x.flags.c_contiguous:
        words, origin = x.ravel().view(dtype), 0
    else:
        low, high = np.lib.array_utils.byte_bounds(x)
        lowest = x[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in x.strides)]
        first = np.lib.stride_tricks.as_strided(lowest, (1,), (x.itemsize,)).view(np.uint8)
        words = np.lib.stride_tricks.as_strided(first, (high - low,), (1,)).view(dtype)
        origin = (x.__array_interface__["data"][0] - low) // mapping.word
    args = (origin + mapping.offset, mapping.table, mapping.unit, mapping.border, fill, out)
    _gather.light(workers_for(out.nbytes // _TASK_BYTES), words, *args)


@kernel
def _gather(
    queue: Out, workers: int, words: In, origin: int, axes: In, unit: int, border: int, fill: In, out: Out
) -> None:
    """A task is a stretch of the result, which may start and end within a row."""
    for _ in prange(workers):
        _work(queue, words, origin, axes, unit, border, fill, out)


@helper
def _work(
    queue: Array, words: Array, origin: int, axes: Array, unit: int, border: int, fill: Array, out: Array
) -> None:
    length, steps = axes[0], len(out) // unit
    some = max(_TASK_BYTES // out.itemsize // unit, 1)
    rows, before, source, stride = (axes[4], axes[5], axes[6], axes[7]) if len(axes) > AXIS_FIELDS else (1, 0, 1, 0)
    while True:
        at = next_task(queue) * some
        if at >= steps:
            return
        stop = min(at + some, steps)
        line, column = divmod(at, length)
        plane, row = divmod(line, rows)
        corner = _plane_start(plane, origin, axes, border)
        while at < stop:
            if row == rows:
                plane, row = plane + 1, 0
                corner = _plane_start(plane, origin, axes, border)
            count, index = min(length - column, stop - at), border_run(row - before, source, border)[0]
            if corner < 0 or index < 0:
                _fill(fill, out, at * unit, count * unit)
            else:
                _copy_row(words, corner + index * stride, axes, unit, border, column, count, fill, out, at * unit)
            at, row, column = at + count, row + 1, 0


@helper
def _plane_start(plane: int, origin: int, axes: Array, border: int) -> int:
    """Return the word at which the source of the two innermost axes starts, or -1 for the constant."""
    for axis in range(2 * AXIS_FIELDS, len(axes), AXIS_FIELDS):
        plane, position = divmod(plane, item(axes, axis))
        index = border_run(position - item(axes, axis + 1), item(axes, axis + 2), border)[0]
        if index < 0:
            return -1
        origin += index * item(axes, axis + 3)
    return origin


@helper
def _copy_row(
    words: Array,
    start: int,
    axes: Array,
    unit: int,
    border: int,
    column: int,
    count: int,
    fill: Array,
    out: Array,
    at: int,
) -> None:
    position, source, stride = column - item(axes, 1), item(axes, 2), item(axes, 3)
    while count > 0:
        index, step, some = border_run(position, source, border)
        some, read, step = min(some, count), start + index * stride, step * stride
        if index < 0:
            _fill(fill, out, at, some * unit)
        elif step == unit:
            for i in range(some * unit):
                store(out, at + i, item(words, read + i))
        elif step == 0 and unit == 1:
            value = item(words, read)
            for i in range(some):
                store(out, at + i, value)
        elif step == -1 and unit == 1:
            for i in range(some):
                store(out, at + i, item(words, read - i))
        elif unit >= 8:
            for i in range(some):
                for word in range(unit):
                    store(out, at + i * unit + word, item(words, read + i * step + word))
        else:
            for word in range(unit):
                for i in range(some):
                    store(out, at + i * unit + word, item(words, read + i * step + word))
        position, count, at = position + some, count - some, at + some * unit


@helper
def _fill(fill: Array, out: Array, at: int, count: int) -> None:
    if len(fill) == 1:
        value = item(fill, 0)
        for i in range(count):
            store(out, at + i, value)
    else:
        for i in range(at, at + count):
            store(out, i, item(fill, i & (len(fill) - 1)))
