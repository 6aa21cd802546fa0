"""Padding on the GPU.

A thread block writes a stretch of the result in aligned vectors. Most vectors are a plain run of the source, or the
constant. The rest are queued and then shared out item by item, so that a few edges do not hold up every warp.
"""

import functools
from typing import Any, NamedTuple

from numpy.typing import NDArray

from visionops.cuda.indexing import as_vector, as_words, divide, reciprocal, skew
from visionops.cuda.runtime.access import write
from visionops.cuda.runtime.kernels import Kernel, Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import int32, int64, uint32, uint64
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import border_run
from visionops.cuda.short_rows import CONSTANT, are_short, axis_table, pad_short_rows, source_offset
from visionops.geometry.index_maps import Mapping
from visionops.scalar import borders
from visionops.structures.device_memory import VECTOR_BYTES, DeviceView, Pointer
from visionops.support import dtypes

_THREADS = 256
_VECTORS = 4  # for a thread
_TILE_VECTORS = _THREADS * _VECTORS
_TILE_ROWS = 512
_HELD = 5  # words that an unaligned vector can touch
_HELD_WORDS = _VECTORS * _HELD
_QUEUED = 32  # in place of a shift


class _Source(NamedTuple):
    items: Ptr
    words: Ptr  # the same memory as uint32, from `early_bytes` earlier
    early_bytes: int32


class _Result(NamedTuple):
    items: Ptr
    words: Ptr  # the same memory as uint32, from the start of a vector `early_items` earlier
    early_items: int32
    total: int
    tile_vectors: int32


class _Fill(NamedTuple):
    """A vector of the constant, as two int64."""

    low: int
    high: int


class _Row(NamedTuple):
    """The innermost axis, in steps of `unit` items."""

    width: int  # in items of the result
    width_inverse: int
    near_width: int32  # the same, but no wider than a tile, which keeps the main loop in 32 bits
    near_inverse: int
    before: int
    length: int
    stride: int
    unit: int
    unit_inverse: int
    border: int32


class _Tile(NamedTuple):
    """The stretch of the result that a thread block writes."""

    start: int
    length: int32
    early: int32  # items of its first vector that lie before the result
    first_row: int
    first_column: int
    lead: int32  # the first column, in a row of `near_width`


class _RowTables(NamedTuple):
    """Shared memory, with an entry for each row in a tile."""

    starts: Any  # in the source
    begins: Any  # the part of the tile that holds the row's own items
    ends: Any
    bytes_ahead: Any  # from an item's place in the tile to its place among the source's words


@device_function
def _find_tile(out: _Result, row: _Row, per_vector: int) -> _Tile:
    early = int32(out.early_items if cuda.blockIdx.x == 0 else 0)
    start = cuda.blockIdx.x * out.tile_vectors * per_vector - out.early_items + early
    count = int32(min(out.tile_vectors * per_vector - early, out.total - start))
    first_row, first_column = divide(start, row.width, row.width_inverse)
    lead = int32(max(first_column - (row.width - row.near_width), 0))
    return _Tile(start, count, early, first_row, first_column, lead)


@device_function
def _list_rows(
    source: _Source, row: _Row, tile: _Tile, size_bits: int, rank: int32, axes: tuple[int, ...], rows: _RowTables
) -> None:
    line = int32(cuda.threadIdx.x)
    while line * row.width < tile.first_column + tile.length:
        start = source_offset(tile.first_row + line, 0, rank, row.border, axes)
        own = line * row.width - tile.first_column + row.before * row.unit
        rows.starts[uint32(line)] = start
        rows.begins[uint32(line)] = tile.length if start == CONSTANT else max(min(own, tile.length), 0)
        rows.ends[uint32(line)] = max(min(own + row.length * row.unit, tile.length), 0)
        rows.bytes_ahead[uint32(line)] = ((start - own) << size_bits) + source.early_bytes
        line = int32(line + _THREADS)


@device_function
def _line_of(place: uint32, row: _Row) -> uint32:
    return uint32(uint64(place) * uint64(row.near_inverse) >> uint64(32))


@device_function
def _fetch_vector(
    source: _Source, fill: _Fill, row: _Row, tile: _Tile, rows: _RowTables, at: int32, size_bits: int, held: Any, k: int
) -> int32:
    """Hold the words of the vector at item `at` of the tile. Return the bits to shift them by, or `_QUEUED`."""
    per_vector, spare = VECTOR_BYTES >> size_bits, 3 if size_bits < 2 else 0
    place = uint32(tile.lead + max(min(at, int32(tile.length - 1)), int32(0)))
    line = _line_of(place, row)
    begin, end, after = rows.begins[line], rows.ends[line], int32(at + per_vector)
    byte = rows.bytes_ahead[line] + (at << size_bits)
    shift = int32(byte & spare)
    held[k * _HELD], held[k * _HELD + 1] = uint32(fill.low), uint32(fill.low >> 32)
    held[k * _HELD + 2], held[k * _HELD + 3] = uint32(fill.high), uint32(fill.high >> 32)
    held[k * _HELD + 4] = 0
    if (row.stride == row.unit) & (at >= begin) & (int32(after + (spare if shift else 0)) <= end):
        for i in range(4):
            held[k * _HELD + i] = source.words[(byte >> 2) + i]
        if shift:
            held[k * _HELD + 4] = source.words[(byte >> 2) + 4]
        return int32(8 * shift)
    in_one_row = (at >= 0) & (after <= tile.length) & (int32(place + per_vector) <= int32((line + 1) * row.near_width))
    constant = (row.border == borders.CONSTANT) & in_one_row & ((after <= begin) | (at >= end))
    return int32(0 if constant else _QUEUED)


@device_function
def _write_item(
    source: _Source, out: _Result, fill: _Fill, row: _Row, tile: _Tile, rows: _RowTables, at: int32, size_bits: int
) -> None:
    line = _line_of(uint32(tile.lead + at), row)
    start, step, within = rows.starts[line], tile.first_column + at - line * row.width, 0
    if row.unit > 1:
        step, within = divide(step, row.unit, row.unit_inverse)
    index, place = border_run(step - row.before, row.length, row.border)[0], tile.start + at
    if (start == CONSTANT) | (index < 0):
        out.items[place] = fill.high if (place + out.early_items) << size_bits & 8 else fill.low
    else:
        out.items[place] = source.items[start + index * row.stride + within]


@device_function
def _shift_words(held: Any, k: int, shift: int32) -> None:
    for i in range(k * _HELD, k * _HELD + 4):
        held[i] = uint32((uint64(held[i + 1]) << uint64(32) | uint64(held[i])) >> uint64(shift & 31))


@functools.cache
def _kernel(size: int) -> Kernel:
    per_vector, size_bits = VECTOR_BYTES // size, size.bit_length() - 1
    vector_bits = per_vector.bit_length() - 1

    @kernel
    def padded(source: _Source, out: _Result, fill: _Fill, row: _Row, rank: int32, axes: tuple[int, ...]) -> None:
        """A thread block writes a tile. Its loads are in flight while it deals with the queued vectors."""
        starts, bytes_ahead = cuda.shared.array(_TILE_ROWS, int64), cuda.shared.array(_TILE_ROWS, int64)
        begins, ends = cuda.shared.array(_TILE_ROWS, int32), cuda.shared.array(_TILE_ROWS, int32)
        queue, queued = cuda.shared.array(_TILE_VECTORS, int32), cuda.shared.array(1, int32)
        held, shifts = cuda.local.array(_HELD_WORDS, uint32), cuda.local.array(_VECTORS, int32)
        thread, tile = int32(cuda.threadIdx.x), _find_tile(out, row, per_vector)
        rows = _RowTables(starts, begins, ends, bytes_ahead)
        if thread == 0:
            queued[0] = 0
        _list_rows(source, row, tile, size_bits, rank, axes, rows)
        cuda.syncthreads()

        for k in range(_VECTORS):
            at = int32((thread + k * _THREADS) * per_vector - tile.early)
            shifts[k] = _fetch_vector(source, fill, row, tile, rows, at, size_bits, held, k)
            if shifts[k] == _QUEUED and at < tile.length:
                queue[uint32(cuda.atomic.add(queued, 0, 1))] = at
        cuda.syncthreads()

        number = thread
        while number < int32(queued[0] << vector_bits):
            at = int32(queue[uint32(number >> vector_bits)] + (number & (per_vector - 1)))
            if 0 <= at < tile.length:
                _write_item(source, out, fill, row, tile, rows, at, size_bits)
            number = int32(number + _THREADS)

        for k in range(_VECTORS):
            if shifts[k] != _QUEUED:
                if size < 4:
                    _shift_words(held, k, shifts[k])
                write(out.words, (cuda.blockIdx.x * out.tile_vectors + thread + k * _THREADS) * 4, held, k * _HELD, 4)

    return padded


@functools.lru_cache(maxsize=256)
def _geometry(mapping: Mapping) -> tuple[int, _Row, int, tuple[int, ...]]:
    """Return the vectors in a tile, and the kernel's parameters from `row` on."""
    inner, *outer = mapping.axes
    width, per_vector = inner.length * mapping.unit, VECTOR_BYTES // mapping.word
    near = min(width, _TILE_VECTORS * per_vector)
    widths = (width, reciprocal(width), near, blocks_for(1 << 32, near))
    row = _Row(
        *widths, inner.before, inner.source, inner.stride, mapping.unit, reciprocal(mapping.unit), mapping.border
    )
    return min(_TILE_VECTORS, (_TILE_ROWS - 1) * width // per_vector), row, len(outer), axis_table(outer)


def pad(x: DeviceView, mapping: Mapping, value: NDArray[Any], out: DeviceView, fresh: bool = True) -> None:
    """Fill contiguous `out` from `x`. `value` is the constant, as a host array of one item."""
    item, word = dtypes.UNSIGNED[mapping.word], dtypes.UNSIGNED[4]
    address, items = x.address + mapping.offset * mapping.word, Pointer(out.address, item)
    if are_short(mapping):
        with StreamScope(out.stream) as scope:
            return pad_short_rows(scope, Pointer(address, item), mapping, as_vector(value), items)
    tile_vectors, *geometry = _geometry(mapping)
    source = _Source(*as_words(Pointer(address, item)))
    result = _Result(items, Pointer(out.address & -VECTOR_BYTES, word), skew(items), mapping.size, tile_vectors)
    blocks = blocks_for((mapping.size + result.early_items) * mapping.word, tile_vectors * VECTOR_BYTES)
    with StreamScope(out.stream) as scope:
        _kernel(mapping.word).launch(scope, (blocks, 1), _THREADS, source, result, _Fill(*as_vector(value)), *geometry)
