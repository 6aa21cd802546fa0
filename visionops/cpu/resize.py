"""Resizing on the CPU, through the same row sampler as the pyramid."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu import near_columns, sampling
from visionops.cpu.copy import contiguous
from visionops.cpu.near_columns import ROWS, blend_near, plan_near
from visionops.cpu.runtime.access import after, item, item_bytes, items_to_line, load, load_like, prefetch, store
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
from visionops.cpu.runtime.lanes import store4
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, floor, has_avx512, quad_pair_sums
from visionops.geometry.scan_plan import Sampling
from visionops.scalar import resampling
from visionops.support import dtypes
from visionops.support.arguments import Pair
from visionops.support.dtypes import DType

_RULE = Sampling()
_TASK_PIXELS = 1 << 14
_HALVED_CHANNELS = 3 if has_avx512() else 2  # up to which `_halve` vectorises well; for bytes, one more


class _Job(NamedTuple):
    images: int
    source_rows: int
    source_columns: int
    rows: int
    columns: int
    channels: int
    width: int  # columns, rounded up to whole vectors
    task_rows: int
    rounded: bool
    halves: bool


class _Room(NamedTuple):
    """Where each part of a worker's scratch ends. Its integers and its reals both start with the two tables."""

    taps: int
    near_taps: int
    starts: int  # among the integers
    line: int  # the length of one
    lines: int
    results: int


def resize(images: Array, out: Array) -> None:
    """Fill contiguous `out` from `images`; both are shaped (..., rows, columns, channels)."""
    count = out.size // math.prod(out.shape[-3:])
    job, real = _plan(count, images.shape[-3:], out.shape[-3:-1], images.dtype)
    workers, stored = workers_for(-(-count * job.rows // job.task_rows)), dtypes.stored(images.dtype)
    room = _room(job, real, workers)
    memory = scratch(workers, room.starts, np.int32), scratch(workers, room.results, real)
    _resize(workers, contiguous(images).ravel().view(stored), job, room, _RULE, *memory, out.ravel().view(stored))


@functools.lru_cache(maxsize=256)
def _plan(count: int, source: tuple[int, int, int], target: Pair, dtype: DType) -> tuple[_Job, DType]:
    """With the job comes the dtype in which to sum."""
    (rows, columns), channels = target, source[2]
    suits = channels <= _HALVED_CHANNELS + (dtype.itemsize == 1) or channels == 4
    halves = suits and source[:2] == (2 * rows, 2 * columns)
    width = 0 if halves else -(-columns // LANES) * LANES  # halving needs no tables
    task_rows = -(-_TASK_PIXELS // (ROWS * max(columns, source[1]))) * ROWS
    job = _Job(count, *source[:2], rows, columns, channels, width, task_rows, dtype.kind == "u", halves)
    return job, resampling.resampling_dtype(dtype, source[:2], target)


@functools.lru_cache(maxsize=256)
def _room(job: _Job, real: DType, workers: int) -> _Room:
    taps = sampling.table_length(job.width, job.source_columns, job.columns)
    own_rows = job.images * job.rows // workers if real == np.float32 else 0
    near = near_columns.table_length(taps, job.channels, job.source_columns, job.columns, own_rows)
    taps, near = (-(-length // WIDE) * WIDE for length in (taps, near))
    line = -(-sampling.line_length(job.source_columns, job.channels) // WIDE) * WIDE + near_columns.OVERHANG
    lines = taps + near + line * (ROWS if near else 1)
    return _Room(taps, taps + near, taps + near + near // LANES, line, lines, lines + job.width * job.channels + LANES)


@kernel
def _resize(
    queue: Out, workers: int, pixels: In, job: _Job, room: _Room, rule: Sampling, integers: Out, reals: Out, out: Out
) -> None:
    """A task is a run of output rows."""
    for _ in prange(workers):
        mine = next_worker(queue)
        _resize_rows(queue, pixels, job, room, rule, integers[mine], reals[mine], out)


@helper
def _resize_rows(
    queue: Array, pixels: Array, job: _Job, room: _Room, rule: Sampling, integers: Array, reals: Array, out: Array
) -> None:
    integers, reals = after(integers, items_to_line(integers, 0)), after(reals, items_to_line(reals, 0))
    source_items, items = job.source_columns * job.channels, job.columns * job.channels
    columns = sampling.plan_columns(integers, reals, 0, job.width, job.source_columns, job.columns, job.channels, rule)
    near_items = items if room.near_taps > room.taps else 0
    near = plan_near(
        columns, job.channels, near_items, integers[room.near_taps :], integers[room.taps :], reals[room.taps :]
    )
    lines, result = reals[room.near_taps : room.lines], reals[room.lines :]
    total, ahead = job.images * job.rows, job.source_rows // job.rows + 1
    while True:
        first = next_task(queue) * job.task_rows
        stop = min(first + job.task_rows, total)
        if first >= total:
            return
        for row in range(first, stop):
            if job.halves:
                two = after(pixels, 2 * row * source_items)
                _halve(two, job.columns, job.channels, reals.dtype.type(0.5), after(out, row * items))
                continue
            run = sampling.taps(row % job.rows, job.source_rows, job.rows, rule.resampling)
            image, waiting = row // job.rows * job.source_rows * source_items, row % ROWS if near.windows else 0
            sampling.blend_rows(pixels, image, source_items, run, ahead, columns, after(lines, waiting * room.line))
            if not near.windows:
                _blend_columns(lines, columns, job.channels, result)
                _write_row(result, items, job.rounded, after(out, row * items))
            elif waiting == ROWS - 1 or row == stop - 1:
                blend_near(lines, waiting + 1, near, items, job.rounded, after(out, (row - waiting) * items))


@helper
def _write_row(result: Array, items: int, rounded: bool, out: Array) -> None:
    whole = items // LANES * LANES
    for i in range(0, whole, LANES):
        store(out, i, floor(load(result, i) + 0.5) if rounded else load(result, i))
    for i in range(whole, items):
        store(out, i, np.floor(result[i] + result.dtype.type(0.5)) if rounded else result[i])


@helper
def _blend_columns(line: Array, columns: sampling.Columns, channels: int, result: Array) -> None:
    if channels == 1:
        for x in range(0, columns.width, LANES):
            store(result, x, sampling.blend_grey(line, columns, x))
        return
    for first in range(0, channels, 4):
        # With fewer than four channels a store spills into the next pixel, which is written afterwards.
        channel = max(min(first, channels - 4), 0)
        for x in range(0, columns.width, LANES):
            store4(result, x * channels + channel, channels, sampling.blend_channels(line[channel:], columns, x))


@helper
def _halve(rows: Array, columns: int, channels: int, half: float, out: Array) -> None:
    """Halving needs no tables, and whole numbers need no floats. With a constant for the channels, it vectorises."""
    keep_apart()
    if channels == 1:
        _halve_pixels(rows, columns, 1, out)
    elif channels == 2:
        _halve_pixels(rows, columns, 2, out)
    elif channels == 3:
        _halve_pixels(rows, columns, 3, out)
    elif item_bytes(rows) == 1 or 4 * columns < WIDE:
        _halve_pixels(rows, columns, 4, out)
    else:
        _halve_quads(rows, columns, sampling.step_of(half), out)


@helper
def _halve_pixels(rows: Array, columns: int, channels: int, out: Array) -> None:
    below = 2 * columns * channels
    for x in range(columns):
        for channel in range(channels):
            at = 2 * x * channels + channel
            a, b = item(rows, at), item(rows, at + channels)
            c, d = item(rows, below + at), item(rows, below + at + channels)
            if isinstance(a, (np.uint8, np.uint16)):
                store(out, x * channels + channel, np.uint16((a + b + c + d + np.uint64(2)) >> np.uint64(2)))
            else:
                half = type(a)(0.5)
                store(out, x * channels + channel, half * (half * a + half * c) + half * (half * b + half * d))


@helper
def _halve_quads(rows: Array, columns: int, half: Vec, out: Array) -> None:
    """With four wide channels the compiler's own vectors are slow. The last step overlaps the one before."""
    items, rounded = 4 * columns, isinstance(item(rows, 0), np.uint16)
    for first in range(0, items, WIDE):
        at = min(first, items - WIDE)
        prefetch(rows, 2 * (2 * items + at))
        prefetch(rows, 2 * (3 * items + at))
        down = half * load_like(rows, 2 * at, half) + half * load_like(rows, 2 * (items + at), half)
        means = quad_pair_sums(half * down)
        store(out, at, floor(means + 0.5) if rounded else means)
