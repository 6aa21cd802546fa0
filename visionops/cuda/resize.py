"""Resizing on the GPU: down the columns into shared memory, and then along the rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.copy import contiguous
from visionops.cuda.reductions import WARP
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.runtime.scalars import float32, float64, int32, int64, uint8, uint16, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import lifted, new_table, run_at, taps, unconverted, weight_of, write_run
from visionops.scalar import resampling
from visionops.structures.device_memory import DeviceView

_THREADS, _ROWS = 256, 16  # a thread block makes a tile of so many rows
_WARPS, _MOST_ITEMS = _THREADS // WARP, 4 * _THREADS
_SPAN_BYTES = 2048  # of the sums of a row that are in hand at once
_ROWS_AHEAD = 128
_WHOLE = float32(2.0**23)  # from here on, the low bits of a float32 are those of the integer


class _Sizes(NamedTuple):
    source_rows: int
    source_items: int32  # of a row
    rows: int32
    items: int32
    channels: int32
    tile_items: int32
    tiles: int32  # across
    bands: int32  # down
    all_items: int  # of the source
    sector_items: int32  # in 32 bytes


@kernel
def _plan(source_rows: int, source_columns: int, rows: int, columns: int, runs: Ptr, weights: Ptr) -> None:
    """A thread works out the taps of one row or column."""
    entry = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    index, source, target = (entry, source_rows, rows) if entry < rows else (entry - rows, source_columns, columns)
    if index < target:
        write_run(runs, weights, entry, taps(index, source, target, resampling.AREA), 0, source)


@device_function
def _prefetch(pixels: Ptr, at: int, rows: int32, items: int32, sizes: _Sizes) -> None:
    """Ask for a tile's source at once. Its taps would each wait for memory in turn."""
    row, item = int32(cuda.threadIdx.x >> 4), int32((cuda.threadIdx.x & 15) * sizes.sector_items)
    while item < items:
        for ahead in range(row, min(rows, _ROWS_AHEAD), _THREADS >> 4):
            access.prefetch(pixels, at + ahead * sizes.source_items + item)
        item = int32(item + 16 * sizes.sector_items)


@device_function
def _blend_down(pixels: Ptr, at: int, sizes: _Sizes, down: Any, values: Any, sums: Any) -> None:
    """Sum a column for each of a lane's items. Those beyond the row are never used, but the array must hold them."""
    real, tap, room = type(down.weights[0]), int32(0), sizes.all_items - at
    at += cuda.threadIdx.x & WARP - 1
    for i in range(len(sums)):
        sums[i] = 0
    if room >= int64(down.length) * sizes.source_items + len(sums) * WARP:
        weight = down.weights[0]
        while tap < down.length:
            for i in range(len(sums)):
                values[i] = unconverted(pixels[at + i * WARP])
            access.issue_reads()
            for i in range(len(sums)):
                sums[i] = cuda.fma(lifted(weight, pixels, 0), values[i], sums[i])
            tap, at = int32(tap + 1), at + sizes.source_items
            weight = down.weights[2] if int32(tap + 1) == down.length else down.weights[1]
    while tap < down.length:
        for i in range(len(sums)):
            value = real(unconverted(pixels[min(at + i * WARP, sizes.all_items - 1)]))
            sums[i] = cuda.fma(lifted(weight_of(down, tap), pixels, 0), value, sums[i])
        tap, at = int32(tap + 1), at + sizes.source_items


@device_function
def _rounded(value: Any, like: Any) -> Any:
    """Converting a float to an integer is slow, so an addition that rounds down does it."""
    if isinstance(like, (uint8, uint16)):
        if isinstance(value, float32):
            return float32(libdevice.fadd_rd(value + float32(0.5), _WHOLE)).view(int32)  # type: ignore[attr-defined]
        return int32(value + 0.5)
    return value


@device_function
def _store(totals: Any, rows: int32, pixels: Ptr, out: Ptr, at: int, step: int32) -> None:
    for row in range(_ROWS):
        if row < rows:
            out[at] = _rounded(totals[row], pixels[0])
        at += step


@functools.cache
def _resizer(real: Any, several: bool) -> Kernel:
    """Keeping totals over `several` spans takes registers from the reads, so that is compiled apart."""
    span = _SPAN_BYTES // np.dtype(real).itemsize
    loads = span // WARP

    @kernel
    def _resize(pixels: Ptr, runs: Ptr, weights: Ptr, sizes: _Sizes, out: Ptr) -> None:
        """A warp blends source rows for one row at a time, and a thread then makes an item of all rows.

        A tile that reads several spans has at most an item for each thread, whose totals last from span to span.
        """
        lines = cuda.shared.array((_ROWS, span), real)
        values = cuda.local.array(loads, real)
        sums, totals = cuda.local.array(loads, real), cuda.local.array(_ROWS, real)
        thread, band = int32(cuda.threadIdx.x), uint32(uint32(cuda.blockIdx.x) // uint32(sizes.tiles))
        first, channels = int32((cuda.blockIdx.x - band * sizes.tiles) * sizes.tile_items), uint32(sizes.channels)
        image, last = uint32(band // uint32(sizes.bands)), int32(min(int32(first + sizes.tile_items), sizes.items) - 1)
        top = int32((band - image * sizes.bands) * _ROWS)
        rows, end = (
            min(int32(sizes.rows - top), int32(_ROWS)),
            run_at(runs, weights, sizes.rows + uint32(last) // channels),
        )
        start = begin = int32(run_at(runs, weights, sizes.rows + uint32(first) // channels).first * channels)
        stop, tap = int32((end.first + end.length) * channels), int32(0)
        corner = int64(image) * sizes.source_rows * sizes.source_items
        target = (int64(image) * sizes.rows + top) * sizes.items

        upper, lower = run_at(runs, weights, top), run_at(runs, weights, int32(top + rows - 1))
        while start < stop:
            origin, some = corner + upper.first * sizes.source_items + start, int32(min(stop - start, span))
            _prefetch(pixels, origin, int32(lower.first + lower.length - upper.first), some, sizes)
            row = int32(thread >> 5)
            while row < rows:
                down = run_at(runs, weights, int32(top + row))
                _blend_down(pixels, corner + start + down.first * sizes.source_items, sizes, down, values, sums)
                for i in range(loads):
                    lines[uint32(row), uint32(thread & WARP - 1) + i * WARP] = sums[i]
                row = int32(row + _WARPS)
            cuda.syncthreads()
            item = int32(first + thread)
            while item <= last:
                column = int32(uint32(item) // channels)
                across = run_at(runs, weights, int32(sizes.rows + column))
                if not several or start == begin:
                    tap = int32(0)
                    for row in range(_ROWS):
                        totals[row] = 0
                read = int32(item + (across.first + tap - column) * channels - start)
                while tap < across.length and read < span:
                    weight = lifted(weight_of(across, tap), pixels, 1)
                    for row in range(_ROWS):
                        totals[row] = cuda.fma(weight, lines[row, uint32(read)], totals[row])
                    tap, read = int32(tap + 1), int32(read + channels)
                if not several or start + span >= stop:
                    if rows == _ROWS:
                        _store(totals, _ROWS, pixels, out, target + item, sizes.items)
                    else:
                        _store(totals, rows, pixels, out, target + item, sizes.items)
                item = int32(item + _THREADS)
            start = int32(start + span)
            if not several:
                break
            cuda.syncthreads()

    _resize.most_registers = 64 if real is float32 and not several else None
    return _resize


def resize(images: DeviceView, out: DeviceView) -> None:
    """Fill contiguous `out` from `images`; both are shaped (..., rows, columns, channels)."""
    *leading, rows, columns, channels = out.shape
    shapes = (*images.shape[-3:-1], rows, columns)
    real = resampling.resampling_dtype(images.dtype, shapes[:2], shapes[2:])
    # As many whole pixels as read one span, with two source pixels to spare at each end, in tiles of even size.
    fitting = min((_SPAN_BYTES // real.itemsize // channels - 4) * columns // shapes[1], _MOST_ITEMS // channels)
    tile_items = (
        blocks_for(columns, blocks_for(columns, fitting)) * channels if fitting > 0 else min(channels, _THREADS)
    )
    tiles = tile_items, blocks_for(columns * channels, tile_items), blocks_for(rows, _ROWS)
    sizes = _Sizes(
        shapes[0],
        shapes[1] * channels,
        rows,
        columns * channels,
        channels,
        *tiles,
        images.size,
        32 // images.dtype.itemsize,
    )
    with StreamScope(images.stream) as scope:
        tables = new_table(scope, rows + columns, real)
        _plan.launch(scope, (blocks_for(rows + columns, _THREADS), 1), _THREADS, *shapes, *tables)
        grid, args = (math.prod(leading) * sizes.tiles * sizes.bands, 1), (contiguous(scope, images), *tables, sizes)
        _resizer(float64 if real == np.float64 else float32, fitting <= 0).launch(
            scope, grid, _THREADS, *args, out.pointer
        )
