"""A network's layers on the CPU, with the channels of a position side by side.

A register tile is six positions by a run of channels. Each tap of each position is read through a table of offsets, in
which padding points at zeros, so one loop serves every kernel size, stride and edge.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from visionops.cpu.runtime.access import after, aligned, item, loader, store
from visionops.cpu.runtime.kernels import (
    Array,
    In,
    Out,
    helper,
    keep_apart,
    kernel,
    next_near,
    restart,
    scratch,
    steady_worker,
    workers_for,
)
from visionops.cpu.runtime.simd import Vec, fma, has_avx512, maximum
from visionops.geometry import network_program, scan_plan
from visionops.geometry.network_program import EXTENT_FIELDS, FIRST, GROUP, Program, Tensor
from visionops.structures.network import FIRST_LAYER, Network

tensor_at = helper(network_program.tensor_at)
extent_at = helper(network_program.extent_at)
owner = helper(scan_plan.owner)

_SIDE = 6
# Six sums of the widest run, its weights and a value fill the registers: 29 of AVX-512's, or 15 of AVX2's.
_RUNS = (4 * GROUP, 2 * GROUP, GROUP) if has_avx512() else (GROUP,) * 3
_WIDEST, _MIDDLE, _NARROWEST = _RUNS
_TASK_PRODUCTS = 1 << 19
_THREAD_PRODUCTS = 1 << 23  # for which a thread is worth waking
_PITCH = 16  # of the rows in a worker's table of offsets: one each for targets and skips, and then for each tap
_TARGETS, _SKIPS, _TAPS = range(0, 3 * _PITCH, _PITCH)


class _Layer(NamedTuple):
    source: int
    skip: int  # -1 for none
    enlarge: int
    relu: int
    rows: int  # of the kernel
    columns: int
    stride: int
    padding: int
    channels: int  # of the source
    weights: int  # where they start


_LAYER_FIELDS = len(_Layer._fields)


class _Job(NamedTuple):
    images: int
    tiles: int
    zeros: int  # where they lie in the memory


def spare_items(network: Network) -> int:
    """The items that `run` needs beyond those of the tensors."""
    return max(network.channels)


def run(program: Program, images: int, memory: Array) -> None:
    """Run all layers on `images` images, whose inputs are in `memory`."""
    layers, weights, most_taps, sizes = _packed(program.network)
    job = _Job(images, program.tiles, images * program.items)
    memory[job.zeros :][: spare_items(program.network)] = 0
    products = images * Tensor(*program.tensors[FIRST_LAYER:].T).positions * sizes
    workers = workers_for(int(products.sum()) // _THREAD_PRODUCTS)
    offsets = scratch(workers, _TAPS + _PITCH * most_taps, np.int64)
    tables = layers, program.tensors.ravel(), program.extents.ravel()
    _convolve.in_stages(workers, (products > _THREAD_PRODUCTS).tolist(), *tables, job, weights, offsets, memory)


def values_of(program: Program, number: int, images: int, memory: Array) -> Array:
    """Return a view of a tensor, shaped (images x positions, items a position)."""
    tensor = program.tensor(number)
    return memory[images * tensor.start :][: images * tensor.positions * tensor.width].reshape(-1, tensor.width)


@functools.lru_cache(maxsize=16)
def _packed(network: Network) -> tuple[Array, Array, int, Array]:
    """Return the table of layers, all weights, the most taps of a layer, and each one's number of weights.

    For each run of channels, its biases come first and then its weights for each tap and source channel.
    """
    rows, parts, start = [], [], 0
    for layer in network.layers:
        *shape, channels, outputs = layer.weights.shape
        skip = -1 if layer.skip is None else layer.skip
        rows.append(
            (layer.source, skip, layer.enlarge, layer.relu, *shape, layer.stride, layer.padding, channels, start)
        )
        matrix = np.pad(np.vstack([layer.bias, layer.weights.reshape(-1, outputs)]), ((0, 0), (0, -outputs % GROUP)))
        start += matrix.size
        while matrix.size:
            width = next(width for width in _RUNS if width <= matrix.shape[1])
            parts.append(matrix[:, :width].ravel())
            matrix = matrix[:, width:]
    weights = np.concatenate(parts, out=aligned(start))
    most_taps = max(layer.weights[..., 0, 0].size for layer in network.layers)
    return np.array(rows, np.int64).ravel(), weights, most_taps, np.array([own.weights.size for own in network.layers])


@kernel
def _convolve(
    queue: Out,
    workers: int,
    first: int,
    stop: int,
    layers: In,
    tensors: In,
    extents: In,
    job: _Job,
    weights: In,
    offsets: Out,
    memory: Out,
) -> None:
    """A stage is a layer, and a task is a run of its positions."""
    for index in range(first, stop):
        if index > first:
            restart(queue)
        for thread in prange(workers):
            # A thread that keeps its number reads, in each layer, mostly what it wrote in the one before.
            worker = steady_worker(queue, thread, workers)
            _run_layer(queue, worker, index, layers, tensors, extents, job, weights, offsets[worker], memory)


@helper
def _layer_at(table: Array, index: int) -> _Layer:
    i, t = index * _LAYER_FIELDS, table
    return _Layer(t[i], t[i + 1], t[i + 2], t[i + 3], t[i + 4], t[i + 5], t[i + 6], t[i + 7], t[i + 8], t[i + 9])


@helper
def _run_layer(
    queue: Array,
    worker: int,
    index: int,
    layers: Array,
    tensors: Array,
    extents: Array,
    job: _Job,
    weights: Array,
    offsets: Array,
    memory: Array,
) -> None:
    layer, target = _layer_at(layers, index), tensor_at(tensors, FIRST_LAYER + index)
    source, skip = tensor_at(tensors, layer.source), tensor_at(tensors, max(layer.skip, 0))
    total, depth = job.images * target.positions, layer.rows * layer.columns * layer.channels
    some = max(_TASK_PRODUCTS // (_SIDE * depth * target.width), 1) * _SIDE
    while True:
        position = next_near(queue, worker, -(-total // some)) * some
        if position >= total:
            return
        stop, slot = min(position + some, total), 0
        while position < stop:
            image, number = divmod(position, target.positions)
            tile = owner(after(extents, target.extents * EXTENT_FIELDS), EXTENT_FIELDS, job.tiles, number, FIRST)
            extent = extent_at(extents, target.extents + tile)
            y, x = divmod(number - extent.first, extent.columns)
            inputs, skips = _tile_of(source, image, tile, extents, job), _tile_of(skip, image, tile, extents, job)
            results = _tile_of(target, image, tile, extents, job)
            end = min(stop, position + extent.first + extent.rows * extent.columns - number)
            while position < end:
                count = _list_positions(layer, inputs, skips, results, y, x, slot, end - position, job.zeros, offsets)
                position, slot = position + count, slot + count
                y, x = (y, x + count) if x + count < extent.columns else (y + 1, 0)
                if slot == _SIDE or position == stop:
                    _repeat_first(offsets, slot, _TAPS + layer.rows * layer.columns * _PITCH)
                    _all_channels(layer, target.width, depth, weights, offsets, memory)
                    slot = 0


class _TileView(NamedTuple):
    start: int
    rows: int
    columns: int
    width: int


@helper
def _tile_of(tensor: Tensor, image: int, tile: int, extents: Array, job: _Job) -> _TileView:
    extent = extent_at(extents, tensor.extents + tile)
    start = job.images * tensor.start + (image * tensor.positions + extent.first) * tensor.width
    return _TileView(start, extent.rows, extent.columns, tensor.width)


@helper
def _place(tile: _TileView, y: int, x: int) -> int:
    return tile.start + (y * tile.columns + x) * tile.width


@helper
def _list_positions(
    layer: _Layer,
    inputs: _TileView,
    skips: _TileView,
    results: _TileView,
    y: int,
    x: int,
    slot: int,
    most: int,
    zeros: int,
    offsets: Array,
) -> int:
    """Write the offsets of positions along a row, from (y, x) and `slot` on. Return how many of them count.

    Six are always written, since a loop of fixed length is quickest. The spare ones are never read.
    """
    for i in range(_SIDE):
        store(offsets, _TARGETS + slot + i, _place(results, y, x + i))
        store(offsets, _SKIPS + slot + i, _place(skips, y >> layer.enlarge, (x + i) >> layer.enlarge))
    top, left, at = y * layer.stride - layer.padding, x * layer.stride - layer.padding, _TAPS + slot
    for row in range(top, top + layer.rows):
        columns = np.uint64(inputs.columns if 0 <= row < inputs.rows else 0)
        for first in range(left, left + layer.columns):
            for i in range(_SIDE):
                column = first + i * layer.stride
                store(offsets, at + i, _place(inputs, row, column) if np.uint64(column) < columns else zeros)
            at += _PITCH
    return min(_SIDE - slot, results.columns - x, most)


@helper
def _repeat_first(offsets: Array, used: int, length: int) -> None:
    """Fill the spare slots of a layer's last six with the first position, which only writes the same values again."""
    for slot in range(used, _SIDE):
        for at in range(0, length, _PITCH):
            store(offsets, at + slot, item(offsets, at))


@functools.cache
def _register_tile(width: int) -> Any:
    """Return the function that makes `width` channels of six positions."""
    load = loader(width)

    @helper
    def finish(total: Vec, slot: int, layer: _Layer, channel: int, offsets: Array, memory: Array) -> None:
        if layer.skip >= 0:
            total += load(memory, item(offsets, _SKIPS + slot) + channel)
        # In this order a NaN survives, and the caller sees it.
        total = maximum(np.float32(0 if layer.relu else -np.inf), total)
        store(memory, item(offsets, _TARGETS + slot) + channel, total)

    @helper
    def six(layer: _Layer, channel: int, weights: Array, offsets: Array, memory: Array) -> None:
        a = b = c = d = e = f = load(weights, 0)
        at = width
        for tap in range(_TAPS, _TAPS + layer.rows * layer.columns * _PITCH, _PITCH):
            in_a, in_b = after(memory, item(offsets, tap)), after(memory, item(offsets, tap + 1))
            in_c, in_d = after(memory, item(offsets, tap + 2)), after(memory, item(offsets, tap + 3))
            in_e, in_f = after(memory, item(offsets, tap + 4)), after(memory, item(offsets, tap + 5))
            for i in range(layer.channels):
                weight, at = load(weights, at), at + width
                a, b = fma(item(in_a, i), weight, a), fma(item(in_b, i), weight, b)
                c, d = fma(item(in_c, i), weight, c), fma(item(in_d, i), weight, d)
                e, f = fma(item(in_e, i), weight, e), fma(item(in_f, i), weight, f)
        finish(a, 0, layer, channel, offsets, memory)
        finish(b, 1, layer, channel, offsets, memory)
        finish(c, 2, layer, channel, offsets, memory)
        finish(d, 3, layer, channel, offsets, memory)
        finish(e, 4, layer, channel, offsets, memory)
        finish(f, 5, layer, channel, offsets, memory)

    return six


_widest, _middle, _narrowest = map(_register_tile, _RUNS)


@helper
def _all_channels(layer: _Layer, channels: int, depth: int, weights: Array, offsets: Array, memory: Array) -> None:
    keep_apart()
    channel = 0
    while channel < channels:
        own = after(weights, layer.weights + channel * (1 + depth))
        if channel + _WIDEST <= channels:
            _widest(layer, channel, own, offsets, memory)
            channel += _WIDEST
        elif channel + _MIDDLE <= channels:
            _middle(layer, channel, own, offsets, memory)
            channel += _MIDDLE
        else:
            _narrowest(layer, channel, own, offsets, memory)
            channel += _NARROWEST
