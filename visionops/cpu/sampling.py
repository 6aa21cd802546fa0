"""Resampling one output row at a time: down the columns into a line, then across it.

The GPU sums the same taps in the same order, since one rounding can change which colour channel wins.
"""

from typing import Any, NamedTuple

from visionops.cpu.runtime.access import item, load, load_like, prefetch, store
from visionops.cpu.runtime.kernels import Array, helper
from visionops.cpu.runtime.lanes import gather, gather4
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, fma, joined, splat
from visionops.scalar import borders, resampling

border_run = helper(borders.border_run)
taps = helper(resampling.taps)

_STEP = 2 * WIDE


class Columns(NamedTuple):
    """Which items of a line make each output column. Tap k of column x is at ``k * width + x``."""

    offsets: Array
    weights: Array
    width: int  # a multiple of LANES
    depth: int  # taps a column
    start: int  # the items of a source row that the line holds
    stop: int
    lead: int  # zeros before them, at which unused taps point: a zero weight alone would spread NaN
    unscaled: bool


def table_length(width: int, source: int, narrowest: int) -> int:
    """The room that `plan_columns` needs for `width` columns of any level that is at least `narrowest` wide."""
    # A wider level can have the longer runs, if only the narrowest divides the source.
    return width * (resampling.most_taps(source, narrowest) + 1)


def line_length(columns: int, channels: int) -> int:
    """The room that a line needs for a source row."""
    return (columns + 1) * channels + 2 * LANES


@helper
def tap_weight(run: resampling.Taps, tap: int) -> float:
    if tap == 0:
        return run.head
    return run.tail if tap == run.length - 1 else run.middle


@helper
def plan_columns(
    offsets: Array, weights: Array, left: int, width: int, source: int, target: int, channels: int, sampling: Any
) -> Columns:
    """Fill the tables for `width` columns from `left` on, which may lie in the border."""
    depth, first, last = 0, source, 0
    for x in range(width):
        run = taps(border_run(left + x, target, sampling.border)[0], source, target, sampling.resampling)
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
    return Columns(offsets, weights, width, depth, first * channels, last * channels, lead, source == target)


@helper
def blend_rows(
    pixels: Array, image: int, row_items: int, run: resampling.Taps, ahead: int, columns: Columns, line: Array
) -> None:
    """Fill `line` with the weighted sum of the source rows in `run`.

    The image starts at item `image`. The rows `ahead` rows further down are asked for meanwhile, since a tile's
    rows are too short for the processor to see them coming.
    """
    real = line.dtype.type
    origin = image + run.first * row_items + columns.start
    count, lead, coming = columns.stop - columns.start, columns.lead, ahead * row_items
    for i in range(0, lead, LANES):
        store(line, i, splat(real(0)))
    store(line, lead + count, splat(real(0)))
    if count < _STEP:
        for i in range(count):
            total = real(0)
            for tap in range(run.length):
                weight = real(tap_weight(run, tap))
                total = fma(weight, real(item(pixels, origin + tap * row_items + i)), total)
            line[lead + i] = total
        return
    head, middle, tail = step_of(real(run.head)), real(run.middle), real(run.tail)
    last = (run.length - 1) * row_items
    for start in range(0, count, _STEP):
        i = min(start, count - _STEP)  # the last step overlaps rather than read past the image
        at = origin + i
        prefetch(pixels, at + coming)
        sums = head * load_like(pixels, at, head)
        if last:
            between = at + row_items
            while between < at + last:
                prefetch(pixels, between + coming)
                sums = fma(middle, load_like(pixels, between, head), sums)
                between += row_items
            prefetch(pixels, between + coming)
            sums = fma(tail, load_like(pixels, between, head), sums)
        store(line, lead + i, sums)


@helper
def step_of(value: float) -> Vec:
    """Return a step's worth of one weight."""
    half = joined(splat(value), splat(value))
    return joined(half, half)


@helper
def blend_grey(line: Array, columns: Columns, x: int) -> Vec:
    """Return eight output pixels from `x` on."""
    total = load(columns.weights, x) * gather(line, 0, columns.offsets, x)
    at = x
    for _ in range(columns.depth - 1):
        at += columns.width
        total = fma(load(columns.weights, at), gather(line, 0, columns.offsets, at), total)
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
