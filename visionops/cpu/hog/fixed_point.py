"""OpenCV's linear resampling of uint8, in 16-bit lanes.

Its weights are 256ths and it rounds once, so integers give the same pixels as `visionops.cpu.sampling`'s floats, in
half the instructions. A line holds 256ths less 32,768, since the processor multiplies pairs of signed values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from visionops.cpu.runtime.access import item, prefetch, read, store
from visionops.cpu.runtime.kernels import Array, helper
from visionops.cpu.runtime.lanes import listed, transpose
from visionops.cpu.runtime.simd import WIDE, Vector, shuffle
from visionops.cpu.sampling import Columns
from visionops.scalar import resampling

_ONE, _MIDDLE = 256, 32768
_PAIRS, _HALVES = ir.VectorType(ir.IntType(32), WIDE), ir.VectorType(ir.IntType(16), 2 * WIDE)


@helper
def pair_weights(columns: Columns) -> None:
    """A column's second tap is the next pixel, so its offset gives way to both weights."""
    for x in range(columns.width):
        head = int(item(columns.weights, x) * _ONE)
        store(columns.offsets, columns.width + x, head | (_ONE - head) << 16)


@helper
def blend_rows(
    pixels: Array, image: int, row_items: int, run: resampling.Taps, ahead: int, columns: Columns, line: Array
) -> None:
    """Do what `sampling.blend_rows` does, into an int16 `line`."""
    upper = image + run.first * row_items + columns.start
    lower, count = upper + (run.length - 1) * row_items, columns.stop - columns.start
    tail = np.int16(run.tail * _ONE)
    for i in range(0, count, 64):
        prefetch(pixels, lower + ahead * row_items + i)
    for i in range(count):
        a, b = np.int16(item(pixels, upper + i)), np.int16(item(pixels, lower + i))
        store(line, columns.lead + i, np.int16(a * _ONE + (b - a) * tail - _MIDDLE))


def _weighed(builder: Any, pairs: Any, weights: Any) -> Any:
    """Return each pair's weighted sum as a whole grey level."""
    wide = ir.VectorType(ir.IntType(32), 2 * WIDE)
    products = builder.mul(*(builder.sext(builder.bitcast(values, _HALVES), wide) for values in (pairs, weights)))
    total = builder.add(*(shuffle(builder, products, products, list(range(half, 2 * WIDE, 2))) for half in (0, 1)))
    level = builder.lshr(builder.add(total, _PAIRS([_MIDDLE * _ONE + _ONE * _ONE // 2] * WIDE)), _PAIRS([16] * WIDE))
    return builder.sitofp(level, ir.VectorType(ir.FloatType(), WIDE))


@intrinsic
def _colour(typing_context: Any, line: Any, table: Any, x: Any, weights_at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = listed(context, builder, table, values[1], values[2], WIDE)
        both = [read(context, builder, line, values[0], place, 8) for place in places]
        order = [first + place for first in range(0, 2 * WIDE, 8) for place in (0, 3, 1, 4, 2, 5, 6, 7)]  # taps adjoin
        halves = [shuffle(builder, both[i], both[i + 4], list(range(16))) for i in (0, 1, 2, 3, 8, 9, 10, 11)]
        rows = [builder.bitcast(shuffle(builder, halves[i], halves[i + 4], order), _PAIRS) for i in range(4)]
        weights = read(context, builder, table, values[1], values[3], WIDE)
        planes = [_weighed(builder, pairs, weights) for pairs in transpose(builder, rows)[:3]]
        return context.make_tuple(builder, signature.return_type, planes)

    return types.UniTuple(Vector(types.float32, WIDE), 3)(line, table, types.intp, types.intp), generate


@intrinsic
def _grey(typing_context: Any, line: Any, table: Any, x: Any, weights_at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = _PAIRS(ir.Undefined)
        for lane, place in enumerate(listed(context, builder, table, values[1], values[2], WIDE)):
            pair = builder.bitcast(read(context, builder, line, values[0], place, 2), _PAIRS.element)
            pairs = builder.insert_element(pairs, pair, _PAIRS.element(lane))
        return _weighed(builder, pairs, read(context, builder, table, values[1], values[3], WIDE))

    return Vector(types.float32, WIDE)(line, table, types.intp, types.intp), generate


@helper
def blend_colour(line: Array, columns: Columns, x: int) -> tuple[Any, Any, Any]:
    """Return the three channels of sixteen output pixels from `x` on."""
    return _colour(line, columns.offsets, x, columns.width + x)


@helper
def blend_grey(line: Array, columns: Columns, x: int) -> Any:
    """Return sixteen output pixels from `x` on."""
    return _grey(line, columns.offsets, x, columns.width + x)
