"""Finding how to stretch 16-bit images that use little of their range, without waiting for the GPU."""

from typing import Any

import numpy as np

from visionops.cuda.copy import item_strides
from visionops.cuda.hog.strips import Planes
from visionops.cuda.reductions import WARP, warp_sum
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar import pixel_values
from visionops.scalar.pixel_values import TAIL, WHITE, WIDENED_STEP
from visionops.structures.device_memory import DeviceView, Pointer

fences = device_function(pixel_values.fences)
black_and_gain = device_function(pixel_values.black_and_gain)

_DIGITS = 256
_THREADS = 2 * _DIGITS  # one for each digit of the low and of the high end
_WARPS = _THREADS // WARP
_ROW_THREADS, _ROWS = 64, 4  # a thread has the loads of so many rows in flight
_HELD = 3 * _ROWS


def _for_each_sample(visit: Any) -> Any:
    """Return what folds ``visit(value, state, given)`` over this thread's share of its block's image."""

    @device_function
    def fold(samples: Planes, state: Any, given: Any) -> Any:
        thread, start, values = cuda.threadIdx.x, cuda.blockIdx.x * samples.image_step, cuda.local.array(_HELD, int32)
        for x in range(thread % _ROW_THREADS, samples.columns, _ROW_THREADS):
            for top in range(thread // _ROW_THREADS * _ROWS, samples.rows, _THREADS // _ROW_THREADS * _ROWS):
                for i in range(_HELD):
                    y, channel = top + i // 3, i % 3
                    at = start + y * samples.row_step + x * samples.column_step + channel * samples.channel_step
                    values[i] = int32(samples.pixels[at]) if y < samples.rows and channel < samples.channels else -1
                for i in range(_HELD):
                    if values[i] >= 0:
                        state = visit(values[i], state, given)
        return state

    return fold


@_for_each_sample
@device_function
def _count_digits(value: int32, rests: uint32, given: Any) -> uint32:
    """Count the value's next digit for each end whose earlier digit it shares."""
    counts, shift, low, high = given
    digit = value >> shift & _DIGITS - 1
    if value >> shift + 8 == low:
        cuda.atomic.add(counts, digit, 1)
    if value >> shift + 8 == high:
        cuda.atomic.add(counts, _DIGITS + digit, 1)
    return uint32(rests | uint32(value) % uint32(WIDENED_STEP))


@_for_each_sample
@device_function
def _widen(value: int32, ends: tuple[int32, int32], limits: tuple[int, int]) -> tuple[int32, int32]:
    return (min(ends[0], value), max(ends[1], value)) if limits[0] <= value <= limits[1] else ends


@device_function
def _counted_before(counts: Any, thread: int32, totals: Any) -> int32:
    """Return the samples with a lower digit than this thread's. Every thread must call."""
    total, before = warp_sum(counts[thread], WARP), int32(0)
    if thread % WARP == 0:
        totals[thread // WARP] = total
    cuda.syncthreads()
    for warp in range(thread // _DIGITS * _DIGITS // WARP, thread // WARP):
        before = int32(before + totals[warp])
    for other in range(thread - thread % WARP, thread):
        before = int32(before + counts[other])
    return before


@kernel
def _stretches(samples: Planes, tail: int32, last: int32, out: Ptr) -> None:
    """A thread block selects the samples of one image at ranks `tail` and `last`, a byte at a time."""
    counts, found = cuda.shared.array(_THREADS, int32), cuda.shared.array((2, 2), int32)
    totals = cuda.shared.array(_WARPS, int32)
    thread, rests = int32(cuda.threadIdx.x), uint32(0)
    end, rank = thread // _DIGITS, int32(tail if thread < _DIGITS else last)
    low = high = int32(0)
    for shift in range(8, -1, -8):
        counts[thread] = 0
        cuda.syncthreads()
        rests = _count_digits(samples, rests, (counts, shift, low, high))
        cuda.syncthreads()
        before = _counted_before(counts, thread, totals)
        if before <= rank < before + counts[thread]:
            found[end, 0], found[end, 1] = thread % _DIGITS, rank - before
        cuda.syncthreads()
        low, high, rank = int32(low << 8 | found[0, 0]), int32(high << 8 | found[1, 0]), found[end, 1]
    counts[thread] = WHITE if thread == 0 else 0
    widened = cuda.syncthreads_or(int32(rests)) == 0
    ends = _widen(samples, (low, high), fences(low, high))
    cuda.atomic.min(counts, 0, ends[0])
    cuda.atomic.max(counts, 1, ends[1])
    cuda.syncthreads()
    if thread == 0:
        at = 2 * cuda.blockIdx.x
        out[at], out[at + 1] = black_and_gain(0, WHITE) if widened else black_and_gain(counts[0], counts[1])


def stretches(scope: StreamScope, images: DeviceView) -> Pointer:
    """Return the black and the gain of each of the uint16 (N, rows, columns, channels) `images`."""
    (count, rows, columns, channels), steps = images.shape, item_strides(images)
    down, across = pixel_values.sample_step(rows), pixel_values.sample_step(columns)
    grid = blocks_for(rows, down), blocks_for(columns, across), channels
    samples = Planes(images.pointer, steps[0], steps[1] * down, steps[2] * across, steps[3], *grid)
    total, out = grid[0] * grid[1] * channels, scope.allocate(2 * count, np.float32)
    _stretches.launch(scope, (count, 1), _THREADS, samples, total // TAIL, total - 1 - total // TAIL, out)
    return out
