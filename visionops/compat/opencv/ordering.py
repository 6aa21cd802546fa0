"""Blocks put in OpenCV's order: windows along a row first, but blocks and cells down a column first."""

import math
from typing import Any

import numpy as np

from visionops import arguments, planning
from visionops.arguments import Pair, size_text
from visionops.axes import map_axes
from visionops.compat.opencv.inputs import WindowGrid
from visionops.ops.arrays import Operand, View
from visionops.ops.hog import grid_blocks, window_blocks
from visionops.ops.outputs import produce
from visionops.pyramid import Table
from visionops.spec import HogSpec

_ITEM = 4


def on_grid(source: Operand, view: View, spec: HogSpec, blocks: Pair, grid: WindowGrid) -> Any:
    """Return the descriptors of all windows of `blocks` blocks, end to end."""
    window, padded = spec.extent(blocks), grid.padded(view.shape[1:3])
    if padded[0] < window[0] or padded[1] < window[1]:
        raise ValueError(
            f"img must hold a window of {size_text(window)} pixels (rows x columns), "
            f"got {size_text(padded)} with its padding"
        )
    rows, columns = ((padded[axis] - window[axis]) // grid.stride[axis] + 1 for axis in (0, 1))
    arguments.shape((rows, columns, *blocks, spec.block_length), _ITEM)
    if planning.windows_lie_apart(spec, blocks, grid.stride, (rows, columns)):
        corners = np.indices((rows, columns)).reshape(2, -1).T * grid.stride - grid.padding
        return at_corners(source, view, spec, blocks, grid.padding, corners)

    fine, (step, dilation) = planning.common_pitch(spec, grid.stride)
    made = grid_blocks(source, view, fine, grid.padding)
    _, height, width, length = made.view.shape
    # Turned once, the blocks down a window's column are one run of memory.
    turned = source.empty((width, height, length), np.float32)
    _turn(source, made.view, spec, turned.view)
    row, column = length * _ITEM, height * length * _ITEM
    shape = (rows, columns, blocks[1], blocks[0], length)
    mapping = map_axes(shape, (row * step[0], column * step[1], column * dilation[1], row * dilation[0], _ITEM), _ITEM)
    return produce(
        source, None, (math.prod(shape),), np.float32, lambda out: source.backend.const(turned.view, mapping, out)
    )


def at_corners(source: Operand, view: View, spec: HogSpec, blocks: Pair, padding: Pair, corners: Table) -> Any:
    """Return the descriptors of the windows whose (top, left) `corners` are given, end to end."""
    made = window_blocks(source, view, spec, blocks, padding, corners)
    return produce(source, None, (made.view.size,), np.float32, lambda out: _turn(source, made.view, spec, out))


def _turn(source: Operand, grids: View, spec: HogSpec, out: View) -> None:
    """Swap rows and columns, of the blocks in contiguous (N, rows, columns, n) `grids` and of the cells in each."""
    count, rows, columns, length = grids.shape
    shape = (count, columns, rows, *spec.cells[::-1], spec.bins)
    items = (rows * columns * length, length, columns * length, spec.bins, spec.cells[1] * spec.bins, 1)
    source.backend.const(grids, map_axes(shape, tuple([_ITEM * step for step in items]), _ITEM), out)
