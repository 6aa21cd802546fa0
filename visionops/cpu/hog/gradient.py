"""From resampled pixels to orientation votes, a row at a time."""

import numpy as np

from visionops.cpu.hog.histogram import TARGETS, BlockGeometry
from visionops.cpu.runtime.access import item, load_wide, store
from visionops.cpu.runtime.kernels import Array, helper, keep_apart
from visionops.cpu.runtime.simd import WIDE, Vec, absolute, floor, fma, fused, maximum, minimum, select, sqrt, zip_fours
from visionops.scalar import orientation

_C1, _C3, _C5, _C7 = orientation.ARCTANGENT_TURNS
opencv_position = helper(orientation.position_finder(fused))
split_vote = helper(orientation.vote_splitter(floor))

_NUMBERS = np.arange(WIDE, dtype=np.float32)
_WITHIN_EIGHT = _NUMBERS % 8
_Gradient = tuple[Vec, Vec, Vec]


@helper
def _difference(ring: Array, rows: tuple[int, int, int], at: int) -> _Gradient:
    above, here, below = rows
    dx = load_wide(ring, here + at + 2) - load_wide(ring, here + at)
    dy = load_wide(ring, below + at + 1) - load_wide(ring, above + at + 1)
    # No fma: rounding each product, as OpenCV does, decides which channel is strongest.
    return dx, dy, dx * dx + dy * dy


@helper
def _stronger(first: _Gradient, second: _Gradient) -> _Gradient:
    """The first wins a tie."""
    wins = second[2] > first[2]
    return select(wins, second[0], first[0]), select(wins, second[1], first[1]), maximum(second[2], first[2])


@helper
def _put(out: Array, count: int, x: int, values: _Gradient) -> None:
    store(out, x, values[0])
    store(out, count + x, values[1])
    store(out, 2 * count + x, values[2])


@helper
def strongest_gradients(
    ring: Array, slot: int, width: int, channels: int, tie: int, count: int, out: Array, reverse: bool
) -> None:
    """Write `count` of dx, then of dy, then of their squared length. Column x is item x + 1 of a plane.

    The row above is in ring slot ``slot % 3``, and the row itself and the one below follow it. The first of equally
    strong channels wins, and from column `tie` on the last; `reverse` swaps those two.
    """
    keep_apart()
    size = channels * width
    rows = (slot % 3 * size, (slot + 1) % 3 * size, (slot + 2) % 3 * size)
    if channels == 1:
        for x in range(0, count, WIDE):
            _put(out, count, x, _difference(ring, rows, x))
        return
    first, last = (2 * width, 0) if reverse else (0, 2 * width)
    for x in range(0, count, WIDE):
        best = _stronger(_difference(ring, rows, first + x), _difference(ring, rows, width + x))
        _put(out, count, x, _stronger(best, _difference(ring, rows, last + x)))
    for x in range(max(tie, 0) // WIDE * WIDE, count, WIDE):
        best = _stronger(_difference(ring, rows, last + x), _difference(ring, rows, width + x))
        dx, dy, _ = _stronger(best, _difference(ring, rows, first + x))
        late = load_wide(_NUMBERS, 0) >= np.float32(tie - x)
        store(out, x, select(late, dx, load_wide(out, x)))
        store(out, count + x, select(late, dy, load_wide(out, count + x)))


@helper
def split_votes(gradients: Array, count: int, geometry: BlockGeometry, votes: Array, slots: Array) -> None:
    """Share each gradient's magnitude between two bins, using up `gradients`.

    `votes` gets four pixels' lower shares, then their upper ones. `slots` gets the place of the lower bin among the
    sums of eight columns. The loops are short because a processor can hold few instructions that wait for others.
    """
    keep_apart()
    period = np.float32(geometry.bins)
    turn = period if geometry.signed else period + period
    if geometry.exact:
        _fold_exactly(gradients, count, period, np.float32(geometry.scale))
    else:
        _fold(gradients, count, period, turn)
    _place(gradients, count, period, turn)
    columns = load_wide(_WITHIN_EIGHT, 0) * np.float32(geometry.column_pitch)
    for x in range(0, count, WIDE):
        below, lower, upper = split_vote(load_wide(gradients, x), load_wide(gradients, 2 * count + x))
        store(votes, 2 * x, zip_fours(lower, upper))
        store(slots, x, fma(below, TARGETS, columns))


@helper
def _fold(gradients: Array, count: int, period: np.float32, turn: np.float32) -> None:
    """Turn dx into a slope within -1..1, and dy into the bins to add to its arctangent."""
    across, down = np.float32(-0.5), turn * np.float32(0.25) - np.float32(0.5)
    backward = period - turn * np.float32(0.5)
    for x in range(0, count, WIDE):
        dx, dy = load_wide(gradients, x), load_wide(gradients, count + x)
        steep = absolute(dy) > absolute(dx)
        longer = select(steep, dy, dx)
        store(gradients, x, select(steep, 0.0 - dx, dy) / select(absolute(longer) > 0.0, longer, 1.0))
        store(gradients, count + x, select(steep, down, across) + select(longer < 0.0, backward, 0.0))


@helper
def _fold_exactly(gradients: Array, count: int, period: np.float32, scale: np.float32) -> None:
    """Do what `_fold` does by OpenCV's own slower steps, which leave no slope."""
    for x in range(count):
        position = opencv_position(item(gradients, x), item(gradients, count + x), scale)
        store(gradients, x, np.float32(0))
        store(gradients, count + x, position - period if position >= period else position)


@helper
def _place(gradients: Array, count: int, period: np.float32, turn: np.float32) -> None:
    """Turn the slope into a position from 0 to just under `period`, and the squared length into the magnitude."""
    c1, c3, c5, c7 = _C1 * turn, _C3 * turn, _C5 * turn, _C7 * turn
    last = period * np.float32(1 - 2.0**-24)
    for x in range(0, count, WIDE):
        slope = load_wide(gradients, x)
        square = slope * slope
        series = fma(fma(square, c7, c5), square * square, fma(square, c3, c1))
        position = fma(series, slope, load_wide(gradients, count + x))
        # The limit keeps even a NaN within the histogram.
        store(gradients, x, minimum(position + select(position < 0.0, period, 0.0), last))
        store(gradients, 2 * count + x, sqrt(load_wide(gradients, 2 * count + x)))
