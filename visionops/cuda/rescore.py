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
from visionops.cuda.pixels import packed
from visionops.cuda.runtime import Items, Work, blocks_for, cuda, kernel
from visionops.cuda.scalars import float32, int32, uint32
from visionops.network import GROUP, OUTPUTS, SPEC, Network
from visionops.pyramid import Table
from visionops.view import DeviceView, Pointer, Stream

CHUNK_ITEMS = 64 << 20  # of all the crops in hand, which keeps an index within int32
_THREADS = 128
_SIDE = 4  # crops a thread: one sixteen-byte read
_TOTALS = GROUP * _SIDE
_AHEAD = 8  # reads in flight, since the last layers have too few threads to hide the wait for each
_VALUES = _AHEAD * _SIDE
_STAGE = _THREADS  # rows of weights held in shared memory at a time


class _Resident(NamedTuple):
    """A network's tables on a device."""

    memory: Any
    steps: list[tuple[Pointer, ...]]  # sources, targets, offsets and weights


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
    """A thread makes a group of channels at one position of four crops."""
    staged = cuda.shared.array((_STAGE, GROUP), float32, alignment=16)
    jumps = cuda.shared.array(_STAGE, int32, alignment=16)
    totals, values = cuda.local.array(_TOTALS, float32), cuda.local.array(_VALUES, float32)
    thread, group = cuda.threadIdx.x, cuda.blockIdx.y
    number = (cuda.blockIdx.x * _THREADS + thread) * _SIDE
    position = int32(uint32(number) // uint32(pitch))
    crop, active = number - position * pitch, position < positions
    source = sources[min(position, positions - 1)] * pitch + crop
    first = group * (1 + depth) * GROUP
    for channel in range(GROUP):
        for side in range(_SIDE):
            totals[channel * _SIDE + side] = weights[first + channel]

    for done in range(0, depth, _STAGE):
        some = int32(min(_STAGE, depth - done))
        cuda.syncthreads()
        # Past the end, zero weights on the last item fill the reads in flight.
        jumps[thread] = offsets[min(done + thread, depth - 1)] * pitch
        for i in range(thread, _STAGE * GROUP, _THREADS):
            weight = weights[first + (1 + done) * GROUP + i] if i < some * GROUP else float32(0)
            staged[uint32(i) // GROUP, i & (GROUP - 1)] = weight
        cuda.syncthreads()
        for k in range(0, some if active else 0, _AHEAD):
            for step in range(_AHEAD):
                access.read(items, source + jumps[uint32(k + step)], values, step * _SIDE, _SIDE)
            for step in range(_AHEAD):
                for channel in range(GROUP):
                    weight = staged[uint32(k + step), channel]
                    for side in range(_SIDE):
                        totals[channel * _SIDE + side] += weight * values[step * _SIDE + side]

    if active:
        for i in range(_TOTALS):
            totals[i] = lowest if totals[i] < lowest else totals[i]  # a NaN survives, and the caller sees it
        for channel in range(GROUP):
            target = (targets[position] + group * GROUP + channel) * pitch + crop
            access.write(items, target, totals, channel * _SIDE, _SIDE)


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
                for step, tables in zip(program.steps, resident.steps, strict=True):
                    grid = (blocks_for(len(step.sources) * pitch, _THREADS * _SIDE), len(step.weights))
                    sizes = (len(step.sources), len(step.offsets), 0 if step.rectified else -math.inf)
                    _convolve.launch(work, grid, _THREADS, items, pitch, *tables, *sizes)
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
    arrays = [
        array
        for step in network.program.steps
        for array in (*(part.astype(np.int32) for part in step[:3]), step.weights)
    ]
    words = np.concatenate([array.ravel().view(np.int32) for array in arrays])
    stream = Stream(device, 0)
    memory = runtime.new_array(words.shape, words.dtype, stream, None)
    address = memory.__cuda_array_interface__["data"][0]
    with Work(stream) as work:
        work.write(Pointer(address, words.dtype), words)
        work.wait()
    starts = itertools.accumulate((array.nbytes for array in arrays), initial=address)
    pointers = [Pointer(start, array.dtype) for start, array in zip(starts, arrays, strict=False)]
    return _Resident(memory, [tuple(pointers[i : i + 4]) for i in range(0, len(pointers), 4)])
