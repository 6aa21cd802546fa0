"""The kernel behind pad, const and contiguous copies: it fills a result in order, a run at a time."""

import numpy as np
from numba import prange

from visionops.cpu.runs import copy_run, fill_run
from visionops.cpu.runtime.access import (
    LINE_BYTES,
    copy_line,
    fence,
    item,
    item_bytes,
    items_to_line,
    prefetch,
    store,
    stream_line,
)
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_near, next_worker, workers_for
from visionops.cpu.short_rows import UNLISTED, copy_listed, has_constant, list_rows
from visionops.geometry.index_maps import AXIS_FIELDS, Axis, Mapping
from visionops.scalar import borders
from visionops.support.dtypes import DType

border_run = helper(borders.border_run)

_TASK_BYTES = 256 << 10
_THREAD_BYTES = 512 << 10  # for which a thread is worth waking
# A result this large outgrows the cache, so it is made in a small buffer and streamed out from there.
_STREAMED_BYTES = 32 << 20
_BATCH_BYTES = 2 << 10
_BUFFER_PITCH = 32 << 10  # any closer, and one core's prefetcher takes lines from the next
_AHEAD_BYTES = 4 << 10
_LEAST_LISTED = 128
_FILLED_BYTES = 16 << 10  # rows that are filled with the constant should still be in L1 when the rest is copied


def span(x: Array, dtype: DType) -> tuple[Array, int]:
    """Return all the memory that `x` spans as a flat array of `dtype`, and the index there of its first item."""
    if x.flags.c_contiguous:
        return x.ravel().view(dtype), 0
    low, high = np.lib.array_utils.byte_bounds(x)
    lowest = x[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in x.strides)]
    first = np.lib.stride_tricks.as_strided(lowest, (1,), (x.itemsize,)).view(np.uint8)
    memory = np.lib.stride_tricks.as_strided(first, (high - low,), (1,))
    return memory.view(dtype), (x.__array_interface__["data"][0] - low) // dtype.itemsize


def gather(x: Array, dtype: DType, mapping: Mapping, fill: Array, out: Array, fresh: bool) -> None:
    """Fill flat `out` from `x`, whose words are read as `dtype`. `fill` holds the words of the constant.

    A `fresh` result is never streamed, since its pages arrive in the cache as they are first touched.
    """
    words, origin = span(x, dtype)
    size, offset, listed, buffers, workers = out.nbytes, mapping.offset, UNLISTED, out, 1
    if len(out) >= _LEAST_LISTED:
        (mapping, listed), workers = list_rows(mapping), workers_for(size // _THREAD_BYTES)
        if size >= _STREAMED_BYTES and not fresh:
            buffers = np.empty(workers * _BUFFER_PITCH // out.itemsize, out.dtype)
    args = (
        origin + offset,
        mapping.table,
        mapping.unit,
        mapping.border,
        listed,
        fill,
        buffers is not out,
        buffers,
        out,
    )
    _gather.light(workers, words, *args)


@kernel
def _gather(
    queue: Out,
    workers: int,
    words: In,
    origin: int,
    axes: In,
    unit: int,
    border: int,
    listed: In,
    fill: In,
    streamed: bool,
    buffers: Out,
    out: Out,
) -> None:
    """A task is a stretch of the result, which may start and end within a row."""
    for _ in prange(workers):
        worker = next_worker(queue)
        target = buffers[worker * _BUFFER_PITCH // item_bytes(out) :] if streamed else out[:]
        _fill_stretches(queue, worker, words, origin, axes, unit, border, listed, fill, streamed, target, out)


@helper
def _fill_stretches(
    queue: Array,
    worker: int,
    words: Array,
    origin: int,
    axes: Array,
    unit: int,
    border: int,
    listed: Array,
    fill: Array,
    streamed: bool,
    target: Array,
    out: Array,
) -> None:
    inner, steps = _axis_at(axes, 0), len(out) // unit
    some = _TASK_BYTES // item_bytes(out) // unit
    most = max(_BATCH_BYTES // item_bytes(out) // unit & -LINE_BYTES, 8) if streamed else some
    length = inner.length
    if len(listed):  # such rows are never cut
        most = min(most, _FILLED_BYTES // item_bytes(out)) if has_constant(listed, length) else most
        some, most = some // length * length, max(most // length, 1) * length
    rows, before, source, stride = _axis_at(axes, 1) if len(axes) > AXIS_FIELDS else Axis(1, 0, 1, 0)
    while True:
        at = next_near(queue, worker, -(-steps // some)) * some
        if at >= steps:
            return
        stop = min(at + some, steps)
        line, column = divmod(at, length)
        plane, row = divmod(line, rows)
        corner = _plane_start(plane, origin, axes, border)
        sent = at * unit if streamed else 0  # the word of the result that `target` starts with
        while at < stop:
            while column >= length:
                row, column = row + 1, column - length
            if row == rows:
                plane, row = plane + 1, 0
                corner = _plane_start(plane, origin, axes, border)
            index, step, alike = border_run(row - before, source, border)
            start, place = corner + index * stride, at * unit - sent
            count = min((min(alike, rows - row) if len(listed) else 1) * length - column, stop - at, most)
            if corner < 0 or index < 0:
                fill_run(fill, sent, target, place, count * unit)
            elif len(listed):
                if has_constant(listed, length):
                    fill_run(fill, sent, target, place, count)
                copy_listed(words, start, step * stride, listed, length, target, place, count)
            else:
                _copy_row(words, start, inner, unit, border, column, count, fill, sent, target, place)
            at, column = at + count, column + count
            if streamed and (at == stop or (at * unit - sent) * item_bytes(out) >= _BATCH_BYTES // 2):
                coming = start + column * inner.stride + _AHEAD_BYTES // item_bytes(words)
                sent += _send(target, at * unit - sent, at == stop, out, sent, words, coming)


@helper
def _axis_at(axes: Array, number: int) -> Axis:
    at = number * AXIS_FIELDS
    return Axis(item(axes, at), item(axes, at + 1), item(axes, at + 2), item(axes, at + 3))


@helper
def _send(buffer: Array, count: int, last: bool, out: Array, at: int, words: Array, coming: int) -> int:
    """Move the buffer's whole cache lines to the result, or at the `last` all of it. Return the words moved.

    Meanwhile the source is fetched from word `coming` on.
    """
    per_line, done = LINE_BYTES // item_bytes(out), min(items_to_line(out, at), count)
    for i in range(done):
        store(out, at + i, item(buffer, i))
    while done + per_line <= count:
        prefetch(words, min(max(coming + done, 0), len(words)))  # one that misses every page is slow
        stream_line(out, at + done, buffer, done)
        done += per_line
    if last:
        for i in range(done, count):
            store(out, at + i, item(buffer, i))
        fence()
    else:
        copy_line(buffer, 0, buffer, done)
    return done


@helper
def _plane_start(plane: int, origin: int, axes: Array, border: int) -> int:
    """Return the word at which the source of the two innermost axes starts, or -1 for the constant."""
    for number in range(2, len(axes) // AXIS_FIELDS):
        axis = _axis_at(axes, number)
        plane, position = divmod(plane, axis.length)
        index = border_run(position - axis.before, axis.source, border)[0]
        if index < 0:
            return -1
        origin += index * axis.stride
    return origin


@helper
def _copy_row(
    words: Array,
    start: int,
    axis: Axis,
    unit: int,
    border: int,
    column: int,
    count: int,
    fill: Array,
    phase: int,
    out: Array,
    at: int,
) -> None:
    position, source, stride = column - axis.before, axis.source, axis.stride
    while count > 0:
        index, step, some = border_run(position, source, border)
        some, read, step = min(some, count), start + index * stride, step * stride
        if index < 0:
            fill_run(fill, phase, out, at, some * unit)
        elif step == unit:
            copy_run(words, read, out, at, some * unit)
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
