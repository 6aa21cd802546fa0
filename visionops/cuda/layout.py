"""Where each piece of a grid keeps its taps and gradients, and which thread blocks work on it."""

import functools
from typing import NamedTuple

import numpy as np

from visionops import pyramid
from visionops.cuda.runtime import Items, device_function
from visionops.pyramid import Grid, Piece, Table
from visionops.spec import HogSpec

piece_at = device_function(pyramid.piece_at)
owner = device_function(pyramid.owner)

# A gradient tile samples 32x64 pixels, of which the rim only serves as neighbours.
SAMPLED_ROWS, SAMPLED_COLUMNS = 32, 64
# A tile of the tuned block kernel has a thread for each of 128 pixel columns.
TILE_ROWS, TILE_COLUMNS = 8, 15
GENERAL_THREADS = 128


class Region(NamedTuple):
    """Where a piece's share of each list starts, and its size in pixels."""

    gradient_tile: int
    block_tile: int
    taps: int
    pixel: int
    rows: int
    columns: int


REGION_FIELDS = len(Region._fields)


class Layout(NamedTuple):
    table: Table  # the grid's pieces, then their regions
    pieces: int
    gradient_tiles: int
    block_tiles: int
    taps: int
    pixels: int
    longest: int  # the most taps of one piece


@device_function
def region_at(regions: Items, index: int) -> Region:
    i = index * REGION_FIELDS
    return Region(regions[i], regions[i + 1], regions[i + 2], regions[i + 3], regions[i + 4], regions[i + 5])


def is_tuned(spec: HogSpec) -> bool:
    """Whether the blocks are the default ones, at the default stride or an even part of it."""
    default = (spec.cell_shape, spec.block_shape, spec.bins) == ((8, 8), (16, 16), 9)
    return default and 8 % spec.block_stride[0] == 0 and 8 % spec.block_stride[1] == 0


@functools.lru_cache(maxsize=256)
def lay_out(grid: Grid) -> Layout:
    pieces = Piece(*grid.pieces.T)
    rows, columns = grid.spec.extent((pieces.rows, pieces.columns))
    gradient_tiles = -(-rows // (SAMPLED_ROWS - 2)) * -(-columns // (SAMPLED_COLUMNS - 2))
    if is_tuned(grid.spec):
        down, across = (8 // stride for stride in grid.spec.block_stride)
        block_tiles = (
            -(-pieces.rows // (down * TILE_ROWS))
            * down
            * -(-pieces.columns // (across * TILE_COLUMNS))
            * across
        )
    else:
        block_tiles = -(-pieces.rows * pieces.columns // GENERAL_THREADS)
    sizes = np.array([gradient_tiles, block_tiles, rows + columns + 4, rows * columns])
    ends = sizes.cumsum(axis=1)
    regions = np.vstack([ends - sizes, rows, columns]).T
    table = np.concatenate([grid.pieces.ravel(), regions.ravel()])
    gradient_total, block_total, taps, pixels = ends[:, -1].tolist()
    return Layout(table, len(regions), gradient_total, block_total, taps, pixels, int(sizes[2].max()))
