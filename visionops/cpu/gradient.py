"""From resampled pixels to orientation votes, a row at a time."""

import numpy as np

from visionops import rules
from visionops.cpu.access import item, load, store
from visionops.cpu.kernel import Array, helper
from visionops.cpu.sampling import Columns, blend_channels, blend_grey
from visionops.cpu.simd import (
    LANES,
    Vec,
    absolute,
    floor,
    fma,
    fused,
    lane_numbers,
    maximum,
    minimum,
    select,
    splat,
    sqrt,
)

arctangent = helper(rules.arctangent)
opencv_position = helper(rules.position_finder(fused))
split_vote = helper(rules.split_vote)

_Gradient = tuple[Vec, Vec, Vec]


@helper
def _tone(value: Vec, rounded: bool, gamma: bool) -> Vec:
    if rounded:
        value = floor(value + 0.5)
    return sqrt(value) if gamma else value


@helper
def sample_row(
    line: Array, columns: Columns, channels: int, rounded: bool, gamma: bool, ring: Array, slot: int
) -> None:
    """Finish resampling `line` into one plane a channel, in one of the ring's three slots."""
    width = columns.width
    row = slot * channels * width
    if channels == 1:
        for x in range(0, width, LANES):
            store(ring, row + x, _tone(blend_grey(line, columns, x), rounded, gamma))
        return
    if columns.depth == 2 and rounded and gamma:  # OpenCV's default, with its choices made outside the loop
        _sample_colour(line, columns, 2, True, True, ring, row)
    elif columns.unscaled and not rounded:
        _sample_colour(line, columns, 1, False, gamma, ring, row)
    else:
        _sample_colour(line, columns, columns.depth, rounded, gamma, ring, row)


@helper
def _sample_colour(
    line: Array, columns: Columns, depth: int, rounded: bool, gamma: bool, ring: Array, row: int
) -> None:
    for x in range(0, columns.width, LANES):
        a, b, c, _ = blend_channels(line, columns, depth, x)
        store(ring, row + x, _tone(a, rounded, gamma))
        store(ring, row + columns.width + x, _tone(b, rounded, gamma))
        store(ring, row + 2 * columns.width + x, _tone(c, rounded, gamma))


@helper
def _difference(ring: Array, rows: tuple[int, int, int], at: int) -> _Gradient:
    above, here, below = rows
    dx = load(ring, here + at + 2) - load(ring, here + at)
    dy = load(ring, below + at + 1) - load(ring, above + at + 1)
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
def strongest_gradients(ring: Array, slot: int, width: int, channels: int, tie: int, count: int, out: Array) -> None:
    """Write `count` of dx, then of dy, then of their squared length. Column x is item x + 1 of a plane.

    The row above is in ring slot ``slot % 3``, and the row itself and the one below follow it.
    """
    size = channels * width
    rows = (slot % 3 * size, (slot + 1) % 3 * size, (slot + 2) % 3 * size)
    if channels == 1:
        for x in range(0, count, LANES):
            _put(out, count, x, _difference(ring, rows, x))
        return
    for x in range(0, count, LANES):
        best = _stronger(_difference(ring, rows, x), _difference(ring, rows, width + x))
        _put(out, count, x, _stronger(best, _difference(ring, rows, 2 * width + x)))
    for x in range(max(tie, 0) // LANES * LANES, count, LANES):
        best = _stronger(_difference(ring, rows, 2 * width + x), _difference(ring, rows, width + x))
        dx, dy, _ = _stronger(best, _difference(ring, rows, x))
        late = lane_numbers() >= np.float32(tie - x)
        store(out, x, select(late, dx, load(out, x)))
        store(out, count + x, select(late, dy, load(out, count + x)))


@helper
def fold_to_octant(gradients: Array, count: int, signed: bool) -> None:
    """Turn each gradient into a slope within -1..1, the turns to add to its arctangent, and the magnitude."""
    whole = splat(np.float32(1 if signed else 0.5))  # the turns that the bins span
    for x in range(0, count, LANES):
        dx, dy = load(gradients, x), load(gradients, count + x)
        steep = absolute(dy) > absolute(dx)
        longer = select(steep, dy, dx)
        slope = select(steep, 0.0 - dx, dy) / select(absolute(longer) > 0.0, longer, 1.0)
        axis = select(steep, splat(np.float32(0.25)), 0.0)
        axis = select(longer < 0.0, axis + (whole - 0.5), axis)
        _put(gradients, count, x, (slope, axis, sqrt(load(gradients, 2 * count + x))))


@helper
def split_votes(gradients: Array, count: int, bins: int, signed: bool, votes: Array, slots: Array, row: int) -> None:
    """Share each magnitude between two bins. `slots` gets four times the first bin, `votes` the two shares."""
    last = splat(np.float32(bins - 1))
    period = splat(np.float32(bins))
    turn = period if signed else period + period
    for x in range(0, count, LANES):
        axis = fma(load(gradients, count + x), turn, -0.5)
        position = fma(arctangent(load(gradients, x)), turn, axis)
        below, magnitude = floor(position), load(gradients, 2 * count + x)
        upper = magnitude * (position - below)
        store(votes, 2 * row * count + x, magnitude - upper)
        store(votes, (2 * row + 1) * count + x, upper)
        # The clamp keeps even a NaN within the histogram.
        first = minimum(maximum(select(below < 0.0, below + period, below), 0.0), last)
        store(slots, row * count + x, first * 4.0)


@helper
def split_votes_exactly(
    gradients: Array, count: int, bins: int, scale: float, votes: Array, slots: Array, row: int
) -> None:
    """Do what `fold_to_octant` and `split_votes` do, by OpenCV's own slower steps."""
    for x in range(count):
        position = opencv_position(item(gradients, x), item(gradients, count + x), np.float32(scale))
        lower, upper, slot, _ = split_vote(position, item(gradients, 2 * count + x), bins)
        store(votes, 2 * row * count + x, lower)
        store(votes, (2 * row + 1) * count + x, upper)
        store(slots, row * count + x, 4 * slot)
