"""Contrast stretching for 16-bit images that use little of their range, as 10-bit, 12-bit and thermal sensors do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.views import View, restride

_WHITE = 65535
_WIDENED_STEP = 257  # between the values of 8-bit data that was scaled to 16 bits
_SAMPLES = 64  # along each side
_FENCE = 3  # spans of the middle 98% of values. What lies further out is a stuck pixel or a flame, and is clipped


def stretched(source: Operand, images: View) -> tuple[Operand, View]:
    """Return (N, rows, columns, channels) images, each uint16 one spread over its range if it uses under half."""
    if images.dtype != np.uint16 or not images.size:
        return source, images
    ranges = np.array([_used_range(values) for values in _samples(source, images)], np.float32)
    if (ranges == (0, _WHITE)).all():
        return source, images
    result = source.empty(images.shape, np.uint16)
    source.backend.stretch(images, ranges[:, 0].copy(), _WHITE / (ranges[:, 1] - ranges[:, 0]), result.view)
    return result, result.view


def stretched_picture(pixels: NDArray[Any]) -> NDArray[Any]:
    """As `stretched`, for one grey or RGB host image."""
    source = operand(np.atleast_3d(pixels)[None], "image")
    return stretched(source, source.view)[1].reshape(pixels.shape)


def _samples(source: Operand, images: View) -> NDArray[np.uint16]:
    """Return a row of values for each image, from a grid of its pixels."""
    (count, rows, columns, channels), strides = images.shape, images.strides
    down, across = (max(side // _SAMPLES, 1) | 1 for side in (rows, columns))  # an odd step meets both fields
    shape = (count, -(-rows // down), -(-columns // across), channels)
    grid = restride(images, shape, (strides[0], strides[1] * down, strides[2] * across, strides[3]))
    return source.backend.download(grid).reshape(count, -1)


def _used_range(values: NDArray[np.uint16]) -> tuple[int, int]:
    """Return the values that become black and white."""
    if not (values % _WIDENED_STEP).any():  # it must give what its 8-bit original gives
        return 0, _WHITE
    values = np.sort(values)
    low, high = int(values[len(values) // 100]), int(values[-1 - len(values) // 100])
    if low < high:
        reach = _FENCE * (high - low)
        values = values[(values >= max(low - reach, 0)) & (values <= min(high + reach, _WHITE))]
    low, high = int(values[0]), int(values[-1])
    return (low, high) if 0 < high - low < _WHITE // 2 else (0, _WHITE)
