"""Resizing on the CPU, through the same row sampler as the pyramid."""

from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu import near_columns, sampling
from visionops.cpu.near_columns import NearColumns, blend_near, plan_near
from visionops.cpu.runtime.access import after, item, load, store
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
from visionops.cpu.runtime.simd import LANES, floor, has_avx512
from visionops.geometry.scan_plan import Sampling
from visionops.scalar import resampling
from visionops.support import dtypes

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


def resize(images: Array, out: Array) -> None:
    """Fill contiguous `out` from `images`; both are shaped (..., rows, columns, channels)."""
    rows, columns, channels = out.shape[-3:]
    count = out.size // (rows * columns * channels)
    width = -(-columns // LANES) * LANES
    task_rows = max(_TASK_PIXELS // max(columns, images.shape[-2]), 1)
    halves = channels <= _HALVED_CHANNELS + (images.itemsize == 1) and images.shape[-3:-1] == (2 * rows, 2 * columns)
    width = 0 if halves else width  # which needs no tables
    job = _Job(
        count,
        images.shape[-3],
        images.shape[-2],
        rows,
        columns,
        channels,
        width,
        task_rows,
        images.dtype.kind == "u",
        halves,
    )
    workers = workers_for(-(-count * rows // task_rows))
    stored, real = (
        dtypes.stored(images.dtype),
        resampling.resampling_dtype(images.dtype, images.shape[-3:-1], (rows, columns)),
    )
    taps = sampling.table_length(width, job.source_columns, columns)
    lines = scratch(workers, sampling.line_length(job.source_columns, channels), real)
    own_rows = count * rows // workers if real == np.float32 else 0
    near = near_columns.table_length(taps, channels, job.source_columns, columns, own_rows)
    tables = scratch(workers, taps + near + near // LANES, np.int32), scratch(workers, taps + near, real)
    results = scratch(workers, width * channels + LANES, real)
    pixels = np.ascontiguousarray(images).ravel().view(stored)
    _resize(workers, pixels, job, taps, near, Sampling(), lines, *tables, results, out.ravel().view(stored))


@kernel
def _resize(
    queue: Out,
    workers: int,
    pixels: In,
    job: _Job,
    taps: int,
    near_taps: int,
    rule: Sampling,
    lines: Out,
    offsets: Out,
    weights: Out,
    results: Out,
    out: Out,
) -> None:
    """A task is a run of output rows. In `offsets` and `weights`, the near columns follow `taps` entries."""
    for _ in prange(workers):
        mine = next_worker(queue)
        columns = sampling.plan_columns(
            offsets[mine], weights[mine], 0, job.width, job.source_columns, job.columns, job.channels, rule
        )
        items = job.columns * job.channels if near_taps else 0
        tables = offsets[mine][taps + near_taps :], offsets[mine][taps:], weights[mine][taps:]
        near = plan_near(columns, job.channels, items, tables[0], tables[1], tables[2])
        _resize_rows(queue, pixels, job, rule, columns, near, lines[mine], results[mine], out)


@helper
def _resize_rows(
    queue: Array,
    pixels: Array,
    job: _Job,
    rule: Sampling,
    columns: sampling.Columns,
    near: NearColumns,
    line: Array,
    result: Array,
    out: Array,
) -> None:
    source_items, items = job.source_columns * job.channels, job.columns * job.channels
    total, ahead = job.images * job.rows, job.source_rows // job.rows + 1
    while True:
        first = next_task(queue) * job.task_rows
        if first >= total:
            return
        for row in range(first, min(first + job.task_rows, total)):
            if job.halves:
                _halve(after(pixels, 2 * row * source_items), job.columns, job.channels, after(out, row * items))
                continue
            run = sampling.taps(row % job.rows, job.source_rows, job.rows, rule.resampling)
            sampling.blend_rows(
                pixels, row // job.rows * job.source_rows * source_items, source_items, run, ahead, columns, line
            )
            if near.windows:
                blend_near(line, near, items, job.rounded, out, row * items)
                continue
            _blend_columns(line, columns, job.channels, result)
            whole = items // LANES * LANES
            for i in range(0, whole, LANES):
                store(out, row * items + i, floor(load(result, i) + 0.5) if job.rounded else load(result, i))
            for i in range(whole, items):
                store(out, row * items + i, np.floor(result[i] + result.dtype.type(0.5)) if job.rounded else result[i])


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
def _halve(rows: Array, columns: int, channels: int, out: Array) -> None:
    """Halving needs no tables, and whole numbers need no floats. With a constant for the channels, it vectorises."""
    keep_apart()
    if channels == 1:
        _halve_pixels(rows, columns, 1, out)
    elif channels == 2:
        _halve_pixels(rows, columns, 2, out)
    elif channels == 3:
        _halve_pixels(rows, columns, 3, out)
    else:
        _halve_pixels(rows, columns, 4, out)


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
