"""A second stage on the GPU: its crops go through the network as a batch of small grids."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cuda.hog.blocks import BUDGET, fill_grid
from visionops.cuda.hog.tables import GridTables, grid_tables
from visionops.cuda.network import convolution
from visionops.cuda.network.crops import FIELDS, queue_crops, with_sources
from visionops.cuda.runtime.kernels import blocks_for
from visionops.cuda.runtime.persistent import PersistentBuffers
from visionops.cuda.runtime.replay import Replay
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry import planning
from visionops.geometry.crop_regions import CROP_FIELDS
from visionops.geometry.network_program import Program, crop_program
from visionops.geometry.scan_plan import Table
from visionops.structures.device_memory import DeviceView, Pointer, contiguous_view
from visionops.structures.network import SPEC, Network
from visionops.structures.second_stage import OUTPUTS
from visionops.support.arguments import Pair

CHUNK_ITEMS = 64 << 20  # of the crops in hand
_ITEM = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class _Tables:
    program: Program
    weights: convolution.Weights
    features: GridTables  # of a crop
    extents: Pointer
    owner: StreamScope


@functools.lru_cache(maxsize=16)
def _tables(network: Network, shape: Pair, device: int) -> _Tables:
    program, weights = crop_program(network, shape), convolution.resident(network, device)
    (grid,), _ = planning.image_grids(shape, SPEC, (0, 0), BUDGET)
    with PersistentBuffers(device) as scope:
        return _Tables(program, weights, grid_tables(scope, grid), scope.upload(program.extents), scope)


def crop_outputs(
    images: DeviceView, sources: Table, table: Table, shape: Pair, network: Network
) -> NDArray[np.float32]:
    """Return the network's outputs for each region in `table`, on converted (N, rows, columns, channels) images.

    `sources` is as in `with_sources`.
    """
    tables = _tables(network, shape, images.stream.device)
    # Beside its items, a crop has a gradient's two numbers for each pixel. A CUDA grid is at most 65,535 deep.
    chunk = min(max(CHUNK_ITEMS // (tables.program.items + 3 * math.prod(shape)), 1), 65535)
    out, last = np.empty((len(table), OUTPUTS), np.float32), tables.program.tensor(network.outputs[0])
    for first in range(0, len(table), chunk):
        some = table[first : first + chunk]
        regions = with_sources(_rounded_up(some, sources, chunk), sources)
        with StreamScope(images.stream) as scope:
            memory = _queue(scope, tables, images, scope.upload(regions), len(regions))
            outputs = scope.read(memory.after(len(regions) * last.start), len(some) * last.width)
        out[first : first + chunk] = outputs.reshape(len(some), -1)[:, :OUTPUTS]
    return out


def _rounded_up(table: Table, sources: Table, most: int) -> Table:
    """Add up to a sixteenth of spare regions, so that like images have equal counts and share their launches."""
    step = 1 << max(len(table).bit_length() - 5, 0)
    regions = np.empty((min(blocks_for(len(table), step) * step, most), CROP_FIELDS), np.int64)
    regions[: len(table)], regions[len(table) :] = table, (0, *sources[0, 1:], 0, 0, 0)
    return regions


@functools.lru_cache(maxsize=128)
def _replay(tables: _Tables, *key: Any) -> Replay:
    return Replay(tables=True)


def _queue(scope: StreamScope, tables: _Tables, images: DeviceView, regions: Pointer, count: int) -> Pointer:
    """Queue the network on `count` regions, and return its memory."""
    replay = _replay(tables, images.shape, images.dtype, scope.stream, count)
    if replay.recorded:
        return Pointer(replay.recorded.queue(scope, images.address, regions.address), _ITEM)
    with replay.recording(images, contiguous_view(regions, (count, FIELDS), scope.stream)):
        blocks, grid = convolution.new_memory(scope, tables.program, count), tables.features.grid
        grey = scope.allocate(count * math.prod(grid.image_shape), np.uint8)
        queue_crops(scope, images, regions, count, grid.image_shape, grey)
        fill_grid(scope, grey, count, 1, tables.features, blocks)
        convolution.run(scope, tables.program, tables.weights, count, blocks.start, tables.extents)
    return blocks.start
