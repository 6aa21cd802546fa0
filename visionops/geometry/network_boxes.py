"""From a network's outputs at a position to a box in the image. Both devices compile these functions."""

import math
from typing import Any, NamedTuple

import numpy as np

from visionops.structures.network import CELL
from visionops.structures.network_model import LONGEST_EDGE

Box = tuple[Any, Any, Any, Any]


class OutputGrid(NamedTuple):
    """One output of the network on one tile."""

    first: int  # among the chunk's output positions on one image
    columns: int
    start: int  # this and the next are those of its `Tensor`
    positions: int
    offset: int  # of the tile, among the tensor's positions
    stride: int  # from here to `own_right`, in the level's pixels
    top: int
    left: int
    own_top: int  # the part without the halo
    own_left: int
    own_bottom: int
    own_right: int
    level: int  # among those of the plan
    picture: int  # among images of different sizes
    order: int  # of its level and output, among those of its image
    level_blocks: int  # in a row


class Level(NamedTuple):
    """A level of `coarse_levels`, and the size of its image."""

    across: float  # image pixels for a pixel
    down: float
    least: float  # the range of sizes that it reports, in its own pixels
    longest: float
    rows: float
    columns: float


OUTPUT_GRID_FIELDS, LEVEL_FIELDS = len(OutputGrid._fields), len(Level._fields)


def output_grid_at(table: Any, index: int) -> OutputGrid:
    """Read a row of a flattened table."""
    i, t = index * OUTPUT_GRID_FIELDS, table
    place, tile = (t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4]), (t[i + 5], t[i + 6], t[i + 7])
    own, level = (t[i + 8], t[i + 9], t[i + 10], t[i + 11]), (t[i + 12], t[i + 13], t[i + 14], t[i + 15])
    return OutputGrid(*(place + tile + own + level))


def level_at(table: Any, index: int) -> Level:
    """Read a row of a flattened table."""
    i, t = index * LEVEL_FIELDS, table
    return Level(t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5])


def decode(grid: OutputGrid, level: Level, position: int, margin: float, edges: Box, clip: bool) -> tuple[int, Box]:
    """Return a key that orders a position among those of its image, whatever the tiles, and its float32 box.

    The key is -1 in a tile's halo, for a size that is another level's, and outside the image. If an output is NaN,
    so is the box.
    """
    row, column = position // grid.columns, position % grid.columns
    y, x = grid.top + row * grid.stride, grid.left + column * grid.stride
    key = (grid.order << 32) + y // CELL * grid.level_blocks + x // CELL
    to_left = math.exp(min(np.float64(edges[0]), LONGEST_EDGE)) * grid.stride
    to_top = math.exp(min(np.float64(edges[1]), LONGEST_EDGE)) * grid.stride
    to_right = math.exp(min(np.float64(edges[2]), LONGEST_EDGE)) * grid.stride
    to_bottom = math.exp(min(np.float64(edges[3]), LONGEST_EDGE)) * grid.stride
    left, right = (
        np.float32((x + CELL / 2 - to_left) * level.across),
        np.float32((x + CELL / 2 + to_right) * level.across),
    )
    top, bottom = np.float32((y + CELL / 2 - to_top) * level.down), np.float32((y + CELL / 2 + to_bottom) * level.down)
    zero, nan = np.float32(0), np.float32(math.nan)
    seen = max(left, zero), max(top, zero), min(right, np.float32(level.columns)), min(bottom, np.float32(level.rows))
    owned = grid.own_top <= y < grid.own_bottom and grid.own_left <= x < grid.own_right
    if owned and math.isnan(margin + edges[0] + edges[1] + edges[2] + edges[3]):
        return key, (nan, nan, nan, nan)
    sized = level.least <= max(to_left + to_right, to_top + to_bottom) <= level.longest
    wanted = owned and sized and seen[2] > seen[0] and seen[3] > seen[1]
    return key if wanted else -1, seen if clip else (left, top, right, bottom)
