"""Resizing on the GPU: down the columns into shared memory, and then along the rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.copy import contiguous
from visionops.cuda.indexing import as_words, short_divide, short_reciprocal
from visionops.cuda.reductions import WARP
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.runtime.scalars import float32, float64, int32, int64, uint8, uint16, uint32, uint64
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import lifted, new_table, run_at, taps, unconverted, weight_of, write_run
from visionops.scalar import resampling
from visionops.structures.device_memory import DeviceView

_THREADS, _ROWS = 256, 16  # a thread block makes a tile of so many rows
_WARPS, _MOST_ITEMS = _THREADS // WARP, 4 * _THREADS
_SPAN_BYTES = 2048  # of the sums of a row that are in hand at once
_ROWS_AHEAD = 128
_WHOLE = float32(2.0**23)  # from here on, the low bits of a float32 are those of the integer


class _Source(NamedTuple):
    pixels: Ptr
    words: Ptr  # the same memory as uint32, from `early_bytes` earlier
    early_bytes: int32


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
    channels_inverse: int32
    tiles_inverse: int32
    bands_inverse: int32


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
        ahead, place = row, at + item + int64(row) * sizes.source_items
        for _ in range(_ROWS_AHEAD // (_THREADS >> 4)):
            if ahead >= rows:
                break
            access.prefetch(pixels, place)
            ahead, place = int32(ahead + (_THREADS >> 4)), place + int64(sizes.source_items) * (_THREADS >> 4)
        item = int32(item + 16 * sizes.sector_items)


@device_function
def _packed(pixels: Ptr) -> int:
    """Return the items that a lane reads as one word. The L1 cache takes as long over a byte."""
    return 4 if isinstance(pixels[0], uint8) else 2 if isinstance(pixels[0], uint16) else 1


@device_function
def _lane_item(pixels: Ptr, i: int) -> uint32:
    """Return the place within a span of this lane's `i`-th item."""
    packed = _packed(pixels)
    return uint32(
        uint32(cuda.threadIdx.x & WARP - 1) * uint32(packed) + uint32(i // packed * packed * WARP + i % packed)
    )


@device_function
def _read_item(pixels: Ptr, at: int, values: Any, i: int) -> None:
    if isinstance(pixels[0], (uint8, uint16)):
        values[i] = unconverted(pixels[at])
    else:  # Numba's own conversion of float16 is a call
        access.read(pixels, at, values, i, 1)


@device_function
def _read_row(source: _Source, at: int, values: Any) -> None:
    """Read this lane's items of the span that starts at item `at`."""
    pixels, lane = source.pixels, cuda.threadIdx.x & WARP - 1
    if isinstance(pixels[0], (uint8, uint16)):
        packed = _packed(pixels)
        byte = at * (4 // packed) + source.early_bytes
        first, shift = (byte >> 2) + lane, uint64(byte & 3) << uint64(3)
        for i in range(len(values) // packed):
            low = source.words[first + i * WARP]
            high = source.words[first + i * WARP + 1] if shift else uint32(0)
            word = int32((uint64(high) << uint64(32) | uint64(low)) >> shift)
            for k in range(packed):
                # Each digit picks a byte of the word, or from 4 on a zero. The bits are then as `unconverted` has them.
                picks = int32(0x4440 + k if packed == 4 else 0x4410 + 0x22 * k)
                values[i * packed + k] = int32(libdevice.byte_perm(word, int32(0), picks)).view(float32)  # type: ignore[attr-defined]
    else:
        for i in range(len(values)):
            _read_item(pixels, at + lane + i * WARP, values, i)


@device_function
def _blend_down(source: _Source, at: int, sizes: _Sizes, down: Any, values: Any, sums: Any) -> None:
    """Sum a column for each of a lane's items. Those beyond the row are never used, but the array must hold them."""
    pixels, tap = source.pixels, int32(0)
    has_room = sizes.all_items - at >= int64(down.length - 1) * sizes.source_items + len(sums) * WARP + _packed(pixels)
    for i in range(len(sums)):
        sums[i] = 0
    if has_room:
        while tap < down.length:
            _read_row(source, at, values)
            access.issue_reads()
            weight = lifted(weight_of(down, tap), pixels, 0)
            for i in range(len(sums)):
                sums[i] = cuda.fma(weight, values[i], sums[i])
            tap, at = int32(tap + 1), at + sizes.source_items
    while tap < down.length:
        last = uint32(min(sizes.all_items - 1 - at, len(sums) * WARP))
        for i in range(len(sums)):
            _read_item(pixels, at + int32(min(_lane_item(pixels, i), last)), values, i)
            sums[i] = cuda.fma(lifted(weight_of(down, tap), pixels, 0), values[i], sums[i])
        tap, at = int32(tap + 1), at + sizes.source_items


@device_function
def _rounded(value: Any) -> int32:
    """Converting a float to an integer is slow, so an addition that rounds down does it."""
    if isinstance(value, float32):
        return float32(libdevice.fadd_rd(value + float32(0.5), _WHOLE)).view(int32)  # type: ignore[attr-defined]
    return int32(value + 0.5)


@device_function
def _store(totals: Any, rows: int32, out: Ptr, at: int, step: int32) -> None:
    for row in range(_ROWS):
        if row < rows:
            if isinstance(out[0], (uint8, uint16)):
                out[at] = _rounded(totals[row])
            else:
                access.write(out, at, totals, row, 1)
        at += step


@device_function
def _column(item: int32, sizes: _Sizes) -> int32:
    return short_divide(item, sizes.channels, sizes.channels_inverse)[0]


@functools.cache
def _resizer(real: Any, several: bool) -> Kernel:
    """Keeping totals over `several` spans takes registers from the reads, so that is compiled apart."""
    span = _SPAN_BYTES // np.dtype(real).itemsize
    loads = span // WARP

    @kernel
    def _resize(source: _Source, runs: Ptr, weights: Ptr, sizes: _Sizes, out: Ptr) -> None:
        """A warp blends source rows for one row at a time, and a thread then makes an item of all rows.

        A tile that reads several spans has at most an item for each thread, whose totals last from span to span.
        """
        lines, pixels = cuda.shared.array((_ROWS, span), real, alignment=16), source.pixels
        values = cuda.local.array(loads, real)
        sums, totals = cuda.local.array(loads, real), cuda.local.array(_ROWS, real)
        thread, channels = int32(cuda.threadIdx.x), sizes.channels
        band, tile = short_divide(int32(cuda.blockIdx.x), sizes.tiles, sizes.tiles_inverse)
        image, band = short_divide(band, sizes.bands, sizes.bands_inverse)
        top, first = int32(band * _ROWS), int32(tile * sizes.tile_items)
        rows = min(int32(sizes.rows - top), int32(_ROWS))
        last = int32(min(int32(first + sizes.tile_items), sizes.items) - 1)
        end = run_at(runs, weights, int32(sizes.rows + _column(last, sizes)))
        start = begin = int32(run_at(runs, weights, int32(sizes.rows + _column(first, sizes))).first * channels)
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
                _blend_down(source, corner + start + down.first * sizes.source_items, sizes, down, values, sums)
                for i in range(loads):
                    lines[uint32(row), _lane_item(pixels, i)] = sums[i]
                row = int32(row + _WARPS)
            cuda.syncthreads()
            item = int32(first + thread)
            while item <= last:
                column = _column(item, sizes)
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
                        _store(totals, _ROWS, out, target + item, sizes.items)
                    else:
                        _store(totals, rows, out, target + item, sizes.items)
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
        *map(short_reciprocal, (channels, *tiles[1:])),
    )
    with StreamScope(images.stream) as scope:
        tables = new_table(scope, rows + columns, real)
        _plan.launch(scope, (blocks_for(rows + columns, _THREADS), 1), _THREADS, *shapes, *tables)
        grid, args = (
            (math.prod(leading) * sizes.tiles * sizes.bands, 1),
            (_Source(*as_words(contiguous(scope, images))), *tables, sizes),
        )
        _resizer(float64 if real == np.float64 else float32, fitting <= 0).launch(
            scope, grid, _THREADS, *args, out.pointer
        )
