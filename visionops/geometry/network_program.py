"""Where a network's tensors lie in memory, for some tiles of blocks. Both devices run the network from these tables.

A tensor holds the positions of all tiles end to end, for one image after another. Its memory is used again once the
last layer that reads it has run.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from visionops.geometry.scan_plan import Table
from visionops.structures.network import BLOCKS, COLOURS, FIRST_LAYER, SPEC, Layer, Network, result_length

GROUP = 16  # a layer's channels are stored in whole groups, which are a CPU's narrowest register tile
_USUAL_GRID = (64, 64)


class Tensor(NamedTuple):
    """One image's share of a tensor. With N images, the tensor starts at item ``N * start``."""

    start: int
    positions: int
    width: int  # the items that a position takes
    extents: int  # the row, in the table of extents, of its first tile


class Extent(NamedTuple):
    """One tile of one tensor."""

    first: int  # among the tensor's positions
    rows: int
    columns: int


TENSOR_FIELDS, EXTENT_FIELDS = len(Tensor._fields), len(Extent._fields)
FIRST = Extent._fields.index("first")


def tensor_at(table: Any, index: int) -> Tensor:
    """Read a row of a flattened table."""
    i = index * TENSOR_FIELDS
    return Tensor(table[i], table[i + 1], table[i + 2], table[i + 3])


def extent_at(table: Any, index: int) -> Extent:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * EXTENT_FIELDS
    return Extent(table[i], table[i + 1], table[i + 2])


@dataclass(frozen=True, eq=False)
class Program:
    """A network on tiles of given sizes. The blocks come first in its memory."""

    network: Network
    tiles: int
    tensors: Table
    extents: Table
    items: int  # for each image

    def tensor(self, number: int) -> Tensor:
        return Tensor._make(self.tensors[number].tolist())


class _Storage(NamedTuple):
    """What does not depend on the tiles. Tensors of one resolution share their extents."""

    resizings: list[tuple[int, Layer]]  # for each resolution after the inputs': the one before, and a layer between
    resolutions: Table  # this and the rest are by tensor
    widths: Table
    buffers: Table


def widths(network: Network) -> list[int]:
    """Return the items that a position of each tensor takes."""
    return [SPEC.block_length, 4, *(-(-count // GROUP) * GROUP for count in network.channels[FIRST_LAYER:])]


@functools.lru_cache(maxsize=16)
def _storage(network: Network) -> _Storage:
    resizings: list[tuple[int, Layer]] = []
    resolutions, known = [BLOCKS, COLOURS], dict[tuple[int, ...], int]()
    for layer in network.layers:
        before = resolutions[layer.source]
        change = (*(2 * layer.padding + 1 - side for side in layer.weights.shape[:2]), layer.stride)
        if change != (0, 0, 1) and (before, *change) not in known:
            known[before, *change] = FIRST_LAYER + len(resizings)
            resizings.append((before, layer))
        resolutions.append(known.get((before, *change), before))
    areas = _areas(_shapes(resizings, np.array([_USUAL_GRID])).clip(min=1))[resolutions, 0]
    return _Storage(
        resizings,
        np.array(resolutions),
        np.array(widths(network)),
        _buffers(network, (areas * widths(network)).tolist()),
    )


def _buffers(network: Network, sizes: list[int]) -> Table:
    """Give each tensor the free buffer that is nearest to its size, or else a new one."""
    last_read = {tensor: index for index, layer in enumerate(network.layers) for tensor in (layer.source, layer.skip)}
    buffers, capacities, free = [BLOCKS, COLOURS], sizes[:FIRST_LAYER], set[int]()
    for index, size in enumerate(sizes[FIRST_LAYER:]):
        buffer = min(sorted(free), key=lambda other: abs(capacities[other] - size), default=len(capacities))
        capacities[buffer : buffer + 1] = [max([size, *capacities[buffer : buffer + 1]])]
        buffers.append(buffer)
        free = free - {buffer} | {buffers[tensor] for tensor in range(len(buffers)) if last_read.get(tensor) == index}
    return np.array(buffers)


def _shapes(resizings: list[tuple[int, Layer]], grids: Table) -> Table:
    """Return (resolutions, tiles, 2) rows and columns."""
    shapes = [grids, 2 * grids]
    for before, layer in resizings:
        shapes.append(np.stack([result_length(layer, shapes[before][:, axis], axis) for axis in (0, 1)], axis=1))
    return np.stack(shapes)


def _areas(shapes: Table) -> Table:
    return shapes[..., 0] * shapes[..., 1]


def lay_out(network: Network, grids: Table) -> Program:
    """Return the program for tiles whose rows and columns of blocks are `grids`."""
    storage = _storage(network)
    shapes = _shapes(storage.resizings, grids)
    counts = _areas(shapes)
    ends = counts.cumsum(axis=1)
    totals = ends[storage.resolutions, -1]
    sizes = np.zeros(storage.buffers.max() + 1, np.int64)
    np.maximum.at(sizes, storage.buffers, -(-totals * storage.widths // GROUP) * GROUP)
    starts = (sizes.cumsum() - sizes)[storage.buffers]
    tensors = np.column_stack([starts, totals, storage.widths, storage.resolutions * len(grids)])
    extents = np.dstack([ends - counts, shapes]).reshape(-1, EXTENT_FIELDS)
    return Program(network, len(grids), tensors, extents, int(sizes.sum()))


@functools.lru_cache(maxsize=16)
def crop_program(network: Network, crop_shape: tuple[int, int]) -> Program:
    """Return the program in which each image is a crop of (rows, columns) pixels."""
    return lay_out(network, np.array([SPEC.block_grid(crop_shape)]))


@functools.lru_cache(maxsize=16)
def items_a_block(network: Network) -> float:
    """Return about how much memory a large tile takes."""
    return lay_out(network, np.array([_USUAL_GRID])).items / (_USUAL_GRID[0] * _USUAL_GRID[1])
