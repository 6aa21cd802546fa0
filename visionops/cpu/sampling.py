"""Resampling one output row at a time: down the columns into a line, then across it.

The GPU sums the same taps in the same order, since one rounding can change which colour channel wins.
"""

from typing import Any, NamedTuple

from visionops import rules
from visionops.cpu.kernel import Array, helper
from visionops.cpu.simd import LANES, Vec, fma, gather, gather4, item, load, splat, store

inside = helper(rules.inside)
taps = helper(rules.taps)


class Columns(NamedTuple):
    """Which items of a line make each output column. Tap k of column x is at ``k * width + x``."""

    offsets: Array
    weights: Array
    width: int  # a multiple of LANES
    depth: int  # taps a column
    start: int  # the items of a source row that the line holds
    stop: int
    lead: int  # zeros before them, at which unused taps point: a zero weight alone would spread NaN


def most_taps(source: int, target: int) -> int:
    """An upper bound on the taps of one output sample."""
    return source // target + 2


def line_length(columns: int, channels: int) -> int:
    """The room that a line needs for a source row."""
    return (columns + 1) * channels + 2 * LANES


@helper
def tap_weight(run: rules.Taps, tap: int) -> float:
    if tap == 0:
        return run.head
    return run.tail if tap == run.length - 1 else run.middle


@helper
def plan_columns(
    offsets: Array,
    weights: Array,
    left: int,
    width: int,
    source: int,
    target: int,
    channels: int,
    sampling: Any,
) -> Columns:
    """Fill the tables for `width` columns from `left` on, which may lie in the border."""
    depth, first, last = 0, source, 0
    for x in range(width):
        run = taps(inside(left + x, target, sampling.border), source, target, sampling.resampling)
        first, last = min(first, run.first), max(last, run.first + run.length)
        while depth < run.length:
            for place in range(depth * width, (depth + 1) * width):
                offsets[place], weights[place] = -1, 0
            depth += 1
        for tap in range(run.length):
            offsets[tap * width + x] = run.first + tap
            weights[tap * width + x] = tap_weight(run, tap)
    lead = (channels + LANES - 1) // LANES * LANES
    for place in range(depth * width):
        offsets[place] = 0 if offsets[place] < 0 else lead + (offsets[place] - first) * channels
    return Columns(offsets, weights, width, depth, first * channels, last * channels, lead)


@helper
def blend_rows(
    pixels: Array, image: int, row_items: int, run: rules.Taps, columns: Columns, line: Array
) -> None:
    """Fill `line` with the weighted sum of the source rows in `run`; the image starts at item `image`."""
    real = line.dtype.type
    origin = image + run.first * row_items + columns.start
    count = columns.stop - columns.start
    head, middle, tail = real(run.head), real(run.middle), real(run.tail)
    for i in range(0, columns.lead, LANES):
        store(line, i, splat(real(0)))
    store(line, columns.lead + count, splat(real(0)))
    if count < 4 * LANES:
        for i in range(count):
            total = real(0)
            for tap in range(run.length):
                total = fma(real(tap_weight(run, tap)), item(pixels, origin + tap * row_items + i), total)
            line[columns.lead + i] = total
        return
    for start in range(0, count, 4 * LANES):
        i = min(start, count - 4 * LANES)  # the last step overlaps rather than read past the image
        at = origin + i
        a, b = head * load(pixels, at), head * load(pixels, at + LANES)
        c, d = head * load(pixels, at + 2 * LANES), head * load(pixels, at + 3 * LANES)
        for remaining in range(run.length - 1, 0, -1):
            at += row_items
            weight = splat(tail if remaining == 1 else middle)
            a, b = fma(weight, load(pixels, at), a), fma(weight, load(pixels, at + LANES), b)
            c, d = fma(weight, load(pixels, at + 2 * LANES), c), fma(weight, load(pixels, at + 3 * LANES), d)
        store(line, columns.lead + i, a)
        store(line, columns.lead + i + LANES, b)
        store(line, columns.lead + i + 2 * LANES, c)
        store(line, columns.lead + i + 3 * LANES, d)


@helper
def blend_grey(line: Array, columns: Columns, x: int) -> Vec:
    """Return eight output pixels from `x` on."""
    total = load(columns.weights, x) * gather(line, columns.offsets, x)
    at = x
    for _ in range(columns.depth - 1):
        at += columns.width
        total = fma(load(columns.weights, at), gather(line, columns.offsets, at), total)
    return total


@helper
def blend_channels(line: Array, columns: Columns, x: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Return four adjacent channels of eight output pixels from `x` on."""
    weight = load(columns.weights, x)
    p, q, r, s = gather4(line, columns.offsets, x)
    a, b, c, d = weight * p, weight * q, weight * r, weight * s
    at = x
    for _ in range(columns.depth - 1):
        at += columns.width
        weight = load(columns.weights, at)
        p, q, r, s = gather4(line, columns.offsets, at)
        a, b, c, d = fma(weight, p, a), fma(weight, q, b), fma(weight, r, c), fma(weight, s, d)
    return a, b, c, d
