"""The gradients of a short strip down a column, read straight from an image of any strides."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from visionops.cuda.runtime.access import read
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function
from visionops.cuda.runtime.scalars import int32
from visionops.scalar import binning, maskfeat

sobel = device_function(maskfeat.sobel)

ROWS = 4  # pixels whose loads a thread has in flight
_COLUMN, _SIDES, _AROUND = ROWS + 2, 2 * ROWS, 3 * (ROWS + 2)


class Planes(NamedTuple):
    """Images, with steps in items."""

    pixels: Ptr
    image_step: int
    row_step: int
    column_step: int
    channel_step: int
    rows: int32
    columns: int32
    channels: int32


@device_function
def _prepare(values: Ptr, gamma: bool) -> None:
    """Turn invalid pixels to NaN, and take square roots if asked."""
    real = type(values[0])
    for i in range(len(values)):
        value = values[i]
        if gamma:
            value = real(math.sqrt(value)) if value >= 0 else real(math.nan)
        values[i] = value if abs(value) <= real(binning.LARGEST_PIXEL) else real(math.nan)


def strongest_finder(real: Any, exact: bool, strength: Callable[..., Any]) -> Any:
    """Return `strongest`, given what ranks two gradients. `exact` says that the pixels need no `_prepare`."""

    @device_function
    def strongest(planes: Planes, image: int, top: int32, x: int, reverse: bool, gamma: bool, dx: Any, dy: Any) -> None:
        """Find the central differences of each pixel's strongest channel. The first wins a tie, unless `reverse`."""
        column, sides, best = (
            cuda.local.array(_COLUMN, real),
            cuda.local.array(_SIDES, real),
            cuda.local.array(ROWS, real),
        )
        right = planes.column_step if 0 < x < planes.columns - 1 else 0
        at, step = image * planes.image_step + x * planes.column_step, planes.channel_step
        if reverse:
            at, step = at + (planes.channels - 1) * step, -step
        for k in range(ROWS):
            dx[k], dy[k], best[k] = 0, 0, -1
        for _ in range(planes.channels):
            for k in range(_COLUMN):
                place = at + max(min(int32(top + k - 1), int32(planes.rows - 1)), int32(0)) * planes.row_step
                read(planes.pixels, place, column, k, 1)
                if 0 < k <= ROWS:
                    read(planes.pixels, place - right, sides, 2 * k - 2, 1)
                    read(planes.pixels, place + right, sides, 2 * k - 1, 1)
            if not exact:
                _prepare(column, gamma)
                _prepare(sides, gamma)
            for k in range(ROWS):
                across = sides[2 * k + 1] - sides[2 * k]
                down = column[k + 2] - column[k] if 0 < top + k < planes.rows - 1 else real(0)
                rank = strength(across, down) if planes.channels > 1 else real(0)
                if not exact and math.isnan(across + down):  # no other channel may hide it
                    dx[k], dy[k], best[k] = math.nan, math.nan, math.inf
                elif rank > best[k]:
                    dx[k], dy[k], best[k] = across, down, rank
            at += step

    return strongest


def sobel_finder(real: Any, exact: bool) -> Any:
    """Return what has the arguments of `strongest`, and finds the Sobel gradients of one channel."""

    @device_function
    def sobels(planes: Planes, image: int, top: int32, x: int, reverse: bool, gamma: bool, dx: Any, dy: Any) -> None:
        around, step = cuda.local.array(_AROUND, real), planes.column_step
        at, last = image * planes.image_step + x * step, int32(planes.rows - 1)
        left, right = -step if x > 0 else step, step if x < planes.columns - 1 else -step
        for k in range(_COLUMN):
            row = int32(abs(int32(top + k - 1)))
            place = at + (row if row <= last else int32(last - 1)) * planes.row_step
            read(planes.pixels, place + left, around, 3 * k, 1)
            read(planes.pixels, place, around, 3 * k + 1, 1)
            read(planes.pixels, place + right, around, 3 * k + 2, 1)
        if not exact:
            _prepare(around, False)
        for k in range(ROWS):
            across, down = sobel(_three(around, k), _three(around, k + 1), _three(around, k + 2))
            dx[k], dy[k] = (
                (real(math.nan), real(math.nan)) if not exact and math.isnan(across + down) else (across, down)
            )

    return sobels


@device_function
def _three(values: Any, row: int) -> tuple[Any, Any, Any]:
    return values[3 * row], values[3 * row + 1], values[3 * row + 2]
