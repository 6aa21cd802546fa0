"""Cutting images and pyramids into the tiles, grids and plans of `visionops.geometry.scan_plan`."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from visionops.geometry.pyramid import Levels
from visionops.geometry.scan_plan import (
    TILE_FIELDS,
    WINDOW_GRID_FIELDS,
    Budget,
    Chunk,
    Grid,
    Sampling,
    ScanPlan,
    Spacing,
    Table,
    Tile,
    WindowGrid,
    Windows,
    as_table,
    sources,
    tie_column,
)
from visionops.structures.spec import HogSpec
from visionops.support.arguments import MAX_SIDE, Pair

MAX_WINDOWS = 2**30
_MOST_TILES = 4096  # in one grid
_TILE_COST = 1000  # of setting one up, in pixels


@functools.lru_cache(maxsize=64)
def image_grids(image_shape: Pair, spec: HogSpec, padding: Pair, budget: Budget) -> tuple[tuple[Grid, ...], int]:
    """Return grids that together store the blocks of whole images in order, and the images to take at a time."""
    rows, columns = spec.block_grid((image_shape[0] + 2 * padding[0], image_shape[1] + 2 * padding[1]))
    tie = tie_column(image_shape[1], padding[1])
    cost = max(budget.pixel_bytes * math.prod(spec.block_stride), 1)
    most = budget.tile_bytes // cost if budget.pixel_bytes else 2**62
    grids = []
    for row, column, height, width in cut((rows, columns), (1, 1), _overhang(spec), most):
        top, left = row * spec.block_stride[0] - padding[0], column * spec.block_stride[1] - padding[1]
        tile = Tile(*image_shape, top, left, height, width, tie, row * columns + column, columns)
        grids.append(Grid(spec, Sampling(), image_shape, as_table([tile], TILE_FIELDS), rows * columns))
    image_bytes = math.prod(spec.extent((rows, columns))) * budget.pixel_bytes
    return tuple(grids), images_at_once(image_bytes, image_shape, budget)


def grids_at_corners(
    image_shape: Pair, spec: HogSpec, window_blocks: Pair, padding: Pair, corners: Table, budget: Budget
) -> list[Grid]:
    """Return grids that together store, in order, the blocks of the windows with the given (top, left) corners."""
    blocks = math.prod(window_blocks)
    tiles = np.empty((len(corners), TILE_FIELDS), np.int64)
    tiles[:] = Tile(*image_shape, 0, 0, *window_blocks, tie_column(image_shape[1], padding[1]), 0, window_blocks[1])
    tiles[:, 2:4], tiles[:, 7] = corners, np.arange(len(corners)) * blocks
    cost = math.prod(spec.extent(window_blocks)) * budget.pixel_bytes
    some = min(max(budget.chunk_bytes // max(cost, 1), 1), _MOST_TILES)
    parts = (tiles[start : start + some].copy() for start in range(0, len(tiles), some))
    return [Grid(spec, Sampling(), image_shape, part, len(corners) * blocks) for part in parts]


def windows_lie_apart(spec: HogSpec, window_blocks: Pair, stride: Pair, counts: Pair | None = None) -> bool:
    """Whether it is quicker to make each window's blocks on their own than all blocks at the common pitch.

    `counts` are the rows and columns of windows; None means many.
    """
    fine, spacing = common_pitch(spec, stride)
    rows, columns = counts or (1 << 10, 1 << 10)
    shared = [
        (count - 1) * step + (blocks - 1) * dilation + 1
        for count, blocks, step, dilation in zip((rows, columns), window_blocks, *spacing, strict=True)
    ]

    def cost(spec: HogSpec, grid: Pair) -> int:
        """In about the time of a pixel's gradient."""
        return math.prod(spec.extent(grid)) + math.prod(grid) * (spec.block_length + math.prod(spec.block_shape) // 8)

    return rows * columns * (cost(spec, window_blocks) + _TILE_COST) < cost(fine, (shared[0], shared[1]))


@functools.lru_cache(maxsize=64)
def grid_windows(grid_shape: Pair, window_blocks: Pair, step: Pair) -> tuple[Windows, Pair]:
    """Return the windows over a caller's own grid of blocks, and their rows and columns."""
    rows, columns = _fit(np.array(grid_shape), window_blocks, step).tolist()
    grids = as_table([WindowGrid(0, rows, columns, 0, grid_shape[1])], WINDOW_GRID_FIELDS)
    return Windows(grids, Spacing(step), math.prod(grid_shape), rows * columns), (rows, columns)


@functools.lru_cache(maxsize=64)
def common_pitch(spec: HogSpec, stride: Pair) -> tuple[HogSpec, Spacing]:
    """Return the spec whose blocks include those of every window at `stride`, and where windows lie on them."""
    rows, columns = map(math.gcd, stride, spec.block_stride)
    step = (stride[0] // rows, stride[1] // columns)
    dilation = (spec.block_stride[0] // rows, spec.block_stride[1] // columns)
    return replace(spec, block_stride=(rows, columns)), Spacing(step, dilation)


@functools.lru_cache(maxsize=64)
def plan_scan(
    image_shapes: tuple[Pair, ...],
    levels: Levels,
    spec: HogSpec,
    window_blocks: tuple[Pair, ...],
    stride: Pair,
    padding: Pair,
    sampling: Sampling,
    budget: Budget,
) -> ScanPlan:
    """Lay out a scan of `levels`, each with `padding` all round, by models of `window_blocks`."""
    apart = len(window_blocks) == 1 and windows_lie_apart(spec, window_blocks[0], stride)
    spec, spacing = (spec, Spacing((1, 1))) if apart else common_pitch(spec, stride)
    # All levels are worked out at once, since a never-seen size waits for this. Last axes are (rows, columns).
    step, border = np.array(spacing.step), np.array(padding)
    shapes = np.array(levels.sizes, np.int64).reshape(-1, 2)
    pictures, image_shape = np.array(levels.pictures or [0] * len(shapes), np.int64), image_shapes[0]
    spans = (np.array(window_blocks) - 1) * spacing.dilation + 1
    reach, overhang = spans.max(axis=0), _overhang(spec)
    # Beside its own values, a block has a partial score for each row of a window.
    block_bytes = 4 * (spec.block_length + max(rows for rows, _ in window_blocks))
    block_bytes += budget.pixel_bytes * math.prod(spec.block_stride)
    if apart:  # each window is a tile
        positions = _fit(shapes + 2 * border, spec.extent(window_blocks[0]), stride)
        _refuse_any_huge(image_shapes, pictures, shapes, positions * reach)
        level = np.repeat(np.arange(len(shapes)), positions.prod(axis=1))
        corners = np.column_stack(np.divmod(np.arange(len(level)) - _starts(positions)[level], positions[level, 1]))
        owned = np.ones_like(corners)
        sizes = owned * reach
    else:
        grids = _fit(shapes + 2 * border, spec.block_shape, spec.block_stride)
        _refuse_any_huge(image_shapes, pictures, shapes, grids)
        # The smallest window has the most positions, and the largest reaches furthest from each.
        positions = _fit(grids, spans.min(axis=0), step)
        cuts = _cut_levels(positions, spacing.step, (reach + overhang).tolist(), budget.tile_bytes // block_bytes)
        level, corners, owned = cuts[:, 0], cuts[:, 1:3], cuts[:, 3:]
        sizes = np.minimum((owned - 1) * step + reach, grids[level] - corners * step)
    tiles = np.empty((len(level), TILE_FIELDS), np.int64)
    tiles[:, :2], tiles[:, 2:4], tiles[:, 4:6] = shapes[level], corners * stride - border, sizes
    tiles[:, 6], tiles[:, 7], tiles[:, 8] = tie_column(tiles[:, 1], padding[1]), 0, sizes[:, 1]
    fits = np.minimum(owned, _fit(sizes, spans[:, None], step))  # by model and tile
    blocks, windows, costs = _starts(sizes), _starts(fits), _starts(sizes + overhang) * block_bytes

    chunks, start = [], 0
    while start < len(tiles):
        stop = max(int(costs.searchsorted(costs[start] + budget.chunk_bytes, "right")) - 1, start + 1)
        stop = min(stop, start + _MOST_TILES)
        tiles[start:stop, 7] = blocks[start:stop] - blocks[start]
        mixed = sources(image_shapes)[pictures[level[start:stop]]] if levels.pictures else None
        grid = Grid(spec, sampling, image_shape, tiles[start:stop], int(blocks[stop] - blocks[start]), mixed)
        chunks.append(_chunk(grid, spacing, fits[:, start:stop], windows[:, start : stop + 1]))
        start = stop
    batch = 1 if len(chunks) > 1 else images_at_once(int(costs[-1]), image_shape, budget)
    counts = tuple(windows[:, -1].tolist())
    tables = map(np.ascontiguousarray, (level, tiles[:, 2:4], windows[:, :-1], fits[..., 1]))
    return ScanPlan(tuple(chunks), batch, stride, counts, *tables)


def _cut_levels(positions: Table, step: Pair, overlap: Pair, most: int) -> Table:
    """Return a row for each rectangle that `cut` gives, after the number of its level."""
    if ((positions * step + overlap).prod(axis=1) <= most).all():  # a list of pictures has thousands of levels
        levels = np.flatnonzero(positions.all(axis=1))
        return np.column_stack([levels, np.zeros((len(levels), 2), np.int64), positions[levels]])
    sizes = enumerate(positions.tolist())
    return as_table([(level, *own) for level, size in sizes for own in cut(size, step, overlap, most)], 5)


def _chunk(grid: Grid, spacing: Spacing, fits: Table, starts: Table) -> Chunk:
    """`fits` are the windows of each model on each tile, and `starts` their running totals."""
    numbers = starts - starts[:, :1]
    grids = np.empty((*fits.shape[:2], WINDOW_GRID_FIELDS), np.int64)
    grids[..., 0], grids[..., 1:3], grids[..., 3:] = numbers[:, :-1], fits, grid.tiles[:, 7:]
    counts = numbers[:, -1].tolist()
    windows = (Windows(table, spacing, grid.blocks, count) for table, count in zip(grids, counts, strict=True))
    return Chunk(grid, tuple(windows), tuple(starts[:, 0].tolist()))


def _starts(sizes: Table) -> Table:
    """Lay (..., count, 2) rectangles end to end. Return where each starts, and then where the last ends."""
    starts = np.zeros((*sizes.shape[:-2], sizes.shape[-2] + 1), np.int64)
    (sizes[..., 0] * sizes[..., 1]).cumsum(axis=-1, out=starts[..., 1:])
    return starts


def _fit(length: Table, span: ArrayLike, step: ArrayLike) -> Table:
    """Count the places, `step` apart, where `span` fits within `length`."""
    return np.maximum((length - np.asarray(span)) // np.asarray(step) + 1, 0)


def _overhang(spec: HogSpec) -> Pair:
    """The blocks that stand for the pixels which the last block covers beyond its stride."""
    return spec.block_shape[0] // spec.block_stride[0], spec.block_shape[1] // spec.block_stride[1]


def images_at_once(image_bytes: int, image_shape: Pair, budget: Budget) -> int:
    """Return how many images fit a chunk, if the work on each takes `image_bytes`."""
    # Pixels may first be converted, to three float32 channels at worst. A CUDA grid is at most 65,535 deep.
    return min(max(budget.chunk_bytes // max(image_bytes, 12 * math.prod(image_shape), 1), 1), 65535)


def cut(positions: Pair, step: Pair, overlap: Pair, most: int) -> Iterator[tuple[int, int, int, int]]:
    """Cover `positions` with (row, column, height, width) rectangles of about `most` blocks or fewer."""
    height, width = positions
    if not (height and width):
        return
    while (height * step[0] + overlap[0]) * (width * step[1] + overlap[1]) > most:
        # Below the overlap, halving repeats more work than it saves memory.
        tall, wide = height * step[0] / overlap[0], width * step[1] / overlap[1]
        if height > 1 and tall > 1 and (tall >= wide or width == 1):
            height = (height + 1) // 2
        elif width > 1 and wide > 1:
            width = (width + 1) // 2
        else:
            break
    if height == positions[0] and width == positions[1]:
        yield 0, 0, height, width
        return
    for row in range(0, positions[0], height):
        for column in range(0, positions[1], width):
            yield row, column, min(height, positions[0] - row), min(width, positions[1] - column)


def _refuse_any_huge(image_shapes: tuple[Pair, ...], pictures: Table, levels: Table, grids: Table) -> None:
    positions = np.bincount(pictures, grids.prod(axis=1, dtype=float), len(image_shapes))
    side = int(levels.max(initial=0))
    worst = pictures[levels.argmax() // 2] if side > MAX_SIDE else positions.argmax()
    refuse_huge(image_shapes[worst], side, int(positions[worst]))


def refuse_huge(image_shape: Pair, side: int, positions: int) -> None:
    """Refuse a scan whose longest `side` of a level, or whose `positions` of blocks, are past the limits."""
    if positions > MAX_WINDOWS or side > MAX_SIDE:
        raise ValueError(
            f"scanning a {image_shape[0]}x{image_shape[1]} image this way takes {positions:,} block positions on "
            f"levels up to {side:,} pixels a side, past the limits of {MAX_WINDOWS:,} and {MAX_SIDE:,}; "
            "use a larger minimum size, a coarser stride or fewer levels"
        )
