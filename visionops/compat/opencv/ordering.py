"""Blocks put in OpenCV's order: windows along a row first, but blocks and cells down a column first."""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from visionops.compat.opencv.inputs import StrideAndPadding
from visionops.geometry import planning
from visionops.geometry.index_maps import Mapping, map_axes
from visionops.geometry.scan_plan import Budget, Grid, Table
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.views import View
from visionops.ops.hog import window_blocks
from visionops.structures.spec import HogSpec
from visionops.support import arguments
from visionops.support.arguments import Pair, size_text

_ITEM = 4


class DescriptorPlan(NamedTuple):
    grids: tuple[Grid, ...]  # none where each window is made on its own
    counts: Pair  # of windows
    moves: tuple[Mapping, ...]  # from the blocks to the result


def on_grid(source: Operand, view: View, spec: HogSpec, blocks: Pair, grid: StrideAndPadding) -> Any:
    """Return the descriptors of all windows of `blocks` blocks, end to end."""
    planned = _plan(view.shape[1:3], spec, blocks, grid, source.backend.BUDGET)
    if not (grids := planned.grids):
        corners = np.indices(planned.counts).reshape(2, -1).T * grid.stride - grid.padding
        return at_corners(source, view, spec, blocks, grid.padding, corners)
    with contextlib.ExitStack() as lent:
        values = lent.enter_context(source.backend.temporary(view, (grids[0].blocks * spec.block_length,), np.float32))
        source.backend.hog_blocks(view, grids, 1, values)
        for mapping in planned.moves[:-1]:
            earlier, values = values, lent.enter_context(source.backend.temporary(view, (mapping.size,), np.float32))
            source.backend.const(earlier, mapping, values)
        return _moved(source, values, planned.moves[-1])


@functools.lru_cache(maxsize=64)
def _plan(size: Pair, spec: HogSpec, blocks: Pair, grid: StrideAndPadding, budget: Budget) -> DescriptorPlan:
    window, padded = spec.extent(blocks), grid.padded(size)
    if padded[0] < window[0] or padded[1] < window[1]:
        raise ValueError(
            f"img must hold a window of {size_text(window)} pixels (rows x columns), "
            f"got {size_text(padded)} with its padding"
        )
    rows, columns = ((padded[axis] - window[axis]) // grid.stride[axis] + 1 for axis in (0, 1))
    arguments.shape((rows, columns, *blocks, spec.block_length), _ITEM)
    # A lone window has no stride to meet.
    stride = [grid.stride[axis] if count > 1 else spec.block_stride[axis] for axis, count in enumerate((rows, columns))]
    if planning.windows_lie_apart(spec, blocks, (stride[0], stride[1]), (rows, columns)):
        return DescriptorPlan((), (rows, columns), ())

    fine, (step, dilation) = planning.common_pitch(spec, (stride[0], stride[1]))
    grids, (height, width) = planning.image_grids(size, fine, grid.padding, budget)[0], fine.block_grid(padded)
    row, column, moves = width, 1, []
    shape, within = _cells_by_column(spec)
    if rows * columns * math.prod(blocks) > 4 * height * width:
        # Turned once, the blocks down a window's column are one run of memory.
        moves.append(_turning(1, (height, width), spec))
        row, column, shape, within = 1, height, (spec.block_length,), (_ITEM,)
    apart = (row * step[0], column * step[1], column * dilation[1], row * dilation[0])
    strides = (*(count * spec.block_length * _ITEM for count in apart), *within)
    moves.append(map_axes((rows, columns, *blocks[::-1], *shape), strides, _ITEM))
    return DescriptorPlan(grids, (rows, columns), tuple(moves))


def at_corners(source: Operand, view: View, spec: HogSpec, blocks: Pair, padding: Pair, corners: Table) -> Any:
    """Return the descriptors of the windows whose (top, left) `corners` are given, end to end."""
    with source.backend.temporary(view, (len(corners), *blocks, spec.block_length), np.float32) as made:
        window_blocks(source, view, spec, padding, corners, made)
        return _moved(source, made, _turning(len(corners), blocks, spec))


def _cells_by_column(spec: HogSpec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (*spec.cells[::-1], spec.bins), (spec.bins * _ITEM, spec.cells[1] * spec.bins * _ITEM, _ITEM)


def _turning(count: int, grid: Pair, spec: HogSpec) -> Mapping:
    """Swap rows and columns, of the blocks in `count` grids and of the cells in each block."""
    (rows, columns), block, (shape, within) = grid, spec.block_length * _ITEM, _cells_by_column(spec)
    return map_axes((count, columns, rows, *shape), (rows * columns * block, block, columns * block, *within), _ITEM)


def _moved(source: Operand, values: View, mapping: Mapping) -> Any:
    moved = source.empty((mapping.size,), np.float32)
    source.backend.const(values, mapping, moved.view)
    return moved.array
