"""The second stage's network on the GPU, a launch for each layer.

The same item of all crops lies side by side, so a layer is a matrix product whose every read is coalesced.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops import planning
from visionops.cuda import access, hog, products
from visionops.cuda.crops import crops
from visionops.cuda.groups import WARP
from visionops.cuda.layout import Layout, lay_out
from visionops.cuda.pixels import packed
from visionops.cuda.products import ITEMS, RESULTS, SIDE
from visionops.cuda.runtime import Items, Kept, Work, blocks_for, cuda, kernel
from visionops.cuda.scalars import float32, int32, uint32
from visionops.network import OUTPUTS, SPEC, Network, Program
from visionops.pyramid import Table
from visionops.view import DeviceView, Pointer

CHUNK_ITEMS = 64 << 20  # of all the crops in hand
_THREADS = 128


class _Resident(NamedTuple):
    """A network's tables on a device."""

    layout: Layout  # of a crop
    steps: list[tuple[int, int, tuple[Any, ...]]]  # positions, groups, and the arguments from `sources` on
    owner: Work


@kernel
def _side_by_side(
    blocks: Items, count: int32, each: int32, row: int32, start: int, row_pitch: int, pitch: int, items: Items
) -> None:
    """A thread moves four values of one crop."""
    values = cuda.local.array(SIDE, float32)
    number = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    first = int32(uint32(number) // uint32(count)) * SIDE
    crop = int32(uint32(number) % uint32(count))
    if first < each:
        access.read(blocks, crop * each + first, values, 0, SIDE)
        place = start + first + int32(uint32(first) // uint32(row)) * (row_pitch - row)
        for i in range(SIDE):
            items[(place + i) * pitch + crop] = values[i]


@kernel
def _convolve(
    items: Items,
    pitch: int32,
    sources: Items,
    targets: Items,
    positions: int32,
    terms: Items,
    weights: Items,
    depth: int32,
    biases: Items,
    lowest: float32,
) -> None:
    """The outputs are a group of channels, and a lane's items are one position of four crops."""
    results = cuda.local.array(RESULTS, float32)
    number = uint32(cuda.blockIdx.x * ITEMS + (cuda.threadIdx.x & (WARP - 1)) * SIDE)
    position, crop = int32(number // uint32(pitch)), int32(number % uint32(pitch))
    first = sources[min(position, positions - 1)] * pitch + crop
    products.multiply((items, first, SIDE, True), pitch, terms, weights, depth, results)
    if position < positions:
        for result in range(RESULTS // SIDE):
            channel = products.output_of(result)
            for i in range(result * SIDE, (result + 1) * SIDE):
                total = results[i] + biases[channel]
                results[i] = lowest if total < lowest else total  # a NaN survives, and the caller sees it
            access.write(items, (targets[position] + channel) * pitch + crop, results, result * SIDE, SIDE)


_convolve.most_registers = products.MOST_REGISTERS


def rescore(images: DeviceView, table: Table, network: Network) -> NDArray[np.float32]:
    """Return the network's outputs for each frame in `table`, on (N, rows, columns, channels) `images`."""
    program, resident = network.program, _resident(network, images.stream.device)
    # Beside its items, a crop has a gradient's two numbers for each pixel. A CUDA grid is at most 65,535 deep.
    chunk = min(CHUNK_ITEMS // (program.items + 3 * math.prod(network.crop_shape)), 65535) // SIDE * SIDE
    out = np.empty((len(table), OUTPUTS), np.float32)
    with Work(images.stream) as outer:
        pixels = packed(outer, images, 0, images.shape[0])
        for first in range(0, len(table), chunk):
            some = table[first : first + chunk]
            pitch = blocks_for(len(some), SIDE) * SIDE
            with Work(images.stream) as work:
                grey = crops(work, pixels, images.shape[1:], some, network.crop_shape)
                items = _inputs(work, grey, len(some), pitch, program, resident.layout)
                for positions, groups, args in resident.steps:
                    grid = (blocks_for(positions * pitch, ITEMS), groups)
                    _convolve.launch(work, grid, products.THREADS, items, pitch, *args)
                outputs = work.read(items.after(program.output_start * pitch), OUTPUTS * pitch)
            out[first : first + chunk] = outputs.reshape(OUTPUTS, pitch).T[: len(some)]
    return out


def _inputs(work: Work, grey: Pointer, count: int, pitch: int, program: Program, layout: Layout) -> Pointer:
    """Return the items of all layers, with the blocks of the crops in those of the first."""
    each, row = layout.grid.blocks * SPEC.block_length, SPEC.block_grid(layout.grid.image_shape)[1] * SPEC.block_length
    blocks = work.allocate(count * each, np.float32)
    hog.fill_grid(work, grey, count, 1, layout, blocks)
    items = work.allocate(program.items * pitch, np.float32)
    work.clear(items, program.items * pitch)
    args = (blocks, count, each, row, program.input_start, program.input_pitch, pitch, items)
    _side_by_side.launch(work, (blocks_for(count * each, SIDE * _THREADS), 1), _THREADS, *args)
    return items


@functools.lru_cache(maxsize=16)
def _resident(network: Network, device: int) -> _Resident:
    """Uploading the weights for each call would take longer than using them."""
    (grid,), _ = planning.image_grids(network.crop_shape, SPEC, (0, 0), hog.BUDGET)
    with Kept(device) as work:
        steps = []
        for sources, targets, offsets, weights, rectified in network.program.steps:
            places = work.upload(np.ascontiguousarray(sources)), work.upload(np.ascontiguousarray(targets))
            matrix = products.matrix(work, offsets, np.zeros_like(offsets), weights[:, 1:])
            ending = work.upload(weights[:, 0].copy()), 0 if rectified else -math.inf
            steps.append((len(sources), len(weights), (*places, len(sources), *matrix, *ending)))
        return _Resident(lay_out(work, grid), steps, work)
