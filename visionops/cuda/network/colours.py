"""A network's mean colours on the GPU."""

from typing import NamedTuple

import numpy as np

from visionops.cuda.hog.tables import owner, tile_at
from visionops.cuda.reductions import warp_sum
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import Run, border_run, taps, weight_of
from visionops.geometry import network_plan
from visionops.geometry.scan_plan import Grid, Tile
from visionops.scalar import borders, resampling
from visionops.structures.device_memory import DeviceView, Pointer
from visionops.structures.network import COLOUR_CELL

colour_tile = device_function(network_plan.colour_tile)

_THREADS = 128
_FIELDS = 5  # for each tile: its first thread block, the logarithm of its lanes along a side, and its source
_SHARED_FROM = (7, 14)  # the sides of a footprint from which 2x2 and 4x4 lanes share it


class ColourTables(NamedTuple):
    """A grid's tables on the device."""

    tiles: Pointer
    shares: Pointer
    tile_count: int
    thread_blocks: int
    positions: int  # of one image


@device_function
def _run(index: int, source: int, level: int) -> Run:
    own = taps(border_run(index, level, borders.EDGE)[0], source, level, resampling.AREA)
    weights = float32(own.head), float32(own.middle), float32(own.tail), float32(0)
    return Run(int32(own.first), int32(own.length), int32(0), weights)


@kernel
def _colours(
    pixels: Ptr, image_pixels: int, channels: int32, tiles: Ptr, shares: Ptr, count: int32, positions: int, out: Ptr
) -> None:
    """A square of lanes makes one position. The smallest levels have the most taps, so they start first."""
    sums, block = cuda.local.array(4, float32), cuda.gridDim.x - 1 - cuda.blockIdx.x
    index = owner(shares, _FIELDS, count, block, 0)
    tile, at = colour_tile(tile_at(tiles, index)), index * _FIELDS
    bits, first, rows, columns = int32(shares[at + 1]), shares[at + 2], shares[at + 3], shares[at + 4]
    thread, side = uint32((block - shares[at]) * _THREADS + cuda.threadIdx.x), int32(1 << bits)
    position = uint32(min(thread >> 2 * bits, tile.rows * tile.columns - 1))
    down = _run(tile.top + int32(position // uint32(tile.columns)), rows, tile.level_rows)
    across = _run(tile.left + int32(position % uint32(tile.columns)), columns, tile.level_columns)
    corner, skip = cuda.blockIdx.y * image_pixels + first + down.first * columns + across.first, channels >> 1
    for channel in range(4):
        sums[channel] = 0
    y = int32(thread >> bits & side - 1)
    while y < down.length:
        x = int32(thread & side - 1)
        item, share = (corner + y * columns + x) * channels, weight_of(down, y)
        while x < across.length:
            weight = share * weight_of(across, x)
            for channel in range(3):
                sums[channel] += weight * float32(pixels[item + channel * skip])
            x, item = int32(x + side), item + side * channels
        y = int32(y + side)
    for channel in range(3):
        sums[channel] = warp_sum(sums[channel], side * side)
    if thread == position << 2 * bits:
        access.write(out, 4 * (cuda.blockIdx.y * positions + tile.offset + position), sums, 0, 4)


def colour_tables(scope: StreamScope, grid: Grid) -> ColourTables:
    """Queue the upload of what `fill_colours` reads."""
    tiles = Tile(*grid.tiles.T)
    bits = np.searchsorted(_SHARED_FROM, COLOUR_CELL * grid.sources[:, 2] // tiles.level_columns, "right")
    blocks = -(-(4 * tiles.rows * tiles.columns << 2 * bits) // _THREADS)
    shares = scope.upload(np.column_stack([blocks.cumsum() - blocks, bits, grid.sources]))
    return ColourTables(scope.upload(grid.tiles), shares, len(blocks), int(blocks.sum()), 4 * grid.blocks)


def fill_colours(scope: StreamScope, pixels: DeviceView, images: int, tables: ColourTables, out: Pointer) -> None:
    """Write the mean colours that go with a grid's blocks, for the first `images` of the converted images."""
    _, rows, columns, channels = pixels.shape
    args = (
        pixels.pointer,
        rows * columns,
        channels,
        tables.tiles,
        tables.shares,
        tables.tile_count,
        tables.positions,
        out,
    )
    _colours.launch(scope, (tables.thread_blocks, images), _THREADS, *args)
