"""A network's layers on the GPU, a launch each, with the channels of a position side by side.

A layer is a matrix product whose terms are quads: four channels of one tap. A warp makes 16 channels of 32 positions.
Coarse layers have few positions, so each sum is shared out, among four lanes and then among the warps of a thread
block. That depends on the layer alone, which keeps a position's bits the same in any tile or batch.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.hog.tables import Target, owner
from visionops.cuda.reductions import EVERY_LANE, WARP, fitting_group
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.persistent import PersistentBuffers
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry import network_program
from visionops.geometry.network_program import EXTENT_FIELDS, FIRST, GROUP, Program, Tensor
from visionops.structures.device_memory import Pointer
from visionops.structures.network import BLOCKS, FIRST_LAYER, Layer, Network

extent_at = device_function(network_program.extent_at)

_WARPS = 4
_STEPS = 3  # that a warp should take at most. In a step, each of its slices adds one term
_SIDE, _SLICES = 4, 4  # a lane's positions, and the lanes that share their sums
_COLUMNS = WARP // _SLICES
_TOTALS, _VALUES, _THREADS = _SIDE * GROUP, 4 * _SIDE, _WARPS * WARP
_QUADS, _STEP_QUADS = WARP * GROUP // 4, _SLICES * GROUP  # of a warp's results, and of a step's weights
_ALL_QUADS, _STEP_VALUES = _WARPS * _QUADS, 4 * _STEP_QUADS // WARP
# A position's overhang has a byte for the rows or columns of its kernel that lie beyond each edge. A term has its tap's
# distances from those sides of the kernel under a guard bit each, so one subtraction tells whether the tap is inside.
_MOST_PADDING, _GUARDS = 0x7F, 0x80808080
_CORNER, _PITCH, _OVERHANG, _SKIP = range(4)


class _Tensor(NamedTuple):
    """A tensor of all images."""

    values: Ptr
    extents: Ptr
    positions: int32  # of one image
    width: int32


class _Layer(NamedTuple):
    terms: Ptr  # for each: its tap's row, its offset within that row, its distances, and a spare
    weights: Ptr  # by group of channels and step, in the order in which the lanes read them
    biases: Ptr
    steps: int32  # of one warp
    sharing: int32  # the logarithm of the warps that share a sum
    rows: int32  # of the kernel
    columns: int32
    stride: int32
    padding: int32
    has_skip: bool
    enlarge: int32
    lowest: float32


@device_function
def _place(
    number: uint32, source: _Tensor, target: _Tensor, skip: _Tensor, tiles: int32, layer: _Layer, places: Any, row: int
) -> None:
    """Write where a position reads."""
    image = int32(number // uint32(target.positions))
    within = int32(number - image * target.positions)
    tile = owner(target.extents, EXTENT_FIELDS, tiles, within, FIRST)
    made, read, added = extent_at(target.extents, tile), extent_at(source.extents, tile), extent_at(skip.extents, tile)
    y = int32(uint32(within - made.first) // uint32(made.columns))
    x, zero = int32(within - made.first - y * made.columns), int32(0)
    top, left = int32(y * layer.stride - layer.padding), int32(x * layer.stride - layer.padding)
    below, beyond = int32(top + layer.rows - read.rows), int32(left + layer.columns - read.columns)
    places[row, _CORNER] = (image * source.positions + read.first + top * read.columns + left) * source.width
    places[row, _PITCH] = read.columns * source.width
    places[row, _OVERHANG] = (
        max(int32(-top), zero) | max(below, zero) << 8 | max(int32(-left), zero) << 16 | max(beyond, zero) << 24
    )
    within_skip = (y >> layer.enlarge) * added.columns + (x >> layer.enlarge)
    places[row, _SKIP] = (image * skip.positions + added.first + within_skip) * skip.width


@device_function
def _fetch(source: Ptr, term: Any, own: Any, values: Any) -> None:
    """Read a term's quad for each of a lane's positions. Indices have 32 bits, which takes half the instructions."""
    for i in range(_SIDE):
        for channel in range(4):
            values[4 * i + channel] = 0
        if uint32(uint32(term[2] - own[4 * i + _OVERHANG]) & _GUARDS) == uint32(_GUARDS):
            at = int32(own[4 * i + _CORNER] + term[0] * own[4 * i + _PITCH] + term[1])
            access.read(source, at, values, 4 * i, 4)


@device_function
def _fetch_weights(weights: Ptr, at: int32, coming: Any) -> None:
    for i in range(_STEP_QUADS // WARP):
        access.read(weights, 4 * (at + i * WARP), coming, 4 * i, 4)


@device_function
def _add(quads: Any, at: uint32, values: Any, channel: int, totals: Any) -> None:
    for quad in range(GROUP // 4):
        for i in range(4 * _SIDE):
            weight = quads[at + (channel * (GROUP // 4) + quad) * _SLICES, i % 4]
            totals[i // 4 * GROUP + 4 * quad + i % 4] += weight * values[i // 4 * 4 + channel]


@device_function
def _add_slices(totals: Any, some: int, distance: int) -> None:
    """Each slice has its channels in an order of its own, in which all keep the first half and pass on the second."""
    for i in range(_SIDE * some):
        at = i // some * GROUP + i % some
        totals[at] += cuda.shfl_xor_sync(EVERY_LANE, totals[at + some], distance)


@device_function
def _sum_share(source: Ptr, layer: _Layer, step: int32, at: int32, own: Any, quads: Any, totals: Any) -> None:
    """Add a warp's steps to each lane's totals. Its `quads` hold the weights of two steps in turn."""
    values, term = cuda.local.array(_VALUES, float32), cuda.local.array(4, int32)
    weights, thread = cuda.local.array(_STEP_VALUES, float32), uint32(cuda.threadIdx.x)
    lane, part, stop = uint32(thread & WARP - 1), int32(thread >> 1 & _SLICES - 1), int32(step + layer.steps)
    _fetch_weights(layer.weights, at, weights)
    access.read(layer.terms, int32(4 * (_SLICES * step + part)), term, 0, 4)
    for i in range(_TOTALS):
        totals[i] = 0
    while step < stop:
        _fetch(source, term, own, values)
        turn = uint32((thread >> 5) * _QUADS + (step & 1) * _STEP_QUADS)
        for i in range(_STEP_VALUES):
            quads[uint32(turn + lane) + i // 4 * WARP, i % 4] = weights[i]
        step, at = int32(step + 1), int32(at + _STEP_QUADS)
        if step < stop:
            _fetch_weights(layer.weights, at, weights)
            access.read(layer.terms, int32(4 * (_SLICES * step + part)), term, 0, 4)
        cuda.syncwarp()
        # Spelt out: the compiler would not unroll a loop this long, and the arrays would leave the registers.
        _add(quads, uint32(turn + part), values, 0, totals)
        _add(quads, uint32(turn + part), values, 1, totals)
        _add(quads, uint32(turn + part), values, 2, totals)
        _add(quads, uint32(turn + part), values, 3, totals)
    cuda.syncwarp()


@kernel
def _convolve(source: _Tensor, target: _Tensor, skip: _Tensor, tiles: int32, count: int32, layer: _Layer) -> None:
    """Warps that share no sum take neighbouring groups of channels, so that they read the same positions.

    Neighbouring lanes are of one slice, since shared memory serves two that read the same weights at once.
    """
    places = cuda.shared.array((_THREADS, 4), int32, alignment=16)
    quads = cuda.shared.array((_ALL_QUADS, 4), float32, alignment=16)
    totals, own = cuda.local.array(_TOTALS, float32), cuda.local.array(_VALUES, int32)
    thread = uint32(cuda.threadIdx.x)
    warp, lane = uint32(thread >> 5), uint32(thread & WARP - 1)
    job, groups = uint32(uint32(cuda.blockIdx.x * _WARPS + warp) >> layer.sharing), uint32(target.width // GROUP)
    first, share = int32(job // groups * WARP), int32(warp & (1 << layer.sharing) - 1)
    group, column = int32(job - uint32(first) // WARP * groups), uint32(lane & 1 | lane >> 3 << 1)

    _place(uint32(min(int32(first + lane), int32(count - 1))), source, target, skip, tiles, layer, places, thread)
    cuda.syncwarp()
    for i in range(_VALUES):
        own[i] = places[uint32(warp * WARP + column) + i // 4 * _COLUMNS, i % 4]
    step = int32(share * layer.steps)
    at = int32((group * (layer.steps << layer.sharing) + step) * _STEP_QUADS + lane)
    _sum_share(source.values, layer, step, at, own, quads, totals)
    _add_slices(totals, 8, 4)
    _add_slices(totals, 4, 2)
    for i in range(4 * _SIDE):
        quad = uint32(warp * _QUADS + 4 * column + (lane >> 1 & _SLICES - 1))
        quads[quad + i // 4 * 4 * _COLUMNS, i % 4] = totals[i // 4 * GROUP + i % 4]
    cuda.syncthreads()

    quad, channel = uint32(share * WARP + lane), uint32(group * GROUP + 4 * (lane & 3))
    access.read(layer.biases, channel, totals, 8, 4)
    while quad < _QUADS and int32(first + (quad >> 2)) < count:
        for i in range(4):
            totals[i], totals[4 + i] = totals[8 + i], 0
        if layer.has_skip:
            access.read(skip.values, int32(places[uint32(warp * WARP + (quad >> 2)), _SKIP] + channel), totals, 4, 4)
        for other in range(_WARPS):
            if other < 1 << layer.sharing:
                for i in range(4):
                    totals[i] += quads[uint32((warp - share) * _QUADS + quad) + other * _QUADS, i]
        for i in range(4):
            total = totals[i] + totals[4 + i]
            totals[i] = layer.lowest if total < layer.lowest else total  # a NaN survives, and the caller sees it
        access.write(target.values, int32((first + (quad >> 2)) * target.width + channel), totals, 0, 4)
        quad = uint32(quad + (WARP << layer.sharing))


_convolve.most_registers = 128


@dataclass(frozen=True, eq=False)
class Weights:
    """A network's weights on a device. Whoever uses them must hold this object until that work has finished."""

    layers: list[_Layer]
    owner: StreamScope


@functools.lru_cache(maxsize=16)
def resident(network: Network, device: int) -> Weights:
    """Uploading the weights for each call would take longer than using them."""
    widths = network_program.widths(network)
    with PersistentBuffers(device) as scope:
        return Weights([_uploaded(scope, layer, widths[layer.source]) for layer in network.layers], scope)


def _uploaded(scope: StreamScope, layer: Layer, source_width: int) -> _Layer:
    if layer.padding > _MOST_PADDING:
        raise ValueError(f"on a GPU a layer's padding may be at most {_MOST_PADDING}, got {layer.padding}")
    rows, columns, channels, outputs = layer.weights.shape
    row, column, quad = np.indices((rows, columns, blocks_for(channels, 4))).reshape(3, -1)
    warps = fitting_group(blocks_for(len(row), _SLICES * _STEPS), 1, _WARPS)
    steps = blocks_for(len(row), _SLICES * warps)
    # Spare terms lack the guard bits, so they read nothing.
    terms = np.full((steps * warps * _SLICES, 4), _MOST_PADDING * 0x01010101, np.uint32)
    distances = np.minimum([row, rows - 1 - row, column, columns - 1 - column], _MOST_PADDING)
    inside = (distances << 8 * np.arange(4)[:, None]).sum(axis=0) | _GUARDS
    terms[: len(row), :3] = np.column_stack([row, column * source_width + 4 * quad, inside])

    weights = np.pad(layer.weights, ((0, 0), (0, 0), (0, -channels % 4), (0, -outputs % GROUP)))
    weights = np.pad(weights.reshape(len(row), -1), ((0, steps * warps * _SLICES - len(row)), (0, 0)))
    # By slice, step, channel in, group and channel out.
    by_slice = weights.reshape(steps * warps, _SLICES, 4, -1, GROUP).swapaxes(0, 1)
    swapped = np.stack([own[..., np.arange(GROUP) ^ 4 * index] for index, own in enumerate(by_slice)])
    ordered = swapped.reshape(*swapped.shape[:-1], -1, 4).transpose(3, 1, 2, 4, 0, 5)
    biases = np.pad(layer.bias, (0, -outputs % GROUP))
    tables = scope.upload(terms.view(np.int32)), scope.upload(ordered.copy()), scope.upload(biases)
    ending = layer.skip is not None, layer.enlarge, 0 if layer.relu else -math.inf
    geometry = steps, warps.bit_length() - 1, rows, columns, layer.stride, layer.padding
    return _Layer(*tables, *geometry, *ending)


def new_memory(scope: StreamScope, program: Program, images: int) -> Target:
    """Return room for a program's tensors on `images` images, as the place of the blocks, which come first."""
    blocks = program.tensor(BLOCKS)
    return Target(scope.allocate(images * program.items, np.float32), blocks.positions * blocks.width, blocks.width, 1)


def run(scope: StreamScope, program: Program, weights: Weights, images: int, memory: Pointer, extents: Pointer) -> None:
    """Queue all layers on `images` images, whose inputs are in `memory`. `extents` is the program's table."""
    if images * program.items >= 2**31:
        raise ValueError(f"on a GPU a network's tensors may hold {2**31:,} values, got {images * program.items:,}")
    tensors = [
        _Tensor(memory.after(images * own.start), extents.after(own.extents * EXTENT_FIELDS), own.positions, own.width)
        for own in map(Tensor._make, program.tensors.tolist())
    ]
    for number, (layer, own) in enumerate(zip(program.network.layers, weights.layers, strict=True), FIRST_LAYER):
        target = tensors[number]
        count = images * target.positions
        warps = blocks_for(count, WARP) * (target.width // GROUP) << own.sharing
        ends = tensors[layer.source], target, tensors[layer.skip or number]
        _convolve.launch(scope, (blocks_for(warps, _WARPS), 1), _THREADS, *ends, program.tiles, count, own)
