"""The geometry of a scan: pyramid levels, cut into pieces, and pieces gathered into chunks that fit a budget.

A plan is immutable and holds no pixels, so calls and threads share it. Kernels read its tables, in which each
row is a `Piece` or a `Sweep` as int64.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from visionops import rules
from visionops.arguments import Pair
from visionops.spec import HogSpec

Table = NDArray[np.int64]

MAX_SIDE = 2**24  # float32 boxes are exact up to here
MAX_WINDOWS = 2**30


class Piece(NamedTuple):
    """A rectangle of blocks from one level."""

    level_rows: int
    level_columns: int
    top: int  # the first block's corner in level pixels, negative within the border
    left: int
    rows: int  # in blocks
    columns: int
    tie_column: int  # from this column of the level on, the last of equally strong channels wins
    offset: int  # where the first block is stored, counted in blocks
    row_pitch: int


class Sweep(NamedTuple):
    """The windows of one model over one piece."""

    first: int  # the index of the first window, among those of the chunk
    rows: int
    columns: int
    offset: int  # as in the piece
    row_pitch: int


PIECE_FIELDS = len(Piece._fields)
SWEEP_FIELDS = len(Sweep._fields)


def piece_at(table: Any, index: int) -> Piece:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * PIECE_FIELDS
    t = table
    return Piece(t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5], t[i + 6], t[i + 7], t[i + 8])


def sweep_at(table: Any, index: int) -> Sweep:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * SWEEP_FIELDS
    return Sweep(table[i], table[i + 1], table[i + 2], table[i + 3], table[i + 4])


def owner(table: Any, width: int, count: int, item: int, field: int) -> int:
    """Return the last of a flattened table's `count` rows whose rising `field` is at most `item`."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) >> 1
        if table[middle * width + field] <= item:
            low = middle
        else:
            high = middle
    return low


class Sampling(NamedTuple):
    """How a level's pixels come from the image; the values are those of `visionops.rules`."""

    resampling: int = rules.AREA
    border: int = rules.REFLECT


class Spacing(NamedTuple):
    """How windows lie on a grid of blocks, in blocks."""

    step: Pair  # between windows
    dilation: Pair = (1, 1)  # between the blocks of one window


class Budget(NamedTuple):
    """What a back end lets a scan hold at once."""

    chunk_bytes: int
    piece_bytes: int  # cutting a level repeats a window's height of work, so one piece may exceed a chunk
    pixel_bytes: int  # scratch for each pixel of a piece


@dataclass(frozen=True, eq=False)
class Grid:
    """Pieces whose blocks are computed together, and stored `blocks` apart from one image to the next."""

    spec: HogSpec
    sampling: Sampling
    image_shape: Pair
    pieces: Table
    blocks: int


@dataclass(frozen=True, eq=False)
class Windows:
    """Where one model's windows lie on blocks that are stored `blocks` apart from one image to the next."""

    sweeps: Table
    spacing: Spacing
    blocks: int
    count: int


@dataclass(frozen=True, eq=False)
class Chunk:
    """The work on one image between two reuses of the workspace."""

    grid: Grid
    windows: tuple[Windows, ...]  # for each model
    first: tuple[int, ...]  # for each model, the windows in earlier chunks


@dataclass(frozen=True, eq=False)
class Plan:
    """A whole scan of images of one size."""

    chunks: tuple[Chunk, ...]
    batch: int  # the images that share a chunk
    stride: Pair
    counts: tuple[int, ...]  # windows an image, for each model
    levels: Table  # of each piece
    corners: Table  # top and left of each piece
    firsts: Table  # by model and piece: the index of the first window within the image
    widths: Table  # by model and piece: windows a row

    @functools.cached_property
    def cuts_columns(self) -> bool:
        """Whether some pieces lie side by side, so that windows are not numbered in grid order."""
        return bool((self.corners[:, 1] != self.corners[:1, 1]).any())

    def locate(self, model: int, indices: Table) -> tuple[Table, Table, Table, Table]:
        """Return the image, level, top and left of windows that a back end numbered."""
        image, index = np.divmod(indices, max(self.counts[model], 1))
        piece = np.searchsorted(self.firsts[model], index, side="right") - 1
        row, column = np.divmod(index - self.firsts[model][piece], self.widths[model][piece])
        top, left = self.corners[piece].T
        return image, self.levels[piece], top + row * self.stride[0], left + column * self.stride[1]


def as_table(rows: Sequence[Any], width: int) -> Table:
    """Return rows of integers, of which there may be none, as a table."""
    return np.array(rows, np.int64).reshape(len(rows), width)


def tie_column(level_columns: Any, padding: int) -> Any:
    """OpenCV breaks ties between channels one way in its four-wide loop, and the other way in the tail."""
    return (level_columns + 2 * padding) // 4 * 4 - padding


@functools.lru_cache(maxsize=64)
def image_grids(image_shape: Pair, spec: HogSpec, padding: Pair, budget: Budget) -> tuple[tuple[Grid, ...], int]:
    """Return grids that together store the blocks of whole images in order, and the images to take at a time."""
    rows, columns = spec.block_grid((image_shape[0] + 2 * padding[0], image_shape[1] + 2 * padding[1]))
    tie = tie_column(image_shape[1], padding[1])
    cost = max(budget.pixel_bytes * math.prod(spec.block_stride), 1)
    most = budget.piece_bytes // cost if budget.pixel_bytes else 2**62
    grids = []
    for row, column, height, width in _cut((rows, columns), (1, 1), _margin(spec), most):
        top, left = row * spec.block_stride[0] - padding[0], column * spec.block_stride[1] - padding[1]
        piece = Piece(*image_shape, top, left, height, width, tie, row * columns + column, columns)
        grids.append(Grid(spec, Sampling(), image_shape, as_table([piece], PIECE_FIELDS), rows * columns))
    image_bytes = math.prod(spec.extent((rows, columns))) * budget.pixel_bytes
    return tuple(grids), _batch(image_bytes, image_shape, budget)


@functools.lru_cache(maxsize=64)
def grid_windows(grid_shape: Pair, window_blocks: Pair, step: Pair) -> tuple[Windows, Pair]:
    """Return the windows over a caller's own grid of blocks, and their rows and columns."""
    rows, columns = _fit(np.array(grid_shape), window_blocks, step).tolist()
    sweeps = as_table([Sweep(0, rows, columns, 0, grid_shape[1])], SWEEP_FIELDS)
    return Windows(sweeps, Spacing(step), math.prod(grid_shape), rows * columns), (rows, columns)


@functools.lru_cache(maxsize=64)
def common_pitch(spec: HogSpec, stride: Pair) -> tuple[HogSpec, Spacing]:
    """Return the spec whose blocks include those of every window at `stride`, and where windows lie on them."""
    rows, columns = map(math.gcd, stride, spec.block_stride)
    step = (stride[0] // rows, stride[1] // columns)
    dilation = (spec.block_stride[0] // rows, spec.block_stride[1] // columns)
    return replace(spec, block_stride=(rows, columns)), Spacing(step, dilation)


@functools.lru_cache(maxsize=64)
def plan_scan(
    image_shape: Pair,
    levels: tuple[Pair, ...],
    spec: HogSpec,
    window_blocks: tuple[Pair, ...],
    stride: Pair,
    padding: Pair,
    sampling: Sampling,
    budget: Budget,
) -> Plan:
    """Lay out a scan of `levels`, each with `padding` all round, by models of `window_blocks`."""
    spec, spacing = common_pitch(spec, stride)
    # All levels are worked out at once, since a never-seen size waits for this. Last axes are (rows, columns).
    step, border = np.array(spacing.step), np.array(padding)
    shapes = np.array(levels, np.int64).reshape(-1, 2)
    grids = _fit(shapes + 2 * border, spec.block_shape, spec.block_stride)
    _refuse_huge(image_shape, shapes, grids)

    # The smallest window has the most positions, and the largest reaches furthest from each.
    spans = (np.array(window_blocks) - 1) * spacing.dilation + 1
    positions, reach = _fit(grids, spans.min(axis=0), step), spans.max(axis=0)
    margin = _margin(spec)
    # Beside its own values, a block has a partial score for each row of a window.
    block_bytes = 4 * (spec.block_length + max(rows for rows, _ in window_blocks))
    block_bytes += budget.pixel_bytes * math.prod(spec.block_stride)
    limits = spacing.step, (reach + margin).tolist(), budget.piece_bytes // block_bytes
    cuts = as_table([(level, *cut) for level, size in enumerate(positions.tolist()) for cut in _cut(size, *limits)], 5)

    level, corners, owned = cuts[:, 0], cuts[:, 1:3], cuts[:, 3:]
    sizes = np.minimum((owned - 1) * step + reach, grids[level] - corners * step)
    pieces = np.empty((len(cuts), PIECE_FIELDS), np.int64)
    pieces[:, :2], pieces[:, 2:4], pieces[:, 4:6] = shapes[level], corners * stride - border, sizes
    pieces[:, 6], pieces[:, 7], pieces[:, 8] = tie_column(pieces[:, 1], padding[1]), 0, sizes[:, 1]
    fits = np.minimum(owned, _fit(sizes, spans[:, None], step))  # by model and piece
    blocks, windows, costs = _starts(sizes), _starts(fits), _starts(sizes + margin) * block_bytes

    chunks, start = [], 0
    while start < len(pieces):
        stop = max(int(costs.searchsorted(costs[start] + budget.chunk_bytes, "right")) - 1, start + 1)
        pieces[start:stop, 7] = blocks[start:stop] - blocks[start]
        grid = Grid(spec, sampling, image_shape, pieces[start:stop], int(blocks[stop] - blocks[start]))
        chunks.append(_chunk(grid, spacing, fits[:, start:stop], windows[:, start : stop + 1]))
        start = stop
    batch = 1 if len(chunks) > 1 else _batch(int(costs[-1]), image_shape, budget)
    counts = tuple(windows[:, -1].tolist())
    return Plan(tuple(chunks), batch, stride, counts, level, pieces[:, 2:4], windows[:, :-1], fits[..., 1])


def _chunk(grid: Grid, spacing: Spacing, fits: Table, starts: Table) -> Chunk:
    """`fits` are the windows of each model on each piece, and `starts` their running totals."""
    numbers = starts - starts[:, :1]
    sweeps = np.empty((*fits.shape[:2], SWEEP_FIELDS), np.int64)
    sweeps[..., 0], sweeps[..., 1:3], sweeps[..., 3:] = numbers[:, :-1], fits, grid.pieces[:, 7:]
    counts = numbers[:, -1].tolist()
    windows = (Windows(table, spacing, grid.blocks, count) for table, count in zip(sweeps, counts, strict=True))
    return Chunk(grid, tuple(windows), tuple(starts[:, 0].tolist()))


def _starts(sizes: Table) -> Table:
    """Lay (..., count, 2) rectangles end to end. Return where each starts, and then where the last ends."""
    starts = np.zeros((*sizes.shape[:-2], sizes.shape[-2] + 1), np.int64)
    (sizes[..., 0] * sizes[..., 1]).cumsum(axis=-1, out=starts[..., 1:])
    return starts


def _fit(length: Table, span: ArrayLike, step: ArrayLike) -> Table:
    """Count the places, `step` apart, where `span` fits within `length`."""
    return np.maximum((length - np.asarray(span)) // np.asarray(step) + 1, 0)


def _margin(spec: HogSpec) -> Pair:
    """The blocks that stand for the pixels which the last block covers beyond its stride."""
    return spec.block_shape[0] // spec.block_stride[0], spec.block_shape[1] // spec.block_stride[1]


def _batch(image_bytes: int, image_shape: Pair, budget: Budget) -> int:
    # Pixels may first be converted, to three float32 channels at worst. A CUDA grid is at most 65,535 deep.
    return min(max(budget.chunk_bytes // max(image_bytes, 12 * math.prod(image_shape), 1), 1), 65535)


def _cut(positions: Pair, step: Pair, overlap: Pair, most: int) -> Iterator[tuple[int, int, int, int]]:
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


def _refuse_huge(image_shape: Pair, levels: Table, grids: Table) -> None:
    positions, side = int(grids[:, 0].astype(float) @ grids[:, 1]), int(levels.max(initial=0))
    if positions > MAX_WINDOWS or side > MAX_SIDE:
        raise ValueError(
            f"scanning a {image_shape[0]}x{image_shape[1]} image this way takes {positions:,} block positions on "
            f"levels up to {side:,} pixels a side, past the limits of {MAX_WINDOWS:,} and {MAX_SIDE:,}; "
            "use a larger minimum size, a coarser stride or fewer levels"
        )
