"""The matrix product behind window scores.

A thread block makes 16 outputs for each of 128 items. Each term of a sum is a value at some place near the
item, times a weight. The block's four warps share out the terms, which gives the device work even where items are few.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from visionops.cuda.reductions import WARP
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function
from visionops.cuda.runtime.scalars import float32, int32, int64, uint32
from visionops.cuda.runtime.streams import StreamScope

OUTPUTS, SIDE, WARPS = 16, 4, 4  # a lane has `SIDE` items, so that each weight that it reads is used so often
THREADS, ITEMS = WARPS * WARP, SIDE * WARP
MOST_REGISTERS = 128  # which lets four blocks share a multiprocessor
RESULTS = OUTPUTS // WARPS * SIDE  # of one thread
_AHEAD = 2  # terms whose reads are in flight at once
_STAGE = 256  # terms whose weights are in shared memory at a time
_TOTALS, _VALUES, _QUADS, _JUMPS = OUTPUTS * SIDE, _AHEAD * SIDE, _STAGE * OUTPUTS // 4, _STAGE + THREADS


class Matrix(NamedTuple):
    """Weights on the device."""

    terms: Ptr  # by group of outputs and term: a number of planes, and then of items
    weights: Ptr  # by group, term and output
    depth: int32


def tables(
    planes: ArrayLike, shifts: ArrayLike, weights: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return where each term's value lies, and `weights`, shaped (groups, terms, 16), with the terms padded."""
    groups, terms, _ = weights.shape
    depth = terms + -terms % (2 * _AHEAD * WARPS)
    places, padded = np.empty((groups, depth, 2), np.int64), np.zeros((groups, depth, OUTPUTS), np.float32)
    places[:, :terms, 0], places[:, :terms, 1], padded[:, :terms] = planes, shifts, weights
    places[:, terms:] = places[:, :1]
    return places, padded


def upload(scope: StreamScope, places: NDArray[np.int64], weights: NDArray[np.float32]) -> Matrix:
    """Put what `tables` gave on the device."""
    return Matrix(scope.upload(places), scope.upload(weights), weights.shape[1])


@device_function
def _add(quads: Any, term: uint32, totals: Any, values: Any, step: int) -> None:
    for output in range(OUTPUTS):
        weight = quads[term * uint32(OUTPUTS // 4) + uint32(step * (OUTPUTS // 4) + output // 4), output % 4]
        for side in range(SIDE):
            totals[output * SIDE + side] += weight * values[step * SIDE + side]


@device_function
def output_of(result: int) -> int:
    """Return the output, among all groups, of this thread's `result`-th set of `SIDE` sums."""
    return cuda.blockIdx.y * OUTPUTS + result // 2 * (OUTPUTS // 2) + 2 * (cuda.threadIdx.x >> 5) + result % 2


def multiplier(read_term: Any) -> Any:
    """Return the product's device function, given how a lane finds the values of a term.

    ``read_term(source, jump, values, start)`` puts a value for each of the lane's items in `values`. The jump is
    ``planes * plane + shift``, of the term's place.
    """

    @device_function
    def fetch(source: Any, jumps: Any, term: uint32, values: Any) -> None:
        for step in range(_AHEAD):
            read_term(source, jumps[term + uint32(step)], values, step * SIDE)

    @device_function
    def add_and_fetch(source: Any, quads: Any, jumps: Any, term: uint32, totals: Any, values: Any, coming: Any) -> None:
        fetch(source, jumps, uint32(term + _AHEAD), coming)
        access.issue_reads()
        for step in range(_AHEAD):
            _add(quads, term, totals, values, step)

    @device_function
    def multiply(source: Any, plane: int, matrix: Matrix, results: Any) -> None:
        """Fill local `results` with this thread's share of group ``blockIdx.y``. All the block's threads must call."""
        terms, weights, depth = matrix
        quads, jumps = cuda.shared.array((_QUADS, 4), float32, alignment=16), cuda.shared.array(_JUMPS, int64)
        totals, values = cuda.local.array(_TOTALS, float32), cuda.local.array(_VALUES, float32)
        others, thread = cuda.local.array(_VALUES, float32), int32(cuda.threadIdx.x)
        warp, lane = uint32(thread >> 5), uint32(thread & (WARP - 1))
        for i in range(_TOTALS):
            totals[i] = 0

        done = int32(0)
        while done < depth:
            some = int32(min(_STAGE, depth - done))
            for i in range(_VALUES):
                values[i] = others[i] = 0
            for i in range(_JUMPS // THREADS):
                at = 2 * (cuda.blockIdx.y * depth + min(int32(done + i * THREADS + thread), int32(depth - 1)))
                jumps[uint32(i * THREADS + thread)] = terms[at] * plane + terms[at + 1]
            for i in range(_QUADS // THREADS):
                quad = int32(i * THREADS + thread)
                if quad < some * (OUTPUTS // 4):
                    access.read(weights, (cuda.blockIdx.y * depth + done) * OUTPUTS + 4 * quad, results, 0, 4)
                    for part in range(4):
                        quads[uint32(quad), part] = results[part]
            cuda.syncthreads()
            term, stop = uint32(warp * uint32(some >> 2)), uint32((warp + uint32(1)) * uint32(some >> 2))
            fetch(source, jumps, term, values)
            while term < stop:
                add_and_fetch(source, quads, jumps, term, totals, values, others)
                add_and_fetch(source, quads, jumps, uint32(term + _AHEAD), totals, others, values)
                term = uint32(term + 2 * _AHEAD)
            cuda.syncthreads()
            done = int32(done + _STAGE)

        _add_warps(quads, totals, warp, lane, 0, results)
        cuda.syncthreads()
        _add_warps(quads, totals, warp, lane, 1, results)

    return multiply


@device_function
def _add_warps(quads: Any, totals: Any, warp: uint32, lane: uint32, half: int, results: Any) -> None:
    """Shared memory holds half the outputs of all warps, and each warp finishes two of them."""
    for i in range(_TOTALS // 2):
        quads[uint32((warp * 8 + i // SIDE) * WARP + lane), i % SIDE] = totals[half * (_TOTALS // 2) + i]
    cuda.syncthreads()
    for i in range(2 * SIDE):
        total = float32(0)
        for other in range(WARPS):
            total += quads[uint32((other * 8 + 2 * warp + i // SIDE) * WARP + lane), i % SIDE]
        results[2 * half * SIDE + i] = total
