"""Window scores on the CPU.

A vector's lanes are eight rows of a window, twice over: two neighbouring block values, times their weights in each of
those rows, feed the eight windows stacked above them. Blocks are therefore read in their public layout, at any stride.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu.runtime.access import LINE_BYTES, aligned, item, load, load_like, load_wide, loader, prefetch, store
from visionops.cpu.runtime.kernels import (
    Array,
    In,
    Out,
    helper,
    kernel,
    next_from_end,
    scratch,
    steady_worker,
    workers_for,
)
from visionops.cpu.runtime.lanes import repeat_pair
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, filled, fma, has_avx512, lane_numbers, pair_sums, select, split
from visionops.geometry import scan_plan
from visionops.geometry.scan_plan import Chunk, ScanPlan, WindowGrid, Windows
from visionops.structures.heads import WindowHead
from visionops.structures.model import Model

window_grid_at = helper(scan_plan.window_grid_at)
owner = helper(scan_plan.owner)

_load_twice_wide = loader(2 * WIDE)

_SIDE = 6  # windows side by side: their sums, the weights and a pair of values fill AVX2's sixteen registers
_MOST_PARTS = 2 if has_avx512() else 1  # sets of eight rows at once
_ZEROS = np.zeros(2 * WIDE, np.float32)
_Six = tuple[int, int, int, int, int, int]


class _Job(NamedTuple):
    images: int
    image_blocks: int
    image_windows: int
    rows: int  # of a window, in blocks
    columns: int
    length: int
    step_rows: int
    step_columns: int
    dilation_rows: int
    dilation_columns: int
    height: int  # of one column's running sums
    bias: float


class WindowScanner:
    """A `WindowHead` during one scan."""

    def __init__(self, plan: ScanPlan, head: WindowHead) -> None:
        self._plan, self._head = plan, head
        self._found = [[(np.empty(0, np.int64), np.empty(0, np.float32))] for _ in head.models]

    def items(self, chunk: Chunk) -> int:
        """The float32 items that `read` needs for each image, with the blocks."""
        return chunk.grid.items + chunk.grid.blocks

    def read(self, chunk: Chunk, images: range, pixels: Array, memory: Array) -> None:
        """Score the windows of a chunk, whose blocks start `memory`, and keep the hits."""
        blocks = memory[: len(images) * chunk.grid.items]
        for index, (model, threshold, windows) in enumerate(zip(*self._head, chunk.windows, strict=True)):
            if windows.count:
                scores = memory[len(blocks) :][: len(images) * windows.count]
                _score(blocks, len(images), model, windows, scores)
                indices, margins = _hits(scores, threshold)
                self._found[index].append(
                    (indices + (images.start * self._plan.counts[index] + chunk.first[index]), margins)
                )

    def hits(self) -> list[tuple[Array, ...]]:
        """Return, for each model, the indices and the margins of its hits."""
        return [tuple(map(np.concatenate, zip(*parts, strict=True))) for parts in self._found]


def score_windows(blocks: Array, model: Model, windows: Windows, out: Array) -> None:
    """Fill contiguous `out` with the margins of `windows` over each grid in `blocks`."""
    _score(np.ascontiguousarray(blocks).reshape(-1), out.size // windows.count, model, windows, out.reshape(-1))


def detect_windows(blocks: Array, model: Model, windows: Windows, threshold: float) -> tuple[Array, Array]:
    """Return the rising indices and the margins of the windows that are not below `threshold`."""
    scores = np.empty(blocks.size // (windows.blocks * blocks.shape[-1]) * windows.count, np.float32)
    score_windows(blocks, model, windows, scores)
    return _hits(scores, threshold)


def _hits(scores: Array, threshold: float) -> tuple[Array, Array]:
    """NaN counts as a hit, so that the caller sees it."""
    indices = np.flatnonzero(~(scores < np.float32(threshold)))
    return indices, scores[indices]


def _score(blocks: Array, images: int, model: Model, windows: Windows, out: Array) -> None:
    """Write the margins of `windows` over flat `blocks` to flat `out`."""
    starts, tallest = _tasks(windows)
    rows, columns, length = model.weights.shape
    step, dilation = windows.spacing
    height = tallest + 2 * rows + 4 * LANES
    job = _Job(images, windows.blocks, windows.count, rows, columns, length, *step, *dilation, height, model.bias)
    workers = workers_for(images * int(starts[-1]))
    sums = scratch(workers, _SIDE * height)
    _scores(workers, blocks, _packed_weights(model), windows.grids.reshape(-1), starts, job, sums, out)


@functools.lru_cache(maxsize=256)
def _tasks(windows: Windows) -> tuple[Array, int]:
    grids = WindowGrid(*windows.grids.T)
    step, dilation = windows.spacing
    tasks = -(-grids.columns // _SIDE) * dilation[0] * (grids.rows > 0)
    return np.append(0, np.cumsum(tasks)), (int(np.max(grids.rows)) - 1) * step[0] // dilation[0] + 1


@functools.lru_cache(maxsize=64)
def _packed_weights(model: Model) -> Array:
    """Order the weights by eight rows, column, pair of values and lane. Lanes run from the lowest row upward.

    Each eight rows are followed by the next eight, so that one load can give sixteen. A last, odd value is read twice.
    """
    rows, columns, length = model.weights.shape
    padded = np.pad(model.weights, ((0, -rows % LANES), (0, 0), (0, length % 2)), "edge")
    padded[..., length - length % 2 :] /= 2
    ordered = padded.reshape(-1, LANES, columns, -(-length // 2), 2)[:, ::-1].transpose(0, 2, 3, 1, 4)
    ordered = np.concatenate([ordered, np.roll(ordered, -1, axis=0)][:_MOST_PARTS], axis=3)
    weights = aligned(ordered.size)
    weights[:] = ordered.ravel()
    return weights


@kernel
def _scores(
    queue: Out, workers: int, blocks: In, weights: In, grids: In, starts: In, job: _Job, sums: Out, out: Out
) -> None:
    """A task is six columns of windows, over every row that shares blocks."""
    for thread in prange(workers):
        worker = steady_worker(queue, thread, workers)
        _score_columns(queue, worker, blocks, weights, grids, starts, job, sums[worker], out)


@helper
def _score_columns(
    queue: Array,
    worker: int,
    blocks: Array,
    weights: Array,
    grids: Array,
    starts: Array,
    job: _Job,
    sums: Array,
    out: Array,
) -> None:
    tasks = starts[-1]
    lead = job.rows + 2 * LANES  # room for the lanes that lie above the first window
    while True:
        image, task = divmod(next_from_end(queue, worker, job.images * tasks), tasks)
        if image >= job.images:
            return
        index = owner(starts, 1, len(starts) - 1, task, 0)
        grid = window_grid_at(grids, index)
        phase, column = divmod(task - starts[index], -(-grid.columns // _SIDE))
        column *= _SIDE
        last = min(_SIDE, grid.columns - column) - 1
        stacked = ((grid.rows - 1) * job.step_rows - phase) // job.dilation_rows + 1
        if stacked <= 0:
            continue
        for i in range(_SIDE * job.height):
            sums[i] = 0

        apart = job.step_columns * job.length
        reach = last * apart + ((job.columns - 1) * job.dilation_columns + 1) * job.length
        corner = image * job.image_blocks + grid.offset + column * job.step_columns
        for row in range(stacked + job.rows - 1):
            at = (corner + (phase + row * job.dilation_rows) * grid.row_pitch) * job.length
            # Past the last column the last window is repeated, which keeps every read inside the grid.
            b, c, d = at + min(1, last) * apart, at + min(2, last) * apart, at + min(3, last) * apart
            six = (at, b, c, d, at + min(4, last) * apart, at + last * apart)
            for i in range(at, at + reach, LINE_BYTES // 4):  # the next row may lie in another core's cache
                prefetch(blocks, i + job.dilation_rows * grid.row_pitch * job.length)
            part = max(row - stacked + 1, 0) // LANES
            end = min(row, job.rows - 1) // LANES
            while part <= end:
                if _MOST_PARTS == 2 and part < end:
                    _add_rows(blocks, six, weights, part, job, sums, lead + row, _load_twice_wide(_ZEROS, 0))
                    part += 2
                else:
                    _add_rows(blocks, six, weights, part, job, sums, lead + row, load_wide(_ZEROS, 0))
                    part += 1

        for position in range(stacked):
            row, between = divmod(phase + position * job.dilation_rows, job.step_rows)
            if between == 0:
                at = image * job.image_windows + grid.first + row * grid.columns + column
                for window in range(last + 1):
                    out[at + window] = sums[window * job.height + lead + position] + np.float32(job.bias)


@helper
def _add_rows(blocks: Array, six: _Six, weights: Array, part: int, job: _Job, sums: Array, row: int, zero: Vec) -> None:
    """Add what a row of blocks gives each window, through as many rows of the weights as `zero` has pairs of lanes."""
    totals, step = (zero, zero, zero, zero, zero, zero), _MOST_PARTS * WIDE
    at = part * job.columns * (job.length + 1 >> 1) * step
    for column in range(job.columns):
        start = column * job.dilation_columns * job.length
        for i in range(start, start + job.length - 1, 2):
            totals, at = _added(totals, blocks, six, i, 2, load_like(weights, at, zero)), at + step
        if job.length & 1:
            totals, at = _added(totals, blocks, six, start + job.length - 1, 1, load_like(weights, at, zero)), at + step
    at = row - (part + 1) * LANES + 1
    for total in totals:
        eights = split(pair_sums(total))
        for k in range(len(eights)):
            # Padding rows are masked out, since they would let in blocks from below the window.
            real = lane_numbers() >= np.float32((part + k + 1) * LANES - job.rows)
            store(sums, at - k * LANES, load(sums, at - k * LANES) + select(real, eights[k], 0.0))
        at += job.height


@helper
def _added(totals: tuple[Vec, ...], blocks: Array, six: _Six, i: int, count: int, weight: Vec) -> tuple[Vec, ...]:
    """Each window's `count` values, two or one, fill a vector in turn."""
    return (
        fma(_repeated(blocks, six[0] + i, count, weight), weight, totals[0]),
        fma(_repeated(blocks, six[1] + i, count, weight), weight, totals[1]),
        fma(_repeated(blocks, six[2] + i, count, weight), weight, totals[2]),
        fma(_repeated(blocks, six[3] + i, count, weight), weight, totals[3]),
        fma(_repeated(blocks, six[4] + i, count, weight), weight, totals[4]),
        fma(_repeated(blocks, six[5] + i, count, weight), weight, totals[5]),
    )


@helper
def _repeated(blocks: Array, at: int, count: int, like: Vec) -> Vec:
    return repeat_pair(blocks, at, like) if count == 2 else filled(like, item(blocks, at))
