"""Resampling on the GPU. Taps are worked out once for each row and column, and kept in a table.

The CPU sums the same taps in the same order, since one rounding can change which colour channel wins.

A loop over a run of taps costs several times its arithmetic. So short runs are padded with zero weights to a common
length, their *reach*, for which the sum is written out. A reach of 0 stands for runs of any length.
"""

from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.runtime.kernels import Ptr, cuda, device_function
from visionops.cuda.runtime.scalars import float32, int32, int64, uint8, uint16, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar import borders, resampling
from visionops.structures.device_memory import Pointer

border_run = device_function(borders.border_run)
taps = device_function(resampling.taps)

MOST_REACH = 4
_RUN_ITEMS = 4  # one is spare, which makes an entry's address a shift
_LIFT, _SECOND_LIFT = float32(2.0**100), float32(2.0**49)

Colour = tuple[float32, float32, float32]


class Run(NamedTuple):
    """An entry of the table."""

    first: int32
    length: int32
    reach: int32
    weights: tuple[Any, Any, Any, Any]  # one for each tap or, at a reach of 0, for the head, the middle and the tail


def new_table(scope: StreamScope, entries: int, real: Any = np.float32) -> tuple[Pointer, Pointer]:
    """Return room for the integers and for the weights."""
    return scope.allocate(_RUN_ITEMS * entries, np.int32), scope.allocate(MOST_REACH * entries, real)


@device_function
def write_run(runs: Ptr, weights: Ptr, entry: int, run: resampling.Taps, reach: int, source: int) -> None:
    """Padding goes before the taps where it would pass the end of the `source` samples."""
    first = min(run.first, source - reach)
    runs[_RUN_ITEMS * entry], runs[_RUN_ITEMS * entry + 1], runs[_RUN_ITEMS * entry + 2] = first, run.length, reach
    length = run.length if reach else 3
    for slot in range(MOST_REACH):
        tap = first + slot - run.first
        weight = run.head if tap == 0 else run.tail if tap == length - 1 else run.middle
        weights[MOST_REACH * entry + slot] = weight if 0 <= tap < length else 0.0


@device_function
def run_at(runs: Ptr, weights: Ptr, entry: int) -> Run:
    i, j = _RUN_ITEMS * entry, MOST_REACH * entry
    return Run(runs[i], runs[i + 1], runs[i + 2], (weights[j], weights[j + 1], weights[j + 2], weights[j + 3]))


@device_function
def weight_of(run: Run, tap: int32) -> Any:
    """Return a tap's weight, at a reach of 0."""
    return run.weights[0] if tap == 0 else run.weights[2] if int32(tap + 1) == run.length else run.weights[1]


@device_function
def blend(pixels: Ptr, at: int, row_items: int, skip: int, down: Run, across: Run) -> Any:
    """Return one channel of a pixel, at a reach of 0. Its first tap is item `at`, and pixels are `skip` items apart."""
    real = type(down.weights[0])
    total, left = real(0), across.length
    while left > 0:  # four columns share each loop over the rows
        a = b = c = d = real(0)
        item, below, weight = at, down.length, down.weights[0]
        while below > 0:
            a = cuda.fma(weight, real(pixels[item]), a)
            b = cuda.fma(weight, real(pixels[item + skip]), b) if left > 1 else b
            c = cuda.fma(weight, real(pixels[item + 2 * skip]), c) if left > 2 else c
            d = cuda.fma(weight, real(pixels[item + 3 * skip]), d) if left > 3 else d
            item, below = item + row_items, int32(below - 1)
            weight = down.weights[2] if below == 1 else down.weights[1]
        head, middle, tail, _ = across.weights
        total = cuda.fma(head if left == across.length else tail if left == 1 else middle, a, total)
        total = cuda.fma(tail if left == 2 else middle, b, total)
        total = cuda.fma(tail if left == 3 else middle, c, total)
        total = cuda.fma(tail if left == 4 else middle, d, total)
        at, left = at + 4 * skip, int32(left - 4)
    return total


@device_function
def _short_column(pixels: Ptr, at: int, row_items: int, reach: int, down: Run) -> float32:
    total = lifted(down.weights[0], pixels, 0) * unconverted(pixels[at])
    for y in range(1, reach):
        total = cuda.fma(lifted(down.weights[y], pixels, 0), unconverted(pixels[at + y * row_items]), total)
    return total


@device_function
def unconverted(pixel: Any) -> Any:
    """Converting an integer is slow, but as they are its bits make a float32 of 2**-149 times its value."""
    if isinstance(pixel, (uint8, uint16)):
        return uint32(pixel).view(float32)  # type: ignore[attr-defined]
    return pixel


@device_function
def lifted(weight: Any, pixels: Ptr, axis: int) -> Any:
    """Return a weight down or across, scaled so that the two undo `unconverted`. That changes no rounding."""
    return weight * (_SECOND_LIFT if axis else _LIFT) if isinstance(pixels[0], (uint8, uint16)) else weight


@device_function
def _channel(pixels: Ptr, at: int, row_items: int, skip: int, reach: int, down: Run, across: Run) -> float32:
    if reach == 0:
        return blend(pixels, at, row_items, skip, down, across)
    if reach == 1:
        return float32(pixels[at])
    total = lifted(across.weights[0], pixels, 1) * _short_column(pixels, at, row_items, reach, down)
    for x in range(1, reach):
        column = _short_column(pixels, at + x * skip, row_items, reach, down)
        total = cuda.fma(lifted(across.weights[x], pixels, 1), column, total)
    return total


@device_function
def sample(pixels: Ptr, image: int, row_items: int32, channels: int, reach: int, down: Run, across: Run) -> Colour:
    """Return a pixel of the image that starts at item `image`. `channels` and `reach` must be constants."""
    at = image + across.first * channels + int64(uint32(down.first) * uint32(row_items))
    first = _channel(pixels, at, row_items, channels, reach, down, across)
    if channels == 1:
        return first, first, first
    second = _channel(pixels, at + 1, row_items, channels, reach, down, across)
    return first, second, _channel(pixels, at + 2, row_items, channels, reach, down, across)
