"""The second stage's network on the GPU, a launch for each layer.

The same item of all crops lies side by side, so a layer is a matrix product whose every read is coalesced.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops import planning
from visionops.cuda import access, hog, runtime
from visionops.cuda.crops import crops
from visionops.cuda.groups import WARP
from visionops.cuda.pixels import packed
from visionops.cuda.runtime import Items, Work, blocks_for, cuda, device_function, kernel
from visionops.cuda.scalars import float32, int32, uint32
from visionops.network import GROUP, OUTPUTS, SPEC, Network
from visionops.pyramid import Table
from visionops.view import DeviceView, Pointer, Stream

CHUNK_ITEMS = 64 << 20  # of all the crops in hand, which keeps an index within int32
_THREADS = 128
_SIDE = 4  # crops a thread: one sixteen-byte read
_TOTALS = GROUP * _SIDE
_WARPS = GROUP // 2
_AHEAD = 4  # terms of a sum whose reads are in flight at once
_VALUES, _FACTORS = _AHEAD * _SIDE, _AHEAD * GROUP


class _Resident(NamedTuple):
    """A network's tables on a device."""

    memory: Any
    steps: list[tuple[int, int, tuple[Any, ...]]]  # positions, groups, and the arguments from `sources` on


@kernel
def _side_by_side(
    blocks: Items, count: int32, each: int32, row: int32, start: int, row_pitch: int, pitch: int, items: Items
) -> None:
    """A thread moves four values of one crop."""
    values = cuda.local.array(_SIDE, float32)
    number = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    first = int32(uint32(number) // uint32(count)) * _SIDE
    crop = int32(uint32(number) % uint32(count))
    if first < each:
        access.read(blocks, crop * each + first, values, 0, _SIDE)
        place = start + first + int32(uint32(first) // uint32(row)) * (row_pitch - row)
        for i in range(_SIDE):
            items[(place + i) * pitch + crop] = values[i]


@device_function
def _add(totals: Any, values: Any, factors: Any, step: int) -> None:
    for channel in range(GROUP):
        for side in range(_SIDE):
            totals[channel * _SIDE + side] += factors[step * GROUP + channel] * values[step * _SIDE + side]


@kernel
def _convolve(
    items: Items,
    pitch: int32,
    sources: Items,
    targets: Items,
    offsets: Items,
    weights: Items,
    positions: int32,
    depth: int32,
    lowest: float32,
) -> None:
    """A lane makes a group of channels at one position of four crops, and the block's warps share out each sum.

    The last layers have few outputs and long sums, so one thread to a sum would leave the device waiting.
    """
    parts = cuda.shared.array((_WARPS, _WARPS, _SIDE, WARP), float32)
    totals, values = cuda.local.array(_TOTALS, float32), cuda.local.array(_VALUES, float32)
    factors, jumps = cuda.local.array(_FACTORS, float32), cuda.local.array(_AHEAD, int32)
    warp, lane, group = uint32(cuda.threadIdx.x) // WARP, uint32(cuda.threadIdx.x) % WARP, cuda.blockIdx.y
    number = int32((cuda.blockIdx.x * WARP + lane) * _SIDE)
    position = int32(uint32(number) // uint32(pitch))
    crop, first = number - position * pitch, group * (1 + depth) * GROUP
    source = sources[min(position, positions - 1)] * pitch + crop
    for i in range(_TOTALS):
        totals[i] = 0

    for k in range(int32(warp * _AHEAD), depth, _WARPS * _AHEAD):
        access.read(offsets, k, jumps, 0, _AHEAD)
        access.read(weights, first + (1 + k) * GROUP, factors, 0, _FACTORS)
        for step in range(_AHEAD):
            access.read(items, source + jumps[step] * pitch, values, step * _SIDE, _SIDE)
        # Spelt out: the compiler would not unroll a loop this long, and the arrays would leave the registers.
        _add(totals, values, factors, 0)
        _add(totals, values, factors, 1)
        _add(totals, values, factors, 2)
        _add(totals, values, factors, 3)

    for half in range(GROUP // _WARPS):  # in which each warp finishes one channel
        cuda.syncthreads()
        for i in range(_WARPS * _SIDE):
            parts[warp, i // _SIDE, i % _SIDE, lane] = totals[i] if half == 0 else totals[_WARPS * _SIDE + i]
        cuda.syncthreads()
        channel = half * _WARPS + int32(warp)
        for side in range(_SIDE):
            total = weights[first + channel]
            for other in range(_WARPS):
                total += parts[other, warp, side, lane]
            values[side] = lowest if total < lowest else total  # a NaN survives, and the caller sees it
        if position < positions:
            access.write(items, (targets[position] + group * GROUP + channel) * pitch + crop, values, 0, _SIDE)


def rescore(images: DeviceView, table: Table, network: Network) -> NDArray[np.float32]:
    """Return the network's outputs for each frame in `table`, on (N, rows, columns, channels) `images`."""
    program, resident = network.program, _resident(network, images.stream.device)
    # Beside its items, a crop has a gradient's two numbers for each pixel. A CUDA grid is at most 65,535 deep.
    chunk = min(CHUNK_ITEMS // (program.items + 3 * math.prod(network.crop_shape)), 65535) // _SIDE * _SIDE
    with Work(images.stream) as outer:
        pixels = packed(outer, images, 0, images.shape[0])
        parts = []
        for first in range(0, len(table), chunk):
            some = table[first : first + chunk]
            pitch = blocks_for(len(some), _SIDE) * _SIDE
            with Work(images.stream) as work:
                items = work.allocate(program.items * pitch, np.float32)
                work.clear(items, program.items * pitch)
                _fill_input(
                    work, crops(work, pixels, images.shape[1:], some, network.crop_shape), len(some), network, items
                )
                for positions, groups, args in resident.steps:
                    grid = (blocks_for(positions * pitch, WARP * _SIDE), groups)
                    _convolve.launch(work, grid, _WARPS * WARP, items, pitch, *args)
                outputs = work.read(items.after(program.output_start * pitch), OUTPUTS * pitch)
            parts.append(outputs.reshape(OUTPUTS, pitch).T[: len(some)])
    return np.concatenate(parts)


def _fill_input(work: Work, grey: Pointer, count: int, network: Network, items: Pointer) -> None:
    (grid,), _ = planning.image_grids(network.crop_shape, SPEC, (0, 0), hog.BUDGET)
    each, row = grid.blocks * SPEC.block_length, SPEC.block_grid(network.crop_shape)[1] * SPEC.block_length
    blocks = work.allocate(count * each, np.float32)
    hog.fill_grid(work, grey, count, 1, grid, blocks, planar=False)
    places = (network.program.input_start, network.program.input_pitch, blocks_for(count, _SIDE) * _SIDE, items)
    _side_by_side.launch(
        work, (blocks_for(count * each, _SIDE * _THREADS), 1), _THREADS, blocks, count, each, row, *places
    )


@functools.lru_cache(maxsize=16)
def _resident(network: Network, device: int) -> _Resident:
    """Uploading the weights for each call would take longer than using them."""
    arrays = []
    for step in network.program.steps:
        # Whole sixteen-byte reads. The spare terms have no weight.
        arrays += [np.pad(part, (0, -len(part) % _AHEAD), "edge").astype(np.int32) for part in step[:3]]
        arrays.append(np.pad(step.weights, ((0, 0), (0, -len(step.offsets) % _AHEAD), (0, 0))))
    words = np.concatenate([array.ravel().view(np.int32) for array in arrays])
    stream = Stream(device, 0)
    memory = runtime.new_array(words.shape, words.dtype, stream, None)
    address = memory.__cuda_array_interface__["data"][0]
    with Work(stream) as work:
        work.write(Pointer(address, words.dtype), words)
        work.wait()
    starts = itertools.accumulate((array.nbytes for array in arrays), initial=address)
    pointers = [Pointer(start, array.dtype) for start, array in zip(starts, arrays, strict=False)]
    steps = []
    for index, step in enumerate(network.program.steps):
        sizes = (len(step.sources), len(arrays[4 * index + 2]), 0 if step.rectified else -math.inf)
        steps.append((len(step.sources), len(step.weights), (*pointers[4 * index : 4 * index + 4], *sizes)))
    return _Resident(memory, steps)
