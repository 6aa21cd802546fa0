"""Window scores on the GPU, in two steps.

Blocks are stored as a plane for each value, with all levels and images end to end. The first step is then a
matrix product with no geometry in it: for every position, what the blocks from there on give each row of a
window. The second adds up a window's rows, and so never reads the positions at which no window fits.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops import pyramid
from visionops.cuda import hits
from visionops.cuda.copy import copy
from visionops.cuda.layout import owner
from visionops.cuda.runtime import Items, Work, blocks_for, cuda, device_function, kernel
from visionops.cuda.scalars import float32, int32, uint32
from visionops.model import Model
from visionops.pyramid import SWEEP_FIELDS, Windows
from visionops.view import DeviceView, Pointer, contiguous_strides

sweep_at = device_function(pyramid.sweep_at)

_THREADS = 128
_ROWS = 16  # of a window, summed by one thread
_SIDE = 4  # positions a thread, so that each weight read from shared memory is used four times
_TOTALS = _ROWS * _SIDE
_STAGE = 256  # weights a row held in shared memory at a time


@kernel
def _row_products(
    planes: Items, plane: int, weights: Items, rows: int32, columns: int32, length: int32, dilation: int32, out: Items
) -> None:
    """A thread takes four positions and sixteen rows of the window."""
    staged = cuda.shared.array((_STAGE, _ROWS), float32, alignment=16)
    totals = cuda.local.array(_TOTALS, float32)
    values, coming = cuda.local.array(_SIDE, float32), cuda.local.array(_SIDE, float32)
    starts = cuda.local.array(_SIDE, np.int64)
    thread = cuda.threadIdx.x
    first = cuda.blockIdx.x * _SIDE * _THREADS + thread
    last = plane - 1 - (columns - 1) * dilation  # no window starts later
    for side in range(_SIDE):
        starts[side] = min(first + side * _THREADS, last)
        coming[side] = planes[starts[side]]
    for i in range(_TOTALS):
        totals[i] = 0

    depth = int32(columns * length)
    offset, column = 0, int32(0)
    for done in range(0, depth, _STAGE):
        some = int32(min(_STAGE, depth - done))
        cuda.syncthreads()
        for i in range(thread, some * _ROWS, _THREADS):
            staged[uint32(i) // _ROWS, i & (_ROWS - 1)] = weights[(cuda.blockIdx.y * depth + done) * _ROWS + i]
        cuda.syncthreads()
        for k in range(some):
            # Columns are innermost, since neighbouring ones share cache lines.
            column = int32(column + 1)
            offset += dilation
            if column == columns:
                column = int32(0)
                offset = offset + plane - columns * dilation if done + k + 1 < depth else 0
            for side in range(_SIDE):
                values[side] = coming[side]
                coming[side] = planes[starts[side] + offset]
            for row in range(_ROWS):
                weight = staged[uint32(k), row]
                for side in range(_SIDE):
                    totals[row * _SIDE + side] += weight * values[side]

    for row in range(_ROWS):
        if cuda.blockIdx.y * _ROWS + row < rows:
            for side in range(_SIDE):
                if first + side * _THREADS <= last:
                    out[(cuda.blockIdx.y * _ROWS + row) * plane + first + side * _THREADS] = totals[row * _SIDE + side]


@kernel
def _margins(
    products: Items,
    plane: int,
    sweeps: Items,
    count: int32,
    image_blocks: int,
    image_windows: int,
    total: int,
    rows: int32,
    step_rows: int32,
    step_columns: int32,
    dilation: int32,
    bias: float32,
    dense: bool,
    words: Items,
    floats: Items,
    capacity: int,
    threshold: float32,
    first_key: int,
    image_keys: int,
) -> None:
    """A thread finishes one window, and stores it in `floats` if `dense` or else appends it if it is a hit."""
    number = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if number >= total:
        return
    image, window = divmod(number, image_windows)
    sweep = sweep_at(sweeps, owner(sweeps, SWEEP_FIELDS, count, window, 0))
    row, column = divmod(window - sweep.first, sweep.columns)
    at = image * image_blocks + sweep.offset + row * step_rows * sweep.row_pitch + column * step_columns
    margin = float32(0)
    for i in range(rows):
        margin += products[at + i * (plane + dilation * sweep.row_pitch)]
    margin += bias
    if dense:
        floats[number] = margin
    elif not margin < threshold:  # NaN counts as a hit, so that the caller sees it
        hits.append(words, floats, capacity, first_key + image * image_keys + window, margin)


@functools.lru_cache(maxsize=64)
def _packed_weights(model: Model) -> NDArray[np.float32]:
    """Order the weights by sixteen rows, value, column and row."""
    rows, columns, length = model.weights.shape
    padded = np.pad(model.weights, ((0, -rows % _ROWS), (0, 0), (0, 0)))
    return padded.reshape(-1, _ROWS, columns, length).transpose(0, 3, 2, 1).ravel()


def _score(outer: Work, planes: Pointer, images: int, model: Model, windows: Windows, target: tuple[Any, ...]) -> None:
    rows, columns, length = model.weights.shape
    step, dilation = windows.spacing
    plane, total = images * windows.blocks, images * windows.count
    with Work(outer.stream) as work:
        weights = work.upload(_packed_weights(model))
        products = work.allocate(rows * plane, np.float32)
        grid = (blocks_for(plane, _SIDE * _THREADS), blocks_for(rows, _ROWS))
        _row_products.launch(work, grid, _THREADS, planes, plane, weights, rows, columns, length, dilation[1], products)
        layout = (work.upload(windows.sweeps), len(windows.sweeps), windows.blocks, windows.count, total)
        args = (products, plane, *layout, rows, *step, dilation[0], model.bias, *target)
        _margins.launch(work, (blocks_for(total, _THREADS), 1), _THREADS, *args)


def append_hits(
    work: Work,
    planes: Pointer,
    images: int,
    model: Model,
    windows: Windows,
    threshold: float,
    found: hits.HitList,
    keys: tuple[int, int],
) -> None:
    """Append the hits among `windows`. `keys` are the first window's key, and the step from image to image."""
    _score(work, planes, images, model, windows, (False, *found, threshold, *keys))


def _planes(work: Work, blocks: DeviceView) -> Pointer:
    planes = work.allocate(blocks.size, np.float32)
    by_value = contiguous_strides((blocks.shape[-1], *blocks.shape[:-1]), 4)
    copy(blocks, blocks._replace(address=planes.address, strides=(*by_value[1:], by_value[0])))
    return planes


def score_windows(blocks: DeviceView, model: Model, windows: Windows, out: DeviceView) -> None:
    """Fill contiguous `out` with the margins of `windows` over each grid in `blocks`."""
    unused = Pointer(0, np.dtype(np.int64))
    with Work(blocks.stream) as work:
        target = (True, unused, out.pointer, 0, 0.0, 0, 0)
        _score(work, _planes(work, blocks), math.prod(blocks.shape[:-3]), model, windows, target)


def detect_windows(
    blocks: DeviceView, model: Model, windows: Windows, threshold: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rising indices and the margins of the windows that are not below `threshold`."""

    def run(found: hits.HitList) -> None:
        with Work(blocks.stream) as work:
            images = math.prod(blocks.shape[:-3])
            append_hits(work, _planes(work, blocks), images, model, windows, threshold, found, (0, windows.count))

    return hits.collect(blocks.stream, run)[:2]
