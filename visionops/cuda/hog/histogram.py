"""From gradients to normalised blocks of the default geometry. Every sum has one owner, so there are no atomics.

A thread block makes a subtile of 8x15 blocks that are 8 pixels apart; finer strides interleave such subtiles. A block's
weights are separable, so its votes are summed down each pixel column first, a band of eight rows at a time, and then
across the columns.
"""

from typing import Any, NamedTuple

from visionops.cuda.hog.norms import Norm, normalise
from visionops.cuda.hog.tables import SUBTILE_COLUMNS, SUBTILE_ROWS, Gradients, Target, tile_of
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function, kernel, libdevice
from visionops.cuda.runtime.scalars import float32, int32, uint32

THREADS = 128
_CELL, _SIDE, _BINS, _LENGTH = 8, 16, 9, 36
_REACH = 12  # the pixels of a block that feed one cell, along either axis
_ENDING = 2 * _BINS  # a column has so many sums for the block row that is starting, and then for the one that is ending
_QUADS, _WARPS, _PAIRS = THREADS // 4, THREADS // 32, 2 * _CELL
_PITCH = _LENGTH + 1  # odd, so that a thread a block meets no bank conflict
_BLOCK_VALUES = SUBTILE_ROWS * SUBTILE_COLUMNS * _PITCH
# Where each cell's weights for the pixels of a block start in their table.
_UPPER, _LOWER, _LEFT, _RIGHT = range(0, 4 * _SIDE, _SIDE)


class Phases(NamedTuple):
    """How many subtiles interleave: the cell's side over the block stride."""

    down: int32
    across: int32


class _Subtile(NamedTuple):
    rows: int32  # of blocks
    columns: int32
    first_pair: int
    pair_pitch: int
    first_block: int
    block_pitch: int


@device_function
def _find_subtile(gradients: Gradients, phases: Phases) -> _Subtile:
    tile, region = tile_of(gradients, cuda.blockIdx.x)
    wide = uint32(phases.across * SUBTILE_COLUMNS)
    in_a_row = uint32(uint32(tile.columns + wide - 1) // wide * phases.across)
    number = uint32(cuda.blockIdx.x - region.block_subtile)
    row, column = int32(number // in_a_row), int32(number % in_a_row)
    first_row = int32(row + (row & -phases.down) * (SUBTILE_ROWS - 1))
    first_column = int32(column + (column & -phases.across) * (SUBTILE_COLUMNS - 1))
    rows = int32(uint32(tile.rows - first_row + phases.down - 1) // uint32(phases.down))
    columns = int32(uint32(tile.columns - first_column + phases.across - 1) // uint32(phases.across))
    top = int32(uint32(_CELL * first_row) // uint32(phases.down))
    left = int32(uint32(_CELL * first_column) // uint32(phases.across))
    return _Subtile(
        min(SUBTILE_ROWS, rows),
        min(SUBTILE_COLUMNS, columns),
        cuda.blockIdx.y * gradients.image_pixels + region.pixel + top * region.columns + left,
        region.columns,
        tile.offset + first_row * tile.row_pitch + first_column,
        phases.down * tile.row_pitch,
    )


@device_function
def _share_weights(weights: Ptr, thread: int32, down: Any, across: Any) -> None:
    """A band is the first half of the block row that is starting, and the second half of the one that is ending."""
    if thread < _CELL:
        down[thread, 0], down[thread, 2] = weights[_UPPER + thread], weights[_LOWER + _CELL + thread]
        down[thread, 1] = weights[(_UPPER + _CELL if thread < _CELL // 2 else _LOWER) + thread]
    if thread < _REACH:
        across[0, thread], across[1, thread] = weights[_LEFT + thread], weights[_RIGHT + _SIDE - _REACH + thread]


@device_function
def _vote(sums: Any, band: Any, y: int, down: Any, pairs: Ptr, coming: int, more: bool) -> None:
    """Add row `y` of the band to a column's sums, and fetch that row of the next band in its place.

    It adds to all bins, most of them nothing, since registers cannot be indexed and shared memory is slower.
    """
    strength, position = band[2 * y], band[2 * y + 1]
    # A block's first four rows miss its lower cells, and its last four miss the upper ones.
    either = _ENDING if y < _CELL // 2 else _BINS
    first, second, third = strength * down[y, 0], strength * down[y, 1], strength * down[y, 2]
    before, wrapped = float32(1), libdevice.saturatef(position - float32(_BINS - 1))
    for slot in range(_BINS):
        past = libdevice.saturatef(position - float32(slot))
        share, before = before - past if slot else (before - past) + wrapped, past
        sums[slot] += first * share
        sums[either + slot] += second * share
        sums[_ENDING + _BINS + slot] += third * share
    if more:
        access.read(pairs, coming, band, 2 * y, 2)


@device_function
def _sum_down(sums: Any, band: Any, down: Any, pairs: Ptr, coming: int, pitch: int, more: bool) -> None:
    """Add a band of a pixel column to the two block rows that cover it."""
    for i in range(_ENDING):
        sums[_ENDING + i], sums[i] = sums[i], 0
    # Spelt out: the compiler would not unroll a loop this long, and the arrays would leave the registers.
    _vote(sums, band, 0, down, pairs, coming, more)
    _vote(sums, band, 1, down, pairs, coming + pitch, more)
    _vote(sums, band, 2, down, pairs, coming + 2 * pitch, more)
    _vote(sums, band, 3, down, pairs, coming + 3 * pitch, more)
    _vote(sums, band, 4, down, pairs, coming + 4 * pitch, more)
    _vote(sums, band, 5, down, pairs, coming + 5 * pitch, more)
    _vote(sums, band, 6, down, pairs, coming + 6 * pitch, more)
    _vote(sums, band, 7, down, pairs, coming + 7 * pitch, more)


@device_function
def _sum_across(lines: Any, turn: uint32, across: Any, row: int32, thread: int32, blocks: Any) -> None:
    """A lane sums twelve columns into one cell column of a finished block row. Warps share out cell rows and bins."""
    factors, lane = cuda.local.array(_REACH, float32), uint32(thread & 31)
    write = int32((row * SUBTILE_COLUMNS + int32(lane >> 1)) * _PITCH + int32(lane & 1) * _BINS)
    for i in range(_REACH):
        factors[i] = across[lane & 1, i]
    line = int32(thread >> 5)
    while line < _ENDING:
        total = float32(0)
        for i in range(_REACH):
            total += factors[i] * lines[turn, uint32(line), lane + uint32(i // 4), i % 4]
        blocks[uint32(write + line + (_BINS if line >= _BINS else 0))] = total
        line = int32(line + _WARPS)


@device_function
def _place(target: Target, subtile: _Subtile, phases: Phases, row: int32, column: int32) -> int:
    block = subtile.first_block + row * subtile.block_pitch + column * phases.across
    return cuda.blockIdx.y * target.image_step + block * target.block_step


@device_function
def _finish_block(blocks: Any, values: Any, norm: Norm, target: Target, subtile: _Subtile, phases: Phases) -> None:
    """A thread normalises a block. It stores it in planes, or else puts it back."""
    row, column = int32(cuda.threadIdx.x >> 4), int32(cuda.threadIdx.x & 15)
    if row < subtile.rows and column < subtile.columns:
        start = uint32((row * SUBTILE_COLUMNS + column) * _PITCH)
        for i in range(_LENGTH):
            values[i] = blocks[start + uint32(i)]
        normalise(values, 0, 1, _LENGTH, _LENGTH, 1, norm)
        if target.value_step > 1:
            place = _place(target, subtile, phases, row, column)
            for i in range(_LENGTH):
                target.start[place + i * target.value_step] = values[i]
        else:
            for i in range(_LENGTH):
                blocks[start + uint32(i)] = values[i]


@device_function
def _store_adjacent(blocks: Any, target: Target, subtile: _Subtile, phases: Phases) -> None:
    """Where a block's values are adjacent, threads take values rather than blocks."""
    item = int32(cuda.threadIdx.x)
    while item < subtile.columns * _LENGTH:
        column = int32(uint32(item) // uint32(_LENGTH))
        value = int32(item - column * _LENGTH)
        for row in range(subtile.rows):
            own = uint32((row * SUBTILE_COLUMNS + column) * _PITCH + value)
            target.start[_place(target, subtile, phases, row, column) + value] = blocks[own]
        item = int32(item + THREADS)


@kernel
def tuned_blocks(gradients: Gradients, weights: Ptr, norm: Norm, target: Target, phases: Phases) -> None:
    """A thread owns a pixel column of a subtile, and keeps its sums in registers."""
    lines = cuda.shared.array((2, _ENDING, _QUADS, 4), float32, alignment=16)
    blocks = cuda.shared.array(_BLOCK_VALUES, float32)
    down = cuda.shared.array((_CELL, 4), float32, alignment=16)
    across = cuda.shared.array((2, _REACH), float32, alignment=16)
    sums, band = cuda.local.array(_LENGTH, float32), cuda.local.array(_PAIRS, float32)
    thread, subtile = int32(cuda.threadIdx.x), _find_subtile(gradients, phases)
    if subtile.rows == 0 or subtile.columns == 0:
        return

    _share_weights(weights, thread, down, across)
    voting = thread < _CELL * subtile.columns + _CELL
    read, pitch = 2 * (subtile.first_pair + thread), 2 * subtile.pair_pitch
    for i in range(_LENGTH):
        sums[i] = 0
    for y in range(_CELL):
        access.read(gradients.pairs, (read if voting else 0) + y * pitch, band, 2 * y, 2)
    cuda.syncthreads()

    row = int32(0)
    while row <= subtile.rows:
        turn = uint32(row & 1)  # two sets of lines spare a second barrier
        if voting:
            read += _CELL * pitch
            _sum_down(sums, band, down, gradients.pairs, read, pitch, row < subtile.rows)
            for i in range(_ENDING):
                lines[turn, i, uint32(thread) >> 2, thread & 3] = sums[_ENDING + i]
        cuda.syncthreads()
        if row > 0 and uint32(thread & 31) < 2 * subtile.columns:
            _sum_across(lines, turn, across, int32(row - 1), thread, blocks)
        row = int32(row + 1)
    cuda.syncthreads()

    _finish_block(blocks, sums, norm, target, subtile, phases)
    if target.value_step == 1:
        cuda.syncthreads()
        _store_adjacent(blocks, target, subtile, phases)
