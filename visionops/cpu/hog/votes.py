"""OpenCV's two votes for every pixel, on the CPU, as ``computeGradient`` returns them."""

from typing import NamedTuple

import numpy as np
from numba import prange

from visionops.cpu.copy import contiguous
from visionops.cpu.hog.gradient import opencv_position, split_vote, strongest_gradients
from visionops.cpu.runtime.access import item, store
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_near, next_worker, scratch, workers_for
from visionops.cpu.runtime.simd import WIDE, floor, sqrt
from visionops.cpu.sampling import border_run
from visionops.scalar import borders, orientation
from visionops.structures.spec import HogSpec

wrapped_bins = helper(orientation.wrapped_bins)

_TASK_ROWS = 32


class _Job(NamedTuple):
    image_rows: int
    image_columns: int
    channels: int
    top: int
    left: int
    rows: int  # of the result
    columns: int
    bins: int


def pixel_votes(image: Array, spec: HogSpec, top: int, left: int, votes: Array, slots: Array) -> None:
    """Fill contiguous float32 `votes` and uint8 `slots`, both (rows, columns, 2), from uint8 (rows, columns, channels).

    The results start `top` and `left` pixels into the image's mirrored border.
    """
    rows, columns = votes.shape[:2]
    job = _Job._make((*image.shape, top, left, rows, columns, spec.bins))
    workers = workers_for(-(-rows // _TASK_ROWS) if votes.size > 1 << 16 else 1)
    room = scratch(workers, (3 * image.shape[2] + 3) * (columns + 2 * WIDE))
    _votes(
        workers,
        contiguous(image).ravel(),
        job,
        spec.gamma,
        orientation.bin_scale(spec),
        room,
        votes.ravel(),
        slots.ravel(),
    )


@kernel
def _votes(
    queue: Out, workers: int, pixels: In, job: _Job, gamma: bool, scale: float, room: Out, votes: Out, slots: Out
) -> None:
    """A task is a strip of rows."""
    for _ in prange(workers):
        worker = next_worker(queue)
        _vote_strips(queue, worker, pixels, job, gamma, np.float32(scale), room[worker], votes, slots)


@helper
def _vote_strips(
    queue: Array,
    worker: int,
    pixels: Array,
    job: _Job,
    gamma: bool,
    scale: np.float32,
    room: Array,
    votes: Array,
    slots: Array,
) -> None:
    channels, rows, columns, bins = job.channels, job.rows, job.columns, job.bins
    count = -(-columns // WIDE) * WIDE
    width = count + WIDE
    gradients, ring = room[: 3 * count], room[3 * count :]
    while True:
        first = next_near(queue, worker, -(-rows // _TASK_ROWS)) * _TASK_ROWS
        if first >= rows:
            return
        for y in range(first - 2, min(first + _TASK_ROWS, rows)):
            row = border_run(y + 1 - job.top, job.image_rows, borders.REFLECT)[0]
            _load_row(
                pixels, row * job.image_columns * channels, job, width, gamma, ring[(y + 2) % 3 * channels * width :]
            )
            if y < first:
                continue
            strongest_gradients(ring, y, width, channels, columns // 4 * 4, count, gradients, False)
            # Three short loops vectorise, where one would not.
            for x in range(columns):
                store(gradients, x, opencv_position(item(gradients, x), item(gradients, count + x), scale))
            for x in range(columns):
                _, lower, upper = split_vote(item(gradients, x), sqrt(item(gradients, 2 * count + x)))
                store(votes, 2 * (y * columns + x), lower)
                store(votes, 2 * (y * columns + x) + 1, upper)
            for x in range(columns):
                slot, after = wrapped_bins(floor(item(gradients, x)), bins)
                store(slots, 2 * (y * columns + x), slot)
                store(slots, 2 * (y * columns + x) + 1, after)


@helper
def _load_row(pixels: Array, start: int, job: _Job, width: int, gamma: bool, planes: Array) -> None:
    channels, x = job.channels, 0
    while x < width:
        column, step, some = border_run(x - 1 - job.left, job.image_columns, borders.REFLECT)
        some, at = min(some, width - x), start + column * channels
        if step == 1 and channels == 3:  # a step that is known vectorises
            for i in range(some):
                for channel in range(3):
                    store(planes, channel * width + x + i, item(pixels, at + 3 * i + channel))
        else:
            for channel in range(channels):
                for i in range(some):
                    store(planes, channel * width + x + i, item(pixels, at + i * step * channels + channel))
        x += some
    if gamma:
        for i in range(channels * width):
            planes[i] = np.sqrt(planes[i])
