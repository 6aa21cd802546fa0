"""Resampling across a line where neighbouring results have neighbouring taps: in enlarging, or in shrinking a little.

A vector of results then finds each tap within a few vectors of the line, and a permutation is far quicker than a
gather. The sums are those of `visionops.cpu.sampling`, in the same order.
"""

from typing import NamedTuple

from visionops.cpu.runtime.access import after, item, loader, store
from visionops.cpu.runtime.kernels import Array, helper, keep_apart
from visionops.cpu.runtime.lanes import picker
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, floor, fma, has_avx512, select
from visionops.cpu.sampling import Columns

WIDTH = WIDE if has_avx512() else LANES
ROWS = 4  # that share one reading of the tables
_MOST_WINDOWS = 3
OVERHANG = _MOST_WINDOWS * WIDE  # what a tap may read past the end of a line
_LEAST_ROWS = 100  # of one worker, which repay the making of the tables
_MOST_ENTRIES = 1 << 18  # beyond this the tables leave the cache
_load, _pick = loader(WIDTH), picker(WIDTH)


class NearColumns(NamedTuple):
    """For each vector of results and each tap in turn: where its values start in the line, and each lane's own."""

    starts: Array
    offsets: Array
    weights: Array
    depth: int
    windows: int  # the vectors of the line that a tap can span, or 0 if that is too many


def table_length(taps: int, channels: int, source: int, target: int, rows: int) -> int:
    """The room for each table of `NearColumns`, where those of `Columns` need `taps`, or 0 if they would not help."""
    is_near = source < _MOST_WINDOWS * target
    return 2 * taps * channels if is_near and rows >= _LEAST_ROWS and taps * channels <= _MOST_ENTRIES else 0


@helper
def plan_near(
    columns: Columns, channels: int, items: int, starts: Array, offsets: Array, weights: Array
) -> NearColumns:
    """Fill the tables for a row of `items` values, of which the last vector overlaps the one before."""
    span, entry = 0 if items >= WIDTH else _MOST_WINDOWS * WIDTH, 0
    for first in range(0, items, WIDTH):
        for tap in range(columns.depth if span < _MOST_WINDOWS * WIDTH else 0):
            x, channel = divmod(min(first, items - WIDTH), channels)
            low, high = 1 << 62, 0
            for at in range(entry * WIDTH, (entry + 1) * WIDTH):
                weights[at] = columns.weights[tap * columns.width + x]
                offsets[at] = columns.offsets[(tap if weights[at] > 0 else 0) * columns.width + x] + channel
                low, high = min(low, offsets[at]), max(high, offsets[at])
                x, channel = (x, channel + 1) if channel + 1 < channels else (x + 1, 0)
            for at in range(entry * WIDTH, (entry + 1) * WIDTH):
                offsets[at] -= low
            starts[entry], span, entry = low, max(span, high - low), entry + 1
    return NearColumns(
        starts, offsets, weights, columns.depth, span // WIDTH + 1 if span < _MOST_WINDOWS * WIDTH else 0
    )


@helper
def blend_near(lines: Array, rows: int, near: NearColumns, items: int, rounded: bool, out: Array) -> None:
    """Write `rows` rows of results to `out`. `lines` has room for `ROWS` lines."""
    keep_apart()
    if near.windows == 1 and near.depth == 2:  # with constants, the loops within are written out
        _blend(lines, rows, near, 1, 2, items, rounded, out)
    elif near.windows < _MOST_WINDOWS:
        _blend(lines, rows, near, 2, near.depth, items, rounded, out)
    else:
        _blend(lines, rows, near, _MOST_WINDOWS, near.depth, items, rounded, out)


@helper
def _blend(
    lines: Array, rows: int, near: NearColumns, windows: int, depth: int, items: int, rounded: bool, out: Array
) -> None:
    """Past the last row, that row is repeated."""
    entry, pitch = 0, len(lines) // ROWS
    second, third, fourth = min(1, rows - 1), min(2, rows - 1), rows - 1
    four = lines, after(lines, second * pitch), after(lines, third * pitch), after(lines, fourth * pitch)
    for first in range(0, items, WIDTH):
        weight = _load(near.weights, entry * WIDTH)
        a, b = weight * _tap(four[0], near, windows, entry), weight * _tap(four[1], near, windows, entry)
        c, d = weight * _tap(four[2], near, windows, entry), weight * _tap(four[3], near, windows, entry)
        for other in range(entry + 1, entry + depth):
            a, b = _added(a, four[0], near, windows, other), _added(b, four[1], near, windows, other)
            c, d = _added(c, four[2], near, windows, other), _added(d, four[3], near, windows, other)
        at = min(first, items - WIDTH)
        for row, total in ((0, a), (second, b), (third, c), (fourth, d)):
            store(out, row * items + at, floor(total + 0.5) if rounded else total)
        entry += depth


@helper
def _added(total: Vec, line: Array, near: NearColumns, windows: int, entry: int) -> Vec:
    """An unused tap is skipped, since zero times infinity is NaN."""
    weight = _load(near.weights, entry * WIDTH)
    return select(weight > 0.0, fma(weight, _tap(line, near, windows, entry), total), total)


@helper
def _tap(line: Array, near: NearColumns, windows: int, entry: int) -> Vec:
    start, at = item(near.starts, entry), entry * WIDTH
    values = _pick(line, start, near.offsets, at)
    for skipped in range(WIDTH, windows * WIDTH, WIDTH):
        values = select(_load(near.offsets, at) >= skipped, _pick(line, start + skipped, near.offsets, at), values)
    return values
