"""Where each tile of a grid keeps its taps and gradients, and which thread blocks work on it."""

import functools
from typing import NamedTuple

import numpy as np

from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.persistent import permanent
from visionops.cuda.runtime.scalars import int32
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import MOST_REACH, border_run, new_table, taps, write_run
from visionops.geometry import scan_plan
from visionops.geometry.scan_plan import TILE_FIELDS, Grid, Table
from visionops.scalar import resampling
from visionops.structures.device_memory import Pointer
from visionops.structures.spec import HogSpec

tile_at = device_function(scan_plan.tile_at)
owner = device_function(scan_plan.owner)

# A gradient subtile also samples a rim of one pixel, which makes 32x64.
GRADIENT_ROWS, GRADIENT_COLUMNS = 30, 62
# A subtile of the tuned block kernel has a thread for each of 128 pixel columns.
SUBTILE_ROWS, SUBTILE_COLUMNS = 8, 15
GENERAL_THREADS = 128
_THREADS = 256


class Region(NamedTuple):
    """Where a tile's share of each list starts, its size in pixels, and the reach of its taps."""

    gradient_subtile: int
    block_subtile: int
    taps: int
    pixel: int
    shrunk: int  # among the pixels, with their rims, of the tiles whose reach is 0
    rows: int
    columns: int
    reach: int
    source: int  # the first pixel of the image that it is sampled from
    source_rows: int
    source_columns: int


class Subtile(NamedTuple):
    """What a thread block needs to know about its gradients, so that it need not search for its tile."""

    row_taps: int  # of the rim's corner
    column_taps: int
    shrunk: int
    pixel: int
    rows: int  # from here to the end of the tile
    columns: int
    pitch: int  # the columns of the whole tile
    tie_column: int
    source: int
    source_columns: int


REGION_FIELDS, _SUBTILE_FIELDS = len(Region._fields), len(Subtile._fields)
_BLOCK_SUBTILE = Region._fields.index("block_subtile")


class Gradients(NamedTuple):
    """A magnitude and a position for each pixel of a grid's tiles, with the tables that say where they lie."""

    pairs: Ptr
    tiles: Ptr
    regions: Ptr
    tile_count: int32
    image_pixels: int


class Target(NamedTuple):
    """Where blocks go: value v of a block is at ``image * image_step + block * block_step + v * value_step``.

    That serves the public layout, which a network reads too, and the planes that window scores read.
    """

    start: Ptr
    image_step: int
    block_step: int
    value_step: int


class Sizes(NamedTuple):
    """The lengths of the lists in `Region`, and what a launch needs."""

    gradient_subtiles: int
    block_subtiles: int
    taps: int
    pixels: int
    shrunk: int
    shrunk_subtiles: int  # these come last
    longest: int  # the most taps or subtiles of one tile


class GridTables(NamedTuple):
    """A grid's tables on the device."""

    grid: Grid
    sizes: Sizes
    tiles: tuple[Pointer, Pointer, int]  # the tiles, their regions and their number
    subtiles: Pointer
    taps: tuple[Pointer, Pointer]
    cell_weights: Pointer


@device_function
def region_at(table: Ptr, index: int) -> Region:
    i, t = index * REGION_FIELDS, table
    return Region(
        t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5], t[i + 6], t[i + 7], t[i + 8], t[i + 9], t[i + 10]
    )


@device_function
def subtile_at(table: Ptr, index: int) -> Subtile:
    i, t = index * _SUBTILE_FIELDS, table
    return Subtile(t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5], t[i + 6], t[i + 7], t[i + 8], t[i + 9])


@device_function
def tile_of(gradients: Gradients, block_subtile: int) -> tuple[scan_plan.Tile, Region]:
    """Return the tile that a subtile of blocks lies in, and its region."""
    index = owner(gradients.regions, REGION_FIELDS, gradients.tile_count, block_subtile, _BLOCK_SUBTILE)
    return tile_at(gradients.tiles, index), region_at(gradients.regions, index)


@kernel
def _plan(
    tiles: Ptr,
    regions: Ptr,
    resampling: int32,
    border: int32,
    runs: Ptr,
    weights: Ptr,
    subtiles: Ptr,
) -> None:
    """A thread works out the taps of one row or column of a tile and its rim, and the place of one subtile."""
    tile, region = tile_at(tiles, cuda.blockIdx.y), region_at(regions, cuda.blockIdx.y)
    entry = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if entry < region.rows + 2:
        position, source, target = tile.top + entry - 1, region.source_rows, tile.level_rows
    else:
        position, source, target = tile.left + entry - region.rows - 3, region.source_columns, tile.level_columns
    if entry < region.rows + region.columns + 4:
        run = taps(border_run(position, target, border)[0], source, target, resampling)
        write_run(runs, weights, region.taps + entry, run, region.reach, source)

    row, column = divmod(entry, (region.columns + GRADIENT_COLUMNS - 1) // GRADIENT_COLUMNS)
    top, left = row * GRADIENT_ROWS, column * GRADIENT_COLUMNS
    if top < region.rows:
        subtile = Subtile(
            region.taps + top,
            region.taps + region.rows + 2 + left,
            region.shrunk + top * (region.columns + 2) + left,
            region.pixel + top * region.columns + left,
            region.rows - top,
            region.columns - left,
            region.columns,
            tile.tie_column - tile.left - left,
            region.source,
            region.source_columns,
        )
        for field in range(_SUBTILE_FIELDS):
            subtiles[(region.gradient_subtile + entry) * _SUBTILE_FIELDS + field] = subtile[field]


def is_tuned(spec: HogSpec) -> bool:
    """Whether the blocks are the default ones, at the default stride or an even part of it."""
    default = (spec.cell_shape, spec.block_shape, spec.bins) == ((8, 8), (16, 16), 9)
    return default and 8 % spec.block_stride[0] == 0 and 8 % spec.block_stride[1] == 0


def general_run(spec: HogSpec) -> int:
    """Return the blocks of a row whose pixel columns a thread block of the general kernel covers, and at least one."""
    return max((GENERAL_THREADS - spec.block_shape[1]) // spec.block_stride[1], 0) + 1


def grid_tables(scope: StreamScope, grid: Grid) -> GridTables:
    """Queue the making of a grid's tables."""
    (table, sizes), count = _measured(grid), len(grid.tiles)
    # A CUDA graph would read the host's copy at every launch, long after it has gone.
    upload = functools.partial(permanent, scope.stream.device) if scope.is_captured() else scope.upload
    tiles = upload(table)
    regions, subtiles = (
        tiles.after(count * TILE_FIELDS),
        scope.allocate(sizes.gradient_subtiles * _SUBTILE_FIELDS, np.int64),
    )
    runs = new_table(scope, sizes.taps)
    args = (tiles, regions, *grid.sampling, *runs, subtiles)
    _plan.launch(scope, (blocks_for(sizes.longest, _THREADS), count), _THREADS, *args)
    return GridTables(grid, sizes, (tiles, regions, count), subtiles, runs, upload(_cell_weights(grid.spec)))


@functools.lru_cache(maxsize=256)
def _measured(grid: Grid) -> tuple[Table, Sizes]:
    """Return the grid's tiles followed by their regions, and the totals."""
    spec, blocks = grid.spec, grid.tiles[:, 4:6]
    extents = (blocks - 1) * np.array(spec.block_stride) + spec.block_shape
    reach = resampling.most_taps(grid.sources[:, 1:], grid.tiles[:, :2]).max(axis=1)
    if grid.sampling.resampling == resampling.OPENCV_LINEAR:
        reach = np.minimum(reach, 2)
    shrunk = np.logical_or.accumulate(reach > grid.sources[:, 1:].min(axis=1, initial=MOST_REACH))
    reach[shrunk] = 0
    sizes = np.empty((len(blocks), 5), np.int64)
    sizes[:, 0] = _area(-(-extents // (GRADIENT_ROWS, GRADIENT_COLUMNS)))
    if is_tuned(spec):
        down, across = (8 // stride for stride in spec.block_stride)
        sizes[:, 1] = _area(-(-blocks // (down * SUBTILE_ROWS, across * SUBTILE_COLUMNS))) * (down * across)
    else:
        sizes[:, 1] = _area(-(-blocks // (1, general_run(spec))))
    sizes[:, 2], sizes[:, 3] = extents[:, 0] + extents[:, 1] + 4, _area(extents)
    sizes[:, 4] = _area(extents + 2) * shrunk
    ends = sizes.cumsum(axis=0)
    table = np.concatenate([grid.tiles, np.column_stack([ends - sizes, extents, reach, grid.sources])], axis=None)
    return table, Sizes._make([*ends[-1].tolist(), int(sizes[:, 0] @ shrunk), int(sizes[:, :3:2].max())])


def _area(sizes: Table) -> Table:
    return sizes[:, 0] * sizes[:, 1]


@functools.lru_cache(maxsize=64)
def _cell_weights(spec: HogSpec) -> np.ndarray:
    return np.concatenate([spec.cell_weights(0).ravel(), spec.cell_weights(1).ravel()])
