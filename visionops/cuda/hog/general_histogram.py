"""From gradients to normalised blocks of any geometry.

A thread block makes a run of blocks in one row. As for the default blocks, votes are summed down each pixel column and
then across the columns. Here the sums are in shared memory, which unlike registers a vote can index.
"""

from typing import Any, NamedTuple

from visionops.cuda.hog.gradient import split_vote
from visionops.cuda.hog.norms import Norm, normalise
from visionops.cuda.hog.tables import GENERAL_THREADS, Gradients, Target, tile_of
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32, uint32

_PASS_BINS = 20
_PITCH = GENERAL_THREADS + 1  # odd, so that neighbouring bins lie in different banks
_PASS_SUMS = (_PASS_BINS + 1) * _PITCH  # the last row takes the votes that are another pass's
_AHEAD, _AHEAD_ITEMS = 4, 8  # rows whose reads are in flight at once
_SHARERS = 8  # the lanes that normalise a block


class BlockGeometry(NamedTuple):
    """A `HogSpec` as the kernel reads it."""

    cell_height: int32
    cell_width: int32
    cell_rows: int32
    cell_columns: int32
    stride_rows: int32
    stride_columns: int32
    bins: int32
    run: int32  # the blocks of a thread block


class _Pass(NamedTuple):
    """The sums in hand: some bins of one row of cells, on as many pixel columns as there are threads."""

    cell_row: int32
    first_bin: int32
    bins: int32
    left: int32


@device_function
def _reach(cell: int32, side: int32, cells: int32) -> tuple[int32, int32]:
    """Return the pixels of a block that feed a cell, which draws on half a cell beyond each of its edges."""
    return int32(max(cell * side - (side >> 1), 0)), int32(min((cell + 1) * side + (side >> 1), cells * side))


@device_function
def _add_vote(sums: Any, slot: int32, own: _Pass, vote: float32) -> None:
    sums[uint32(min(uint32(slot - own.first_bin), uint32(_PASS_BINS)) * _PITCH + cuda.threadIdx.x)] += vote


@device_function
def _sum_down(pairs: Ptr, read: int, pitch: int, weights: Ptr, block: BlockGeometry, own: _Pass, sums: Any) -> None:
    """Sum this thread's pixel column, whose pair in the blocks' first row is at `read`."""
    band, (y, bottom) = (
        cuda.local.array(_AHEAD_ITEMS, float32),
        _reach(own.cell_row, block.cell_height, block.cell_rows),
    )
    down, at = int32(own.cell_row * block.cell_rows * block.cell_height), uint32(cuda.threadIdx.x)
    while at < own.bins * _PITCH:
        sums[at], at = 0, uint32(at + _PITCH)
    while y < bottom:
        for i in range(_AHEAD):
            access.read(pairs, read + min(int32(y + i), int32(bottom - 1)) * pitch, band, 2 * i, 2)
        for i in range(_AHEAD):
            if y + i < bottom:
                _, lower, upper = split_vote(band[2 * i + 1], band[2 * i] * weights[int32(down + y) + i])
                slot = int32(band[2 * i + 1])
                _add_vote(sums, slot, own, lower)
                _add_vote(sums, int32(0 if slot == block.bins - 1 else slot + 1), own, upper)
        y = int32(y + _AHEAD)


@device_function
def _sum_across(
    sums: Any, weights: Ptr, block: BlockGeometry, own: _Pass, count: int32, target: Target, place: int
) -> None:
    """A thread sums the columns in hand for one bin of one cell, and adds that to what earlier columns gave."""
    item, width = uint32(cuda.threadIdx.x), int32(block.cell_columns * block.cell_width)
    while item < count * block.cell_columns * own.bins:
        cell, slot = item // uint32(own.bins), int32(item % uint32(own.bins))
        column, cell_column = int32(cell // uint32(block.cell_columns)), int32(cell % uint32(block.cell_columns))
        x, right = _reach(cell_column, block.cell_width, block.cell_columns)
        shift = int32(column * block.stride_columns - own.left)
        x, right = max(x, int32(-shift)), min(right, int32(GENERAL_THREADS - shift))
        across = int32(block.cell_rows * block.cell_rows * block.cell_height + cell_column * width)
        value = int32((own.cell_row * block.cell_columns + cell_column) * block.bins + own.first_bin + slot)
        at = place + column * target.block_step + value * target.value_step
        total = target.start[at] if own.left else float32(0)
        while x < right:
            total, x = total + weights[int32(across + x)] * sums[uint32(slot * _PITCH + shift + x)], int32(x + 1)
        target.start[at], item = total, uint32(item + GENERAL_THREADS)


@kernel
def general_blocks(gradients: Gradients, weights: Ptr, norm: Norm, target: Target, block: BlockGeometry) -> None:
    """A thread owns a pixel column. Only a run of one block can be wider than that allows, and takes several passes."""
    sums, thread = cuda.shared.array(_PASS_SUMS, float32), int32(cuda.threadIdx.x)
    tile, region = tile_of(gradients, cuda.blockIdx.x)
    number, runs = (
        uint32(cuda.blockIdx.x - region.block_subtile),
        uint32(tile.columns + block.run - 1) // uint32(block.run),
    )
    row, first = int32(number // runs), int32(number % runs * block.run)
    count = int32(min(block.run, tile.columns - first))
    width = int32((count - 1) * block.stride_columns + block.cell_columns * block.cell_width)
    corner = cuda.blockIdx.y * gradients.image_pixels + region.pixel + first * block.stride_columns + thread
    corner += row * block.stride_rows * region.columns
    place = cuda.blockIdx.y * target.image_step + (tile.offset + row * tile.row_pitch + first) * target.block_step

    cell_row = first_bin = left = int32(0)
    while left < width:
        own = _Pass(cell_row, first_bin, int32(min(_PASS_BINS, block.bins - first_bin)), left)
        if left + thread < width:
            _sum_down(gradients.pairs, 2 * (corner + left), 2 * region.columns, weights, block, own, sums)
        cuda.syncthreads()
        _sum_across(sums, weights, block, own, count, target, place)
        cuda.syncthreads()
        first_bin = int32(first_bin + _PASS_BINS)
        if first_bin >= block.bins:
            first_bin, cell_row = int32(0), int32(cell_row + 1)
        if cell_row == block.cell_rows:
            cell_row, left = int32(0), int32(left + GENERAL_THREADS)

    length, lane = int32(block.cell_rows * block.cell_columns * block.bins), int32(thread & _SHARERS - 1)
    for some in range(0, count, GENERAL_THREADS // _SHARERS):
        column = some + (thread // _SHARERS)
        share = int32(uint32(length - lane + _SHARERS - 1) // _SHARERS if column < count else 0)
        start = place + column * target.block_step + lane * target.value_step
        normalise(target.start, start, _SHARERS * target.value_step, share, length, _SHARERS, norm)
