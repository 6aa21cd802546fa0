"""HOG blocks on the CPU. A task takes one subtile from pixels to blocks without leaving the cache."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from visionops.cpu import sampling
from visionops.cpu.hog import fixed_point, gradient, histogram
from visionops.cpu.hog.histogram import TARGETS, BlockGeometry, Weights
from visionops.cpu.hog.ring import fill_row
from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.access import after, item, items_to_line, load_wide, prefetch_to_write, store, viewed
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_from_end, scratch, steady_worker
from visionops.cpu.runtime.simd import LANES, WIDE
from visionops.cpu.runtime.threads import worker_count
from visionops.geometry import scan_plan
from visionops.geometry.scan_plan import Grid, Sampling, Tile
from visionops.scalar import resampling

tile_at = helper(scan_plan.tile_at)
owner = helper(scan_plan.owner)

# A chunk's blocks should still be in L3 when they are scored.
BUDGET = scan_plan.Budget(chunk_bytes=16 << 20, tile_bytes=64 << 20, pixel_bytes=0)
_FEW_BLOCKS, _FEW_PIXELS = 128, 1 << 15  # within both, threads cost more than they save
_LEAST_TASKS = 16  # or one worker would wait long for the other's last
_SUBTILE_PIXELS = 1024  # wide enough to stream the image, narrow enough for a band to stay in L2


class _Job(NamedTuple):
    images: int
    rows: int
    columns: int
    channels: int
    image_blocks: int
    subtile_rows: int
    subtile_columns: int


class _Subtile(NamedTuple):
    top: int  # in level pixels
    left: int
    pixels: int  # across, in whole vectors
    rows: int  # in blocks
    columns: int
    place: int  # of its first block in the output


class _Room(NamedTuple):
    """Where each buffer ends in a worker's scratch row."""

    line: int
    tap_weights: int
    ring: int
    gradients: int
    votes: int
    sums: int
    spread: int
    partial: int
    slots: int  # these two are in the integer row, before the tap offsets
    cells: int


def hog_blocks(images: Array, grids: Sequence[Grid], batch: int, out: Array) -> None:
    """Fill contiguous `out` with the blocks that `grids` place, for (..., rows, columns, channels) `images`."""
    if images.ndim != 4:
        images = images.reshape(-1, *images.shape[-3:])
    out, each = out.ravel(), out.size // len(images)
    for first in range(0, len(images), batch):
        pixels = to_pixels(images[first : first + batch])
        for grid in grids:
            fill_grid(pixels, grid, out[first * each :])


def fill_grid(pixels: Array, grid: Grid, out: Array) -> None:
    """Write the blocks of `grid` for each of the converted images to flat `out`."""
    threads = worker_count() if len(pixels) * grid.blocks > _FEW_BLOCKS or pixels.size > _FEW_PIXELS else 1
    workers, floats, integers, args = _prepare(grid, len(pixels), pixels.shape[3], threads)
    _blocks(workers, pixels.ravel(), *args, scratch(workers, floats), scratch(workers, integers, np.int32), out)


@functools.lru_cache(maxsize=256)
def _prepare(grid: Grid, images: int, channels: int, threads: int) -> tuple[int, int, int, tuple[Any, ...]]:
    """Cut the tiles into subtiles. Return the workers, the floats and integers that each needs, and the tables."""
    geometry, weights = histogram.block_geometry(grid.spec)
    tiles = Tile(*grid.tiles.T)
    wanted = max(4 * threads, _LEAST_TASKS) / images if threads > 1 else 0
    subtile_rows, subtile_columns = _subtile_shape(tiles, geometry, wanted)
    starts = np.append(0, np.cumsum(-(-tiles.columns // subtile_columns) * -(-tiles.rows // subtile_rows)))

    span = (min(subtile_columns, int(np.max(tiles.columns))) - 1) * geometry.stride_columns + geometry.block_columns
    width = span + 2 * WIDE
    taps = sampling.table_length(width, grid.image_shape[1], int(np.min(tiles.level_columns)))
    sizes = (
        sampling.line_length(grid.image_shape[1], channels),
        taps,
        3 * channels * width + 2 * WIDE,
        3 * width,
        2 * geometry.band_rows * width,
        (min((LANES - 1) * geometry.stride_columns + geometry.block_columns, span) + LANES) * geometry.column_pitch,
        LANES * geometry.column_pitch,
        (geometry.depth + 1) * subtile_columns * geometry.length,
    )
    ends = itertools.accumulate(-(-size // 16) * 16 for size in sizes)
    slots = -(-geometry.band_rows * width // 4) * 2
    room = _Room._make((*ends, slots, slots + 2 * geometry.groups * TARGETS))
    job = _Job(images, *grid.image_shape, channels, grid.blocks, subtile_rows, subtile_columns)
    args = (grid.tiles.ravel(), starts, *weights, job, geometry, grid.sampling, room)
    return min(threads, images * int(starts[-1])), room.partial, room.cells + taps, args


def _subtile_shape(tiles: Tile, geometry: BlockGeometry, wanted: float) -> tuple[int, int]:
    """Return the blocks down and across a subtile. Their edges repeat, so they shrink only to make `wanted`."""
    rows = 32 * geometry.depth
    vectors = min(
        max(_SUBTILE_PIXELS // geometry.stride_columns // LANES, 1), 16, -(-int(np.max(tiles.columns)) // LANES)
    )
    while wanted and rows > 4 * geometry.depth:
        if np.sum(-(-tiles.columns // (vectors * LANES)) * tiles.rows) >= wanted * rows:
            break
        if vectors > 4 and vectors * 2 * geometry.depth >= rows:  # narrowing then wastes less than shortening
            vectors = (vectors + 1) // 2
        else:
            rows //= 2
    return rows, vectors * LANES


@kernel
def _blocks(
    queue: Out,
    workers: int,
    pixels: In,
    tiles: In,
    starts: In,
    down: In,
    targets: In,
    across: In,
    reach: In,
    job: _Job,
    geometry: BlockGeometry,
    rule: Sampling,
    room: _Room,
    floats: Out,
    integers: Out,
    out: Out,
) -> None:
    """A task is one subtile of one tile of one image."""
    for thread in prange(workers):
        worker = steady_worker(queue, thread, workers)
        weights, own = Weights(down, targets, across, reach), floats[worker]
        _describe_subtiles(
            queue,
            worker,
            pixels,
            tiles,
            starts,
            weights,
            job,
            geometry,
            rule,
            room,
            own[items_to_line(own, 0) :],
            integers[worker],
            out,
        )


@helper
def _describe_subtiles(
    queue: Array,
    worker: int,
    pixels: Array,
    tiles: Array,
    starts: Array,
    weights: Weights,
    job: _Job,
    geometry: BlockGeometry,
    rule: Sampling,
    room: _Room,
    floats: Array,
    integers: Array,
    out: Array,
) -> None:
    line, tap_weights = floats[: room.line], floats[room.line : room.tap_weights]
    # A plane starts with the column before the subtile, so this aligns the subtile's own.
    ring, gradients = floats[room.tap_weights + WIDE - 1 : room.ring], floats[room.ring : room.gradients]
    votes, sums = floats[room.gradients : room.votes], floats[room.votes : room.sums]
    spread, partial = floats[room.sums : room.spread], floats[room.spread : room.partial]
    slots, fours = viewed(integers[: room.slots], np.uint16), viewed(integers[: room.slots], np.int64)
    cells, tap_offsets = viewed(integers[room.slots : room.cells], np.int64), integers[room.cells :]
    histogram.clear(spread, 0, len(spread))  # lanes past the last block are computed too, and must stay tame
    while True:
        image, number = divmod(next_from_end(queue, worker, job.images * starts[-1]), starts[-1])
        if image >= job.images:
            return
        index = owner(starts, 1, len(starts) - 1, number, 0)
        tile = tile_at(tiles, index)
        subtile = _subtile_at(tile, image, number - starts[index], job, geometry)
        span = (subtile.columns - 1) * geometry.stride_columns + geometry.block_columns
        # Columns vote in eights, and each needs a real neighbour on both sides: stale memory could vote anywhere.
        width = ((span + LANES - 1) // LANES * LANES + 2 + WIDE - 1) // WIDE * WIDE
        columns = sampling.plan_columns(
            tap_offsets, tap_weights, subtile.left - 1, width, job.columns, tile.level_columns, job.channels, rule
        )
        if rule.resampling == resampling.OPENCV_LINEAR:
            fixed_point.pair_weights(columns)
        histogram.clear(partial, 0, len(partial))
        height = (subtile.rows - 1) * geometry.stride_rows + geometry.block_rows
        sampled = 0  # the next row for the ring, where row 0 is the one above the subtile
        for band in range(subtile.rows + geometry.depth - 1):
            top = band * geometry.stride_rows
            rows = min(geometry.band_rows, height - top)
            for y in range(top, top + rows):
                for coming in range(max(sampled, y), y + 3):
                    _sample(
                        pixels,
                        image,
                        tile,
                        subtile.top + coming - 1,
                        job,
                        geometry,
                        rule,
                        columns,
                        line,
                        ring,
                        coming % 3,
                    )
                sampled = y + 3
                tie = tile.tie_column - subtile.left
                gradient.strongest_gradients(ring, y, width, job.channels, tie, subtile.pixels, gradients, False)
                at = (y - top) * subtile.pixels
                gradient.split_votes(gradients, subtile.pixels, geometry, after(votes, 2 * at), after(slots, at))
            row = band + 1 - geometry.depth
            for target in range(len(cells)):
                cells[target] = _cell_row(weights, target, band, subtile.rows, job, geometry)
            for block in range(0, subtile.columns, LANES):
                place = (subtile.place + row * tile.row_pitch + block) * geometry.length
                if row >= 0:  # another core may hold these lines, and takes long to give them up
                    for at in range(place, place + min(LANES, subtile.columns - block) * geometry.length, 16):
                        prefetch_to_write(out, at)
                _accumulate(votes, fours, subtile, cells, rows, block, geometry, weights, sums, spread, partial)
                if row >= 0:
                    _finish(partial, subtile, row, block, place, job, geometry, out)


@helper
def _subtile_at(tile: Tile, image: int, number: int, job: _Job, geometry: BlockGeometry) -> _Subtile:
    """Share the tile out evenly among its subtiles."""
    down, across = -(-tile.rows // job.subtile_rows), -(-tile.columns // job.subtile_columns)
    row, column = divmod(number, across)
    vectors = -(-tile.columns // LANES)
    top, bottom = row * tile.rows // down, (row + 1) * tile.rows // down
    left = column * vectors // across * LANES
    columns = min((column + 1) * vectors // across * LANES, tile.columns) - left
    return _Subtile(
        tile.top + top * geometry.stride_rows,
        tile.left + left * geometry.stride_columns,
        ((columns - 1) * geometry.stride_columns + geometry.block_columns + WIDE - 1) // WIDE * WIDE,
        bottom - top,
        columns,
        image * job.image_blocks + tile.offset + top * tile.row_pitch + left,
    )


@helper
def _sample(
    pixels: Array,
    image: int,
    tile: Tile,
    row: int,
    job: _Job,
    geometry: BlockGeometry,
    rule: Sampling,
    columns: sampling.Columns,
    line: Array,
    ring: Array,
    slot: int,
) -> None:
    """Put a row of the level into a slot of the ring."""
    row_items = job.columns * job.channels
    level_row = sampling.border_run(row, tile.level_rows, rule.border)[0]
    run = sampling.taps(level_row, job.rows, tile.level_rows, rule.resampling)
    ahead = job.rows // tile.level_rows + 1
    start, whole = image * job.rows * row_items, rule.resampling == resampling.OPENCV_LINEAR
    planes = after(ring, slot * job.channels * columns.width)
    fill_row(pixels, start, row_items, run, ahead, columns, job.channels, whole, geometry.gamma, line, planes)


@helper
def _accumulate(
    votes: Array,
    slots: Array,
    subtile: _Subtile,
    cells: Array,
    rows: int,
    block: int,
    geometry: BlockGeometry,
    weights: Weights,
    sums: Array,
    spread: Array,
    partial: Array,
) -> None:
    """Add a band's votes to eight columns of unfinished blocks. `cells` has each target's `_cell_row`."""
    some = min(LANES, subtile.columns - block)
    stride, eight = geometry.stride_columns, LANES * geometry.column_pitch
    # The last columns of the blocks before are the first of these, unless another group's sums have replaced them.
    carried = max(geometry.block_columns - stride + LANES - 1, 0) // LANES if block and geometry.groups == 1 else 0
    for at in range(0, carried * eight, WIDE):
        store(sums, at, load_wide(sums, stride * eight + at))
    left = block * stride + carried * LANES
    eights, own = ((some - 1) * stride + geometry.block_columns + LANES - 1) // LANES - carried, sums[carried * eight :]
    for group in range(geometry.groups):
        down = after(weights.down, group * geometry.band_rows * LANES)
        histogram.vote_down(votes, slots, subtile.pixels, rows, left, eights, down, geometry.column_pitch, own)
        own_cells, first = after(cells, group * TARGETS), block * geometry.length
        a, b, c, d = item(own_cells, 0), item(own_cells, 1), item(own_cells, 2), item(own_cells, 3)
        for cell in range(geometry.cell_columns):
            histogram.spread_across(sums, geometry, weights, cell, some, spread)
            at = first + cell * geometry.bins * LANES
            histogram.add_to_cells(spread, geometry, (a + at, b + at, c + at, d + at), partial)


@helper
def _finish(
    partial: Array, subtile: _Subtile, row: int, block: int, at: int, job: _Job, geometry: BlockGeometry, out: Array
) -> None:
    """Normalise and store eight blocks of a row that is complete, and free their place."""
    start = (row % geometry.depth * job.subtile_columns + block) * geometry.length
    histogram.normalise(partial, start, geometry)
    histogram.write_blocks(partial, start, geometry.length, min(LANES, subtile.columns - block), out, at)
    histogram.clear(partial, start, geometry.length * LANES)


@helper
def _cell_row(weights: Weights, target: int, band: int, rows: int, job: _Job, geometry: BlockGeometry) -> int:
    """Return where a target's cells start among the unfinished blocks; a spare set takes those of no block."""
    back, cell_row = item(weights.targets, 2 * target), item(weights.targets, 2 * target + 1)
    if back < 0 or not 0 <= band - back < rows:
        return geometry.depth * job.subtile_columns * geometry.length
    start = (band - back) % geometry.depth * job.subtile_columns * geometry.length
    return start + cell_row * geometry.cell_columns * geometry.bins * LANES
