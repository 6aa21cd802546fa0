"""Where each piece of a grid keeps its taps and gradients, and which thread blocks work on it."""

import functools
from typing import NamedTuple

import numpy as np

from visionops import pyramid
from visionops.cuda.runtime import Items, device_function
from visionops.pyramid import Grid, Table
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
    spec, blocks = grid.spec, grid.pieces[:, 4:6]
    extents = (blocks - 1) * np.array(spec.block_stride) + spec.block_shape
    sizes = np.empty((len(blocks), 4), np.int64)
    sizes[:, 0] = _area(-(-extents // (SAMPLED_ROWS - 2, SAMPLED_COLUMNS - 2)))
    if is_tuned(spec):
        down, across = (8 // stride for stride in spec.block_stride)
        sizes[:, 1] = _area(-(-blocks // (down * TILE_ROWS, across * TILE_COLUMNS))) * (down * across)
    else:
        sizes[:, 1] = -(-_area(blocks) // GENERAL_THREADS)
    sizes[:, 2], sizes[:, 3] = extents[:, 0] + extents[:, 1] + 4, _area(extents)
    ends = sizes.cumsum(axis=0)
    table = np.concatenate([grid.pieces, np.concatenate([ends - sizes, extents], axis=1)], axis=None)
    gradient_tiles, block_tiles, taps, pixels = ends[-1].tolist()
    return Layout(table, len(blocks), gradient_tiles, block_tiles, taps, pixels, int(sizes[:, 2].max()))


def _area(sizes: Table) -> Table:
    return sizes[:, 0] * sizes[:, 1]
