"""The rules of Felzenszwalb's HOG, in dlib's arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

BINS, CHANNELS = 18, 31
PLANES = BINS + 1  # of a cell: its bins, and then its energy
LEAST_CELLS = 3  # along an axis, since the outer ring is dropped

# dlib's nine directions are rounded to four decimals. These are the slopes halfway between neighbours, as rises and
# runs, so that their products with whole gradients are exact.
_RISE0, _RISE1, _RISE2, _RISE3 = map(np.float32, (603, 1737, 2660, 3264))
_RUN0, _RUN1, _RUN2, _RUN3 = map(np.float32, (3420, 3008, 2232, 1188))
_EPSILON, _CLIP, _HALF, _TEXTURE = map(np.float32, (1e-4, 0.2, 0.5, 0.2357))


def cell_count(length: int, cell: int) -> int:
    """Return the cells along an axis, with the outer two."""
    return (2 * length + cell) // (2 * cell)


def last_voter(length: int, cell: int) -> int:
    """Return the last pixel that votes along an axis. The first is pixel 1."""
    return min(length, cell_count(length, cell) * cell) - 2


def tie_column(columns: int, cell: int) -> int:
    """Before this column, where dlib's eight-wide loop ends, the last of equally strong channels wins."""
    return last_voter(columns, cell) // 8 * 8 + 1


def direction(dx: Any, dy: Any) -> Any:
    """Return the nearest of the 18 directions. A vertical gradient takes the lower of its two."""
    across, down = abs(dx), abs(dy)
    near = np.int32(down * _RUN0 > across * _RISE0) + np.int32(down * _RUN1 > across * _RISE1)
    turned = np.int32(near + np.int32(down * _RUN2 > across * _RISE2) + np.int32(down * _RUN3 > across * _RISE3))
    turned = np.int32(9 - turned) if (dx > 0 if dy < 0 else dx < 0) else turned
    turned = np.int32(turned + 9) if dy < 0 else turned
    return np.int32(0) if turned == BINS else turned


def compile_describer(jit: Callable[..., Any], read: Any, write: Any, root: Any, minimum: Any) -> Any:
    """Return `describe` for a device, on scalars or on vectors of neighbouring cells.

    `minimum` must give its second operand if that is NaN.
    """

    @jit
    def block_scale(cells: Any, corner: int, row_step: int) -> Any:
        upper, lower = read(cells, corner) + read(cells, corner + 1), read(cells, corner + row_step)
        return np.float32(1) / root(upper + (lower + read(cells, corner + row_step + 1)) + _EPSILON)

    @jit
    def clipped(value: Any, scales: Any) -> Any:
        a, b, c, d = value * scales[0], value * scales[1], value * scales[2], value * scales[3]
        return minimum(_CLIP, a), minimum(_CLIP, b), minimum(_CLIP, c), minimum(_CLIP, d)

    @jit
    def half_sum(four: Any) -> Any:
        return ((four[0] + four[1]) + (four[2] + four[3])) * _HALF

    @jit
    def describe(cells: Any, at: int, plane_step: int, row_step: int, out: Any, start: int, step: int) -> None:
        """Write the channels, `step` apart, of the cell whose first bin is item `at`."""
        energy = at + BINS * plane_step
        right = block_scale(cells, energy, row_step), block_scale(cells, energy - row_step, row_step)
        left = block_scale(cells, energy - 1, row_step), block_scale(cells, energy - row_step - 1, row_step)
        scales = right[0], right[1], left[0], left[1]
        a = b = c = d = right[0] - right[0]
        for k in range(BINS // 2):
            forward, backward = read(cells, at + k * plane_step), read(cells, at + (k + BINS // 2) * plane_step)
            one, other = clipped(forward, scales), clipped(backward, scales)
            write(out, start + k * step, half_sum(one))
            write(out, start + (k + BINS // 2) * step, half_sum(other))
            write(out, start + (k + BINS) * step, half_sum(clipped(forward + backward, scales)))
            a, b = a + (one[0] + other[0]), b + (one[1] + other[1])
            c, d = c + (one[2] + other[2]), d + (one[3] + other[3])
        write(out, start + (CHANNELS - 4) * step, a * _TEXTURE)
        write(out, start + (CHANNELS - 3) * step, b * _TEXTURE)
        write(out, start + (CHANNELS - 2) * step, c * _TEXTURE)
        write(out, start + (CHANNELS - 1) * step, d * _TEXTURE)

    return describe
