"""From resampled pixels to orientation votes, a row at a time."""

import numpy as np

from visionops import rules
from visionops.cpu.kernel import Array, helper
from visionops.cpu.sampling import Columns, blend_channels, blend_grey
from visionops.cpu.simd import (
    LANES,
    Vec,
    absolute,
    floor,
    fma,
    lane_numbers,
    load,
    maximum,
    minimum,
    select,
    splat,
    sqrt,
    store,
)

arctangent = helper(rules.arctangent)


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
    for x in range(0, width, LANES):
        a, b, c, _ = blend_channels(line, columns, x)
        store(ring, row + x, _tone(a, rounded, gamma))
        store(ring, row + width + x, _tone(b, rounded, gamma))
        store(ring, row + 2 * width + x, _tone(c, rounded, gamma))


@helper
def _difference(ring: Array, rows: tuple[int, int, int], at: int) -> tuple[Vec, Vec, Vec]:
    above, here, below = rows
    dx = load(ring, here + at + 2) - load(ring, here + at)
    dy = load(ring, below + at + 1) - load(ring, above + at + 1)
    # No fma: rounding each product, as OpenCV does, decides which channel is strongest.
    return dx, dy, dx * dx + dy * dy


@helper
def strongest_gradients(
    ring: Array, slot: int, width: int, channels: int, tie: int, count: int, out: Array
) -> None:
    """Write `count` of dx, then of dy, then of their squared length. Column x is item x + 1 of a plane.

    The row above is in ring slot ``slot % 3``, and the row itself and the one below follow it.
    """
    size = channels * width
    rows = (slot % 3 * size, (slot + 1) % 3 * size, (slot + 2) % 3 * size)
    for x in range(0, count, LANES):
        dx, dy, energy = _difference(ring, rows, x)
        if channels == 3:
            dx1, dy1, energy1 = _difference(ring, rows, width + x)
            dx2, dy2, energy2 = _difference(ring, rows, 2 * width + x)
            best = maximum(energy1, energy)
            second, third = energy1 > energy, energy2 > best
            if x + LANES > tie:
                late = lane_numbers() >= np.float32(tie - x)
                second, third = select(late, energy1 >= energy, second), select(late, energy2 >= best, third)
            dx, dy = select(third, dx2, select(second, dx1, dx)), select(third, dy2, select(second, dy1, dy))
            energy = maximum(energy2, best)
        store(out, x, dx)
        store(out, count + x, dy)
        store(out, 2 * count + x, energy)


@helper
def split_votes(
    gradients: Array, count: int, bins: int, signed: bool, votes: Array, slots: Array, row: int
) -> None:
    """Share each gradient between two bins. `slots` gets four times the first bin, `votes` the two shares."""
    last = splat(np.float32(bins - 1))
    period = splat(np.float32(bins))
    whole = splat(np.float32(1 if signed else 0.5))  # the turns that the bins span
    turn = period / whole
    for x in range(0, count, LANES):
        dx, dy = load(gradients, x), load(gradients, count + x)
        across, down = absolute(dx), absolute(dy)
        angle = arctangent(minimum(across, down) / (maximum(across, down) + rules.DIVISION_GUARD))
        angle = select(down > across, 0.25 - angle, angle)
        angle = select(dx < 0.0, 0.5 - angle, angle)
        position = fma(select(dy < 0.0, whole - angle, angle), turn, -0.5)
        below = floor(position)
        magnitude = sqrt(load(gradients, 2 * count + x))
        upper = magnitude * (position - below)
        store(votes, 2 * row * count + x, magnitude - upper)
        store(votes, (2 * row + 1) * count + x, upper)
        # The clamp keeps even a NaN within the histogram.
        store(
            slots,
            row * count + x,
            minimum(maximum(select(below < 0.0, below + period, below), 0.0), last) * 4.0,
        )
