"""The geometry of a scan: pyramid levels, cut into tiles, and tiles gathered into chunks that fit a budget.

A plan is immutable and holds no pixels, so calls and threads share it. Kernels read its tables, in which each
row is a `Tile` or a `WindowGrid` as int64.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.scalar import borders, resampling
from visionops.structures.spec import HogSpec
from visionops.support.arguments import Pair

Table = NDArray[np.int64]


class Tile(NamedTuple):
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


class WindowGrid(NamedTuple):
    """The windows of one model over one tile."""

    first: int  # the index of the first window, among those of the chunk
    rows: int
    columns: int
    offset: int  # as in the tile
    row_pitch: int


TILE_FIELDS = len(Tile._fields)
WINDOW_GRID_FIELDS = len(WindowGrid._fields)


def tile_at(table: Any, index: int) -> Tile:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * TILE_FIELDS
    t = table
    return Tile(t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5], t[i + 6], t[i + 7], t[i + 8])


def window_grid_at(table: Any, index: int) -> WindowGrid:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * WINDOW_GRID_FIELDS
    return WindowGrid(table[i], table[i + 1], table[i + 2], table[i + 3], table[i + 4])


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
    """How a level's pixels come from the image; the values are those of `scalar.resampling` and `scalar.borders`."""

    resampling: int = resampling.AREA
    border: int = borders.REFLECT


AREA_SAMPLING = Sampling(resampling.AREA, borders.EDGE)  # how the detectors read their levels and crops


class Spacing(NamedTuple):
    """How windows lie on a grid of blocks, in blocks."""

    step: Pair  # between windows
    dilation: Pair = (1, 1)  # between the blocks of one window


class Budget(NamedTuple):
    """What a back end lets a scan hold at once."""

    chunk_bytes: int
    tile_bytes: int  # cutting a level repeats a window's height of work, so one tile may exceed a chunk
    pixel_bytes: int  # scratch for each pixel of a tile
    network_bytes: int = 288 << 20  # of a network's tile or chunk. Its halo is wide, so small tiles would waste work
    mixed_pixels: int = 0  # of images of different sizes that share a scan


@dataclass(frozen=True, eq=False)
class Grid:
    """Tiles whose blocks are computed together, and stored `blocks` apart from one image to the next."""

    spec: HogSpec
    sampling: Sampling
    image_shape: Pair
    tiles: Table
    blocks: int
    # Where an image is really several of different sizes, end to end: each tile's first pixel, rows and columns.
    mixed: Table | None = None

    @functools.cached_property
    def sources(self) -> Table:
        """For each tile, the first pixel, the rows and the columns of what it is sampled from."""
        return np.tile((0, *self.image_shape), (len(self.tiles), 1)) if self.mixed is None else self.mixed

    @functools.cached_property
    def items(self) -> int:
        """The values of one image's blocks."""
        return self.blocks * self.spec.block_length


@dataclass(frozen=True, eq=False)
class Windows:
    """Where one model's windows lie on blocks that are stored `blocks` apart from one image to the next."""

    grids: Table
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
class ScanPlan:
    """A whole scan of images of one size, or of one image that is really several of different sizes, end to end."""

    chunks: tuple[Chunk, ...]
    batch: int  # the images that share a chunk
    stride: Pair
    counts: tuple[int, ...]  # windows an image, for each model
    levels: Table  # of each tile
    corners: Table  # top and left of each tile
    firsts: Table  # by model and tile: the index of the first window within the image
    widths: Table  # by model and tile: windows a row

    @functools.cached_property
    def cuts_columns(self) -> bool:
        """Whether some tiles lie side by side, so that windows are not numbered in grid order."""
        return bool((self.corners[:, 1] != self.corners[:1, 1]).any())


def as_table(rows: Sequence[Any], width: int) -> Table:
    """Return rows of integers, of which there may be none, as a table."""
    return np.array(rows, np.int64).reshape(len(rows), width)


@functools.lru_cache(maxsize=64)
def sources(shapes: tuple[Pair, ...]) -> Table:
    """Return the first pixel, the rows and the columns of each of some images that lie end to end."""
    sizes = as_table(shapes, 2)
    areas = sizes.prod(axis=1)
    return np.column_stack([areas.cumsum() - areas, sizes])


def tie_column(level_columns: Any, padding: int) -> Any:
    """OpenCV breaks ties between channels one way in its four-wide loop, and the other way in the tail."""
    return (level_columns + 2 * padding) // 4 * 4 - padding
