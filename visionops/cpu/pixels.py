"""Images of any dtype and layout, brought to the form that the HOG kernels read."""

from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu.gather import span
from visionops.cpu.runs import copy_run
from visionops.cpu.runtime.access import after, item, item_bytes, store
from visionops.cpu.runtime.kernels import (
    Array,
    In,
    Out,
    helper,
    keep_apart,
    kernel,
    next_near,
    next_worker,
    scratch,
    workers_for,
)
from visionops.scalar import pixel_values
from visionops.support import dtypes

_ROWS, _COLUMNS, _TURNED_COLUMNS = 32, 2048, 128  # of a tile
_THREAD_ITEMS = 1 << 17  # for which a thread is worth waking


class _Job(NamedTuple):
    images: int
    rows: int
    columns: int
    channels: int  # 1 or 3
    origin: int
    image_step: int  # in items
    row_step: int
    column_step: int
    channel_step: int
    scale: float
    floating: bool


def to_pixels(images: Array) -> Array:
    """Return (images, rows, columns, channels) on the scale 0..255, as contiguous uint8 or else float32.

    Most float images were bytes once. As bytes they give the same results, and a level reads a quarter as much.
    """
    if images.dtype == np.uint8 and images.flags.c_contiguous:
        return images
    stored, floating = dtypes.stored(images.dtype), images.dtype.kind == "f"
    values, origin = span(images, stored)
    steps = [stride // images.itemsize for stride in images.strides]
    scale = 255.0 if floating else 255 / np.iinfo(images.dtype).max
    job = _Job._make((*images.shape, origin, *steps, scale, floating))
    workers = workers_for(images.size // _THREAD_ITEMS)
    tiles = scratch(workers, _COLUMNS * images.shape[3], stored)
    for dtype in (np.uint8, np.float32):
        out, failed = np.empty(images.shape, dtype), np.zeros(1, np.bool_)
        _convert(workers, values, job, tiles, failed, out.reshape(-1))
        if not failed[0]:
            return out
    raise ValueError(pixel_values.bad_pixels_message(f"values from {np.min(images):g} to {np.max(images):g}"))


@kernel
def _convert(queue: Out, workers: int, values: In, job: _Job, tiles: Out, failed: Out, out: Out) -> None:
    """A task is a band of rows."""
    for _ in prange(workers):
        _convert_bands(queue, values, job, tiles, failed, out)


@helper
def _convert_bands(queue: Array, values: Array, job: _Job, tiles: Array, failed: Array, out: Array) -> None:
    worker, bands, channels = next_worker(queue), max(-(-job.rows // _ROWS), 1), job.channels
    adjacent = job.column_step == channels and (job.channel_step == 1 or channels == 1)
    # Where a column's pixels lie closer than a row's, a narrow tile uses its cache lines up before it moves on.
    width = job.columns if adjacent else _TURNED_COLUMNS if abs(job.row_step) < abs(job.column_step) else _COLUMNS
    tile = tiles[worker]
    while True:
        image, band = divmod(next_near(queue, worker, job.images * bands), bands)
        if image >= job.images or failed[0]:
            return
        for x in range(0, job.columns, width):
            count = min(width, job.columns - x)
            for y in range(band * _ROWS, min((band + 1) * _ROWS, job.rows)):
                start = job.origin + image * job.image_step + y * job.row_step + x * job.column_step
                target = after(out, ((image * job.rows + y) * job.columns + x) * channels)
                if adjacent:
                    valid = _scale(after(values, start), count * channels, job, target)
                else:
                    _pack(values, start, count, job, tile)
                    valid = _scale(tile, count * channels, job, target)
                if not valid:
                    failed[0] = True
                    return


@helper
def _pack(values: Array, start: int, count: int, job: _Job, out: Array) -> None:
    """Put `count` pixels side by side. With constants for the usual steps, the loop vectorises."""
    keep_apart()
    if job.channels == 1:
        for x in range(count):
            store(out, x, item(values, start + x * job.column_step))
    elif job.column_step == 1:
        _pack_colours(values, start, count, 1, job.channel_step, out)
    elif job.column_step == 3 and job.channel_step == -1:
        _pack_colours(values, start, count, 3, -1, out)
    elif job.column_step == 4 and job.channel_step == 1:
        _pack_colours(values, start, count, 4, 1, out)
    else:
        _pack_colours(values, start, count, job.column_step, job.channel_step, out)


@helper
def _pack_colours(values: Array, start: int, count: int, step: int, skip: int, out: Array) -> None:
    for x in range(count):
        at = start + x * step
        first, second, third = item(values, at), item(values, at + skip), item(values, at + 2 * skip)
        store(out, 3 * x, first)
        store(out, 3 * x + 1, second)
        store(out, 3 * x + 2, third)


@helper
def _scale(values: Array, count: int, job: _Job, out: Array) -> bool:
    """Write values on the scale 0..255, and return whether all are in range and `out` holds them exactly."""
    keep_apart()
    if item_bytes(values) == 1:
        copy_run(values, 0, out, 0, count)
        return True
    in_range = whole = True
    for i in range(count):
        value = item(values, i)
        in_range &= (value >= pixel_values.LOWEST_FLOAT_PIXEL) & (value <= pixel_values.HIGHEST_FLOAT_PIXEL)
        scaled = np.float32(np.float64(value) * job.scale)  # in float64, k/255 gives back k
        scaled = scaled if scaled > np.float32(0) else np.float32(0)
        scaled = scaled if scaled < np.float32(255) else np.float32(255)
        whole &= np.floor(scaled) == scaled
        store(out, i, scaled)
    return (in_range or not job.floating) and (whole or item_bytes(out) > 1)
