"""From votes to normalised blocks, eight blocks side by side.

A block's weights are separable. Going down, rows are taken a *band* (one block stride) at a time. A pixel feeds
several *targets*, each a cell row of one of the block rows that cover the band, and a column keeps four targets
next to each other for every bin. A pixel's two bins are then one vector, and a vote is one load, one
multiply-add and a store. Going across happens once a band. The default geometry has exactly four targets.
"""

import functools
from typing import NamedTuple

import numpy as np

from visionops.cpu.runtime.access import after, item, load, load_wide, loader, store
from visionops.cpu.runtime.kernels import Array, helper, keep_apart, keep_plain
from visionops.cpu.runtime.lanes import load4, store4
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, filled, fma, has_avx512, minimum, splat, splat_halves, sqrt
from visionops.scalar import norms, orientation
from visionops.structures.spec import NORMS, HogSpec

TARGETS = 4
# What `spread_across` holds in registers: nine bins and the wrapped one, in whole registers.
_HEAD, _TAIL = 2 * WIDE, WIDE if has_avx512() else LANES
_RUN = _HEAD + _TAIL
_load_head, _load_tail = loader(_HEAD), loader(_TAIL)


class BlockGeometry(NamedTuple):
    """A `HogSpec` as the kernels read it."""

    block_rows: int
    block_columns: int
    stride_rows: int
    stride_columns: int
    cell_columns: int
    bins: int
    length: int
    band_rows: int  # those of a band that any block covers
    depth: int  # block rows that a band feeds
    groups: int  # sets of four targets
    column_pitch: int  # the items of one column's sums
    norm: int
    signed: bool
    gamma: bool
    clip: float
    exact: bool  # whether angles take OpenCV's own steps
    scale: float  # bins in a radian


class Weights(NamedTuple):
    down: Array  # by group, row of the band and lane
    targets: Array  # by group and target: how many block rows back, and which cell row
    across: Array  # by cell column and pixel of the block
    reach: Array  # by cell column: the first pixel that feeds it, and the one after the last


@functools.lru_cache(maxsize=64)
def block_geometry(spec: HogSpec) -> tuple[BlockGeometry, Weights]:
    """Work out the tables for `spec`."""
    (block_rows, block_columns), (stride_rows, stride_columns) = spec.block_shape, spec.block_stride
    depth, band_rows = -(-block_rows // stride_rows), min(stride_rows, block_rows)
    by_band = np.pad(spec.cell_weights(0), ((0, 0), (0, depth * stride_rows - block_rows)))
    by_band = by_band.reshape(-1, depth, stride_rows)[:, :, :band_rows].swapaxes(0, 1)
    used = np.argwhere(by_band.any(axis=2))
    groups = -(-len(used) // TARGETS)
    down = np.zeros((groups * TARGETS, band_rows), np.float32)
    down[: len(used)] = by_band[tuple(used.T)]
    targets = np.full((groups * TARGETS, 2), -1, np.int64)
    targets[: len(used)] = used
    across = spec.cell_weights(1)
    reach = np.stack([(across > 0).argmax(axis=1), block_columns - (across[:, ::-1] > 0).argmax(axis=1)], axis=1)
    geometry = BlockGeometry(
        *spec.block_shape,
        stride_rows,
        stride_columns,
        spec.cells[1],
        spec.bins,
        spec.block_length,
        band_rows,
        depth,
        groups,
        -(-(spec.bins + 1) * TARGETS // _RUN) * _RUN,
        NORMS.index(spec.norm),
        spec.signed,
        spec.gamma,
        spec.clip,
        orientation.rounding_shows(spec),
        orientation.bin_scale(spec),
    )
    down = np.tile(down.reshape(groups, TARGETS, band_rows).swapaxes(1, 2), 2)
    return geometry, Weights(down.ravel(), targets.ravel(), across.ravel(), reach.astype(np.int64).ravel())


@helper
def clear(array: Array, start: int, count: int) -> None:
    for i in range(start, start + count, LANES):
        store(array, i, splat(np.float32(0)))


@helper
def vote_down(
    votes: Array, slots: Array, width: int, rows: int, left: int, eights: int, down: Array, pitch: int, sums: Array
) -> None:
    """Sum `rows` rows of votes into so many `eights` of columns from `left` on, for one group of targets."""
    keep_apart()
    zero = filled(load_wide(sums, 0), np.float32(-0.0))  # with a plain zero, this would become a slower memset
    for at in range(0, eights * LANES * pitch, WIDE):
        store(sums, at, zero)
    for row in range(rows):
        weights, start = load(down, row * LANES), (row * width + left) >> 2
        for eight in range(eights):
            own, four = after(sums, eight * LANES * pitch), start + 2 * eight
            _vote_four(load(votes, four * LANES), item(slots, four), weights, own)
            _vote_four(load(votes, (four + 1) * LANES), item(slots, four + 1), weights, own)


@helper
def _vote_four(shares: Vec, places: int, weights: Vec, sums: Array) -> None:
    """`places` holds four of 16 bits, since loads are what a vote is short of."""
    i, j, k, m = places & 0xFFFF, places >> 16 & 0xFFFF, places >> 32 & 0xFFFF, places >> 48 & 0xFFFF
    a, b, c, d = splat_halves(shares)
    a, b = fma(a, weights, load(sums, i)), fma(b, weights, load(sums, j))
    c, d = fma(c, weights, load(sums, k)), fma(d, weights, load(sums, m))
    store(sums, i, a)
    store(sums, j, b)
    store(sums, k, c)
    store(sums, m, d)


@helper
def spread_across(sums: Array, geometry: BlockGeometry, weights: Weights, cell: int, blocks: int, out: Array) -> None:
    """Sum the columns that feed cell column `cell`, for each of `blocks` blocks."""
    pitch, step = geometry.column_pitch, geometry.stride_columns * geometry.column_pitch
    first, last = item(weights.reach, 2 * cell), item(weights.reach, 2 * cell + 1)
    across = after(weights.across, cell * geometry.block_columns)
    zeros = filled(_load_head(sums, 0), np.float32(0)), filled(_load_tail(sums, 0), np.float32(0))
    for block in range(0, blocks, 2):  # two at a time, or each sum would wait for its last step
        other = min(block + 1, blocks - 1)
        for part in range(0, pitch, _RUN):
            at, apart = block * step + first * pitch + part, (other - block) * step
            mine = others = zeros
            for pixel in range(first, last):
                weight = item(across, pixel)
                mine, others = _run_added(mine, weight, sums, at), _run_added(others, weight, sums, at + apart)
                at += pitch
            _store_run(out, block * pitch + part, mine)
            _store_run(out, other * pitch + part, others)


@helper
def _run_added(totals: tuple[Vec, Vec], weight: float, sums: Array, at: int) -> tuple[Vec, Vec]:
    return fma(weight, _load_head(sums, at), totals[0]), fma(weight, _load_tail(sums, at + _HEAD), totals[1])


@helper
def _store_run(out: Array, at: int, totals: tuple[Vec, Vec]) -> None:
    store(out, at, totals[0])
    store(out, at + _HEAD, totals[1])


@helper
def add_to_cells(spread: Array, geometry: BlockGeometry, cells: tuple[int, int, int, int], partial: Array) -> None:
    """Turn eight blocks' sums so that a vector holds one bin of each, and add them at the targets' `cells`."""
    for slot in range(geometry.bins + 1):
        a, b, c, d = load4(spread, slot * TARGETS, geometry.column_pitch)
        at = slot * LANES if slot < geometry.bins else 0  # the bin after the last is the first
        store(partial, cells[0] + at, load(partial, cells[0] + at) + a)
        store(partial, cells[1] + at, load(partial, cells[1] + at) + b)
        store(partial, cells[2] + at, load(partial, cells[2] + at) + c)
        store(partial, cells[3] + at, load(partial, cells[3] + at) + d)


@helper
def _total(partial: Array, start: int, length: int, squared: bool) -> Vec:
    """Sum eight blocks' values or their squares, in four chains that do not wait for each other."""
    a = b = c = d = splat(np.float32(0))
    for at in range(start, start + length * LANES, LANES):
        value = load(partial, at)
        a, b, c, d = b, c, d, fma(value, value, a) if squared else a + value
    return (a + b) + (c + d)


@helper
def normalise(partial: Array, start: int, geometry: BlockGeometry) -> None:
    """Normalise eight blocks in place."""
    stop = start + geometry.length * LANES
    squared = geometry.norm in (norms.L2_HYS, norms.L2)
    total = _total(partial, start, geometry.length, True) if squared else _total(partial, start, geometry.length, False)
    scale = 1.0 / ((sqrt(total) if squared else total) + norms.NORM_EPSILON * geometry.length)
    if geometry.norm == norms.L2_HYS:
        a = b = c = d = splat(np.float32(0))
        for at in range(start, stop, LANES):
            value = minimum(geometry.clip, load(partial, at) * scale)
            store(partial, at, value)
            a, b, c, d = b, c, d, fma(value, value, a)
        scale = 1.0 / (sqrt((a + b) + (c + d)) + norms.RENORM_EPSILON)
    for at in range(start, stop, LANES):
        value = load(partial, at) * scale
        store(partial, at, sqrt(value) if geometry.norm == norms.L1_SQRT else value)


@helper
def write_blocks(partial: Array, start: int, length: int, blocks: int, out: Array, at: int) -> None:
    """Store the first `blocks` of eight blocks one after another, from item `at` on."""
    if blocks < LANES or length < 4:
        _write_singly(after(partial, start), length, blocks, after(out, at))
        return
    for first in range(0, length, 4):
        value = min(first, length - 4)
        i = start + value * LANES
        a, b = load(partial, i), load(partial, i + LANES)
        c, d = load(partial, i + 2 * LANES), load(partial, i + 3 * LANES)
        store4(out, at + value, length, (a, b, c, d))


@helper
def _write_singly(partial: Array, length: int, blocks: int, out: Array) -> None:
    keep_plain()  # the compiler's gathers and scatters are slower
    for block in range(blocks):
        for value in range(length):
            store(out, block * length + value, item(partial, value * LANES + block))
