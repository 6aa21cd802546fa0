"""Window scores on the GPU, in two steps.

Blocks are stored as a plane for each value, with all levels and images end to end. The first step is then a
matrix product with no geometry in it: for every position, what the blocks from there on give each row of a
window. The second adds up a window's rows, and so never reads the positions at which no window fits.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cuda import hits, matrix_product
from visionops.cuda.copy import queue_copy
from visionops.cuda.hog.tables import Target, owner
from visionops.cuda.matrix_product import ITEMS, OUTPUTS, RESULTS, SIDE, Matrix
from visionops.cuda.reductions import WARP
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry import scan_plan
from visionops.geometry.scan_plan import WINDOW_GRID_FIELDS, Chunk, ScanPlan, Windows
from visionops.structures.device_memory import DeviceView, Pointer, contiguous_strides
from visionops.structures.heads import WindowHead
from visionops.structures.model import Model
from visionops.support.arguments import Pair

window_grid_at = device_function(scan_plan.window_grid_at)

_THREADS = 128


class Scorer(NamedTuple):
    """A model and its windows, with their tables on the device."""

    model: Model
    windows: Windows
    matrix: Matrix
    grids: Pointer


@device_function
def _read_term(source: Any, jump: int, values: Any, start: int) -> None:
    """A lane's positions are a warp apart, and `room` of them exist from its first on."""
    planes, first, room = source
    for side in range(SIDE):
        if side * WARP < room:
            values[start + side] = planes[first + jump + side * WARP]


_multiply = matrix_product.multiplier(_read_term)


@kernel
def _row_products(planes: Ptr, plane: int, matrix: Matrix, count: int, rows: int32, out: Ptr) -> None:
    """The outputs are the rows of the window, and the items are the first `count` positions."""
    results = cuda.local.array(RESULTS, float32)
    first = cuda.blockIdx.x * ITEMS + (cuda.threadIdx.x & (WARP - 1))
    room = int32(min(count - first, ITEMS))
    _multiply((planes, first, room), plane, matrix, results)
    for i in range(RESULTS):
        row, step = matrix_product.output_of(i // SIDE), i % SIDE * WARP
        if row < rows and step < room:
            out[row * plane + first + step] = results[i]


_row_products.most_registers = matrix_product.MOST_REGISTERS


@kernel
def _margins(
    sums: Ptr,
    plane: int,
    grids: Ptr,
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
    found: hits.HitList,
    threshold: float32,
    first_key: int,
    image_keys: int,
) -> None:
    """A thread finishes one window, and stores it among the floats if `dense` or else appends it if it is a hit."""
    number = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if number >= total:
        return
    image, window = divmod(number, image_windows)
    grid = window_grid_at(grids, owner(grids, WINDOW_GRID_FIELDS, count, window, 0))
    row, column = divmod(window - grid.first, grid.columns)
    at = image * image_blocks + grid.offset + row * step_rows * grid.row_pitch + column * step_columns
    margin = float32(0)
    for i in range(rows):
        margin += sums[at + i * (plane + dilation * grid.row_pitch)]
    margin += bias
    if dense:
        found.floats[number] = margin
    elif not margin < threshold:  # NaN counts as a hit, so that the caller sees it
        at = hits.append(found, first_key + image * image_keys + window)
        if at >= 0:
            found.floats[at] = margin


def scorer(scope: StreamScope, model: Model, windows: Windows) -> Scorer:
    """Queue the upload of what scoring needs."""
    matrix = matrix_product.upload(scope, *_terms(model, windows.spacing.dilation[1]))
    return Scorer(model, windows, matrix, scope.upload(windows.grids))


@functools.lru_cache(maxsize=64)
def _terms(model: Model, dilation: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Columns are innermost, since neighbouring ones share cache lines."""
    rows, columns, length = model.weights.shape
    padded = np.pad(model.weights, ((0, -rows % OUTPUTS), (0, 0), (0, 0)))
    weights = padded.reshape(-1, OUTPUTS, columns, length).transpose(0, 3, 2, 1).reshape(-1, length * columns, OUTPUTS)
    value, column = np.divmod(np.arange(length * columns), columns)
    return matrix_product.tables(value, column * dilation, weights)


def _new_sums(scope: StreamScope, images: int, scorers: Iterable[Scorer]) -> Pointer:
    """Return room for the sums of each row of a window, which `scorers` use in turn."""
    most = max((len(scorer.model.weights) * scorer.windows.blocks for scorer in scorers), default=0)
    return scope.allocate(images * most, np.float32)


def _score(
    scope: StreamScope, planes: Pointer, sums: Pointer, images: int, scorer: Scorer, target: tuple[Any, ...]
) -> None:
    model, windows, matrix, grids = scorer
    (rows, columns, _), (step, dilation) = model.weights.shape, windows.spacing
    plane, total = images * windows.blocks, images * windows.count
    count = plane - (columns - 1) * dilation[1]  # no window starts later
    grid = (blocks_for(count, ITEMS), blocks_for(rows, OUTPUTS))
    _row_products.launch(scope, grid, matrix_product.THREADS, planes, plane, matrix, count, rows, sums)
    layout = (grids, len(windows.grids), windows.blocks, windows.count, total)
    args = (sums, plane, *layout, rows, *step, dilation[0], model.bias, *target)
    _margins.launch(scope, (blocks_for(total, _THREADS), 1), _THREADS, *args)


def _append_hits(
    scope: StreamScope,
    planes: Pointer,
    sums: Pointer,
    images: int,
    scorer: Scorer,
    threshold: float,
    found: hits.HitList,
    keys: Pair,
) -> None:
    """Append the hits among the windows. `keys` are the first window's key, and the step from image to image."""
    _score(scope, planes, sums, images, scorer, (False, found, threshold, *keys))


class WindowScanner:
    """A `WindowHead` in the scans of one plan and number of images."""

    VALUES = 1  # of a hit

    def __init__(self, plan: ScanPlan, head: WindowHead, images: int) -> None:
        self._plan, self._head = plan, head
        self._model_keys = max(images * max(plan.counts), 1)  # from one model's first key to the next one's

    @staticmethod
    def tables(scope: StreamScope, plan: ScanPlan, chunk: Chunk, models: tuple[Model, ...]) -> dict[int, Scorer]:
        """Queue the upload of a scorer for each model that has windows in the chunk, and return them by index."""
        pairs = enumerate(zip(models, chunk.windows, strict=True))
        return {index: scorer(scope, model, windows) for index, (model, windows) in pairs if windows.count}

    @staticmethod
    def new_blocks(scope: StreamScope, chunk: Chunk, images: int) -> Target:
        """Return room for a chunk's features, as planes."""
        blocks = chunk.grid.blocks
        return Target(scope.allocate(images * chunk.grid.items, np.float32), blocks, 1, images * blocks)

    def begin(self, scope: StreamScope, images: int, kept: hits.HitList) -> hits.HitList:
        """Return the list for the hits of some images. All are kept."""
        return kept

    def finish(self, scope: StreamScope, found: hits.HitList, kept: hits.HitList) -> None:
        """Windows are grouped or rescored on the host."""

    def read(
        self,
        scope: StreamScope,
        chunk: Chunk,
        images: range,
        pixels: DeviceView,
        planes: Pointer,
        scorers: Any,
        found: hits.HitList,
    ) -> None:
        """Queue the scoring of a chunk's windows, which appends the hits."""
        sums = _new_sums(scope, len(images), scorers.values())
        for index, own in scorers.items():
            step = self._plan.counts[index]
            keys = (index * self._model_keys + images.start * step + chunk.first[index], step)
            _append_hits(scope, planes, sums, len(images), own, self._head.thresholds[index], found, keys)

    def hits(self, keys: NDArray[Any], values: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Return, for each model, the indices and the margins of its hits."""
        margins = values[:, 0]
        if len(self._head.models) == 1:
            return [(keys, margins)]
        owners, indices = np.divmod(keys, self._model_keys)
        order = owners.argsort()
        bounds = owners.searchsorted(np.arange(len(self._head.models) + 1), sorter=order).tolist()
        return [(indices[order[start:stop]], margins[order[start:stop]]) for start, stop in itertools.pairwise(bounds)]


def _planes(scope: StreamScope, blocks: DeviceView) -> Pointer:
    planes = scope.allocate(blocks.size, np.float32)
    by_value = contiguous_strides((blocks.shape[-1], *blocks.shape[:-1]), 4)
    queue_copy(scope, blocks, blocks._replace(address=planes.address, strides=(*by_value[1:], by_value[0])))
    return planes


def score_windows(blocks: DeviceView, model: Model, windows: Windows, out: DeviceView) -> None:
    """Fill contiguous `out` with the margins of `windows` over each grid in `blocks`."""
    unused = Pointer(0, np.dtype(np.int64))
    with StreamScope(blocks.stream) as scope:
        images, tables = math.prod(blocks.shape[:-3]), scorer(scope, model, windows)
        target = (True, hits.HitList(unused, out.pointer, 0, 0), 0.0, 0, 0)
        _score(scope, _planes(scope, blocks), _new_sums(scope, images, [tables]), images, tables, target)


def detect_windows(
    blocks: DeviceView, model: Model, windows: Windows, threshold: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rising indices and the margins of the windows that are not below `threshold`."""

    def queue(scope: StreamScope, capacity: int) -> int:
        images, tables = math.prod(blocks.shape[:-3]), scorer(scope, model, windows)
        found = hits.new_list(scope, capacity, 1)
        planes, sums = _planes(scope, blocks), _new_sums(scope, images, [tables])
        _append_hits(scope, planes, sums, images, tables, threshold, found, (0, windows.count))
        return found.words.address

    keys, values = hits.collect(blocks.stream, queue, 1)
    order = keys.argsort()
    return keys[order], values[order, 0]
