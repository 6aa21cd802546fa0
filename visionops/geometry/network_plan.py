"""The geometry of a network's scan: levels, cut into tiles with halos, and tiles gathered into chunks.

A tile starts at a multiple of the network's coarsest stride, and its halo covers all that its own positions depend on.
So they get the same bits as on the whole level.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.geometry import planning, scan_plan
from visionops.geometry.network_boxes import OUTPUT_GRID_FIELDS
from visionops.geometry.network_program import Extent, Program, items_a_block, lay_out
from visionops.geometry.pyramid import coarse_levels
from visionops.geometry.scan_plan import AREA_SAMPLING, Budget, Grid, Table, Tile
from visionops.structures.network import CELL, COLOUR_CELL, SPEC, Network
from visionops.structures.network_model import strides_and_halo
from visionops.support.arguments import Pair

RIM = (SPEC.block_shape[0] - CELL) // 2  # by which a block overhangs the cell at its centre
_MOST_TILES = 1024  # in one chunk

LevelSteps = tuple[float, float, float]  # the last arguments of `coarse_levels`


def colour_tile(tile: Tile) -> Tile:
    """Return the mean colours that go with a tile of blocks, as a tile of pixels on a smaller level.

    Both devices compile this.
    """
    rows = max((tile.level_rows + COLOUR_CELL // 2) // COLOUR_CELL, 1)
    columns = max((tile.level_columns + COLOUR_CELL // 2) // COLOUR_CELL, 1)
    top, left = (tile.top + RIM) // COLOUR_CELL, (tile.left + RIM) // COLOUR_CELL
    return Tile(rows, columns, top, left, 2 * tile.rows, 2 * tile.columns, 0, 4 * tile.offset, 2 * tile.columns)


@dataclass(frozen=True, eq=False)
class NetworkChunk:
    """The work on one image between two reuses of the workspace."""

    grid: Grid
    program: Program
    outputs: Table  # rows of `OutputGrid`
    count: int  # output positions


@dataclass(frozen=True, eq=False)
class NetworkPlan:
    """A whole scan of images of one size, or of one image that is really several of different sizes, end to end."""

    chunks: tuple[NetworkChunk, ...]
    batch: int  # the images that share a chunk
    levels: NDArray[np.float64]  # rows of `Level`


class _Cut(NamedTuple):
    """A tile, in blocks. With arrays as its fields, it is all those of a chunk."""

    depth: Any  # its level's number within the image
    level: Any  # and within the plan
    picture: Any
    level_rows: Any  # in pixels
    level_columns: Any
    top: Any
    left: Any
    rows: Any
    columns: Any
    own_top: Any
    own_left: Any
    own_bottom: Any
    own_right: Any


@functools.lru_cache(maxsize=64)
def plan_network(shapes: tuple[Pair, ...], steps: LevelSteps, network: Network, budget: Budget) -> NetworkPlan:
    """Lay out a scan of the levels of an image of each of `shapes`."""
    block_bytes = 4 * items_a_block(network) + budget.pixel_bytes * CELL**2
    most, used = int(budget.network_bytes / block_bytes), 0
    levels: list[tuple[float, ...]] = []
    groups: list[list[tuple[int, ...]]] = []
    for picture, shape in enumerate(shapes):
        sizes, rows = coarse_levels(shape, *steps)
        grids = [(-(-size[0] // CELL), -(-size[1] // CELL)) for size in sizes]
        planning.refuse_huge(shape, max(sizes[0]), sum(map(math.prod, grids)))
        for depth, (size, row, grid) in enumerate(zip(sizes, rows, grids, strict=True)):
            for cut in _cuts(grid, network, most):
                used += cut[2] * cut[3]
                if not groups or used > most or len(groups[-1]) == _MOST_TILES:
                    groups.append([])
                    used = cut[2] * cut[3]
                groups[-1].append((depth, len(levels), picture, *size, *cut))
            levels.append((*row, *shape))
    # Levels that are shrunk alike are sampled alike, so they follow each other.
    chunks = tuple(_chunk(_Cut(*np.array(sorted(cuts)).T), scan_plan.sources(shapes), network) for cuts in groups)
    batch = 1 if len(chunks) > 1 else planning.images_at_once(int(used * block_bytes), shapes[0], budget)
    return NetworkPlan(chunks, batch, np.array(levels))


@functools.lru_cache(maxsize=16)
def whole_grid(image_shape: Pair) -> Grid:
    """Return the blocks that a network reads on an image at its own size."""
    grid = [-(-side // CELL) for side in image_shape]
    cuts = np.array([(0, 0, 0, *image_shape, 0, 0, *grid, 0, 0, *grid)])
    return _grid(_Cut(*cuts.T), scan_plan.sources((image_shape,)))


def _cuts(grid: Pair, network: Network, most: int) -> Iterator[tuple[int, ...]]:
    """Yield the fields of each `_Cut` from its top on."""
    unit, halo = _unit_and_halo(network)
    units = -(-grid[0] // unit), -(-grid[1] // unit)
    for row, column, rows, columns in planning.cut(units, (unit, unit), (max(2 * halo, 1),) * 2, most):
        own = row * unit, column * unit, (row + rows) * unit, (column + columns) * unit
        top, left = max(own[0] - halo, 0), max(own[1] - halo, 0)
        yield top, left, min(own[2] + halo, grid[0]) - top, min(own[3] + halo, grid[1]) - left, *own


@functools.lru_cache(maxsize=16)
def _unit_and_halo(network: Network) -> Pair:
    """Return the coarsest stride, and the halo as a multiple of it, both in blocks."""
    strides, reach = strides_and_halo(network)
    return max(strides) // CELL, -(-reach // max(strides)) * max(strides) // CELL


def _chunk(cuts: _Cut, sources: Table, network: Network) -> NetworkChunk:
    program, strides = lay_out(network, np.column_stack([cuts.rows, cuts.columns])), strides_and_halo(network)[0]
    outputs, count = np.empty((len(network.outputs), OUTPUT_GRID_FIELDS, program.tiles), np.int64), 0
    pixels = [CELL * blocks for blocks in (cuts.top, cuts.left, *cuts[-4:])]
    for index, number in enumerate(network.outputs):
        tensor = program.tensor(number)
        extent = Extent(*program.extents[tensor.extents :][: program.tiles].T)
        place = count + extent.first, extent.columns, tensor.start, tensor.positions, extent.first
        order = cuts.depth * len(network.outputs) + index, -(-cuts.level_columns // CELL)
        for field, values in enumerate((*place, strides[number], *pixels, cuts.level, cuts.picture, *order)):
            outputs[index, field] = values
        count += tensor.positions
    rows = outputs.swapaxes(1, 2).copy().reshape(-1, OUTPUT_GRID_FIELDS)
    return NetworkChunk(_grid(cuts, sources), program, rows, count)


def _grid(cuts: _Cut, sources: Table) -> Grid:
    areas, no_tie = cuts.rows * cuts.columns, cuts.level_columns + 2 * CELL
    sizes = cuts.level_rows, cuts.level_columns, CELL * cuts.top - RIM, CELL * cuts.left - RIM, cuts.rows, cuts.columns
    tiles = np.column_stack(Tile(*sizes, no_tie, areas.cumsum() - areas, cuts.columns))
    mixed = sources[cuts.picture] if len(sources) > 1 else None
    return Grid(SPEC, AREA_SAMPLING, tuple(sources[0, 1:].tolist()), tiles, int(areas.sum()), mixed)
