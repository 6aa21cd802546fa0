"""Loads and stores whose lanes lie apart in memory. Indices are as in `visionops.cpu.runtime.access`."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from visionops.cpu.runtime.access import carried, convert, read, real, write
from visionops.cpu.runtime.simd import LANES, Vector, shuffle

_INT32 = ir.IntType(32)


def transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the 4x4 matrix in each four lanes of four vectors."""
    lanes = rows[0].type.count
    low, high, front, back = (
        [first + place for first in range(0, lanes, 4) for place in order]
        for order in (
            (0, lanes, 1, lanes + 1),
            (2, lanes + 2, 3, lanes + 3),
            (0, 1, lanes, lanes + 1),
            (2, 3, lanes + 2, lanes + 3),
        )
    )
    mixed = [[shuffle(builder, a, b, order) for a, b in (rows[:2], rows[2:])] for order in (low, high)]
    return [shuffle(builder, a, b, order) for a, b in mixed for order in (front, back)]


def _gather_quads(context: Any, builder: Any, signature: Any, array: Any, indices: list[Any]) -> Any:
    quads = [read(context, builder, signature.args[0], array, index, 4) for index in indices]
    rows = [shuffle(builder, quads[lane], quads[lane + 4], list(range(LANES))) for lane in range(4)]
    return context.make_tuple(builder, signature.return_type, transpose(builder, rows))


def listed(context: Any, builder: Any, kind: Any, offsets: Any, start: Any, lanes: int = LANES) -> list[Any]:
    places = [builder.add(start, start.type(lane)) for lane in range(lanes)]
    return [builder.sext(read(context, builder, kind, offsets, place, 1), start.type) for place in places]


def _spaced(builder: Any, start: Any, pitch: Any) -> list[Any]:
    return [builder.add(start, builder.mul(pitch, pitch.type(lane))) for lane in range(LANES)]


@intrinsic
def gather(typing_context: Any, array: Any, base: Any, offsets: Any, start: Any) -> Any:
    """Lane j is ``array[base + offsets[start + j]]``, converted as by `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(Vector(carried(array)))(ir.Undefined)
        for lane, offset in enumerate(listed(context, builder, offsets, values[2], values[3])):
            value = read(context, builder, array, values[0], builder.add(values[1], offset), 1)
            vector = builder.insert_element(vector, value, _INT32(lane))
        return convert(context, builder, vector, carried(array), real(array))

    return Vector(real(array))(array, types.intp, offsets, types.intp), generate


@intrinsic
def repeat_pair(typing_context: Any, array: Any, start: Any, like: Any) -> Any:
    """Two float32 items from `start` on, in turn in the lanes of a vector of the type of `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # As one number, they are a single broadcast.
        pair = builder.bitcast(
            read(context, builder, array, values[0], values[1], 2), ir.VectorType(ir.DoubleType(), 1)
        )
        return builder.bitcast(shuffle(builder, pair, pair, [0] * (like.lanes // 2)), values[2].type)

    return like(array, types.intp, like), generate


@intrinsic
def load3(typing_context: Any, array: Any, start: Any) -> Any:
    """Three vectors; lane j of vector k is ``array[start + 3 * j + k]``, converted as by `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Two runs that overlap, since a vector of 24 would be taken apart item by item.
        starts = values[1], builder.add(values[1], values[1].type(LANES))
        front, back = (read(context, builder, array, values[0], at, 2 * LANES) for at in starts)
        orders = ([3 * j + k + (LANES if j >= 4 else 0) for j in range(LANES)] for k in range(3))
        planes = (shuffle(builder, front, back, order) for order in orders)
        vectors = [convert(context, builder, plane, carried(array), real(array)) for plane in planes]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Vector(real(array)), 3)(array, types.intp), generate


@intrinsic
def gather4(typing_context: Any, array: Any, offsets: Any, start: Any) -> Any:
    """Four vectors; lane j of vector k is ``array[offsets[start + j] + k]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices = listed(context, builder, offsets, values[1], values[2])
        return _gather_quads(context, builder, signature, values[0], indices)

    return types.UniTuple(Vector(carried(array)), 4)(array, offsets, types.intp), generate


@intrinsic
def load4(typing_context: Any, array: Any, start: Any, pitch: Any) -> Any:
    """Four vectors; lane j of vector k is ``array[start + j * pitch + k]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _gather_quads(context, builder, signature, values[0], _spaced(builder, values[1], values[2]))

    return types.UniTuple(Vector(carried(array)), 4)(array, types.intp, types.intp), generate


@intrinsic
def store4(typing_context: Any, array: Any, start: Any, pitch: Any, vectors: Any) -> Any:
    """The inverse of `load4`. Lanes are written in order, so with a pitch under four the later one wins."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = transpose(builder, cgutils.unpack_tuple(builder, values[3]))
        for lane, index in enumerate(_spaced(builder, values[1], values[2])):
            half = lane // 4 * 4
            quad = shuffle(builder, rows[lane % 4], rows[lane % 4], list(range(half, half + 4)))
            write(context, builder, array, values[0], index, quad, vectors.dtype.dtype)

    return types.void(array, types.intp, types.intp, vectors), generate


def picker(lanes: int) -> Any:
    """Return ``pick(array, start, offsets, at)``, whose lane j is ``array[start + offsets[at + j] % lanes]``.

    At the width of a register, x86 does that with one load and one permutation.
    """

    def typer(typing_context: Any, array: Any, start: Any, offsets: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            window = read(context, builder, array, values[0], values[1], lanes, types.float32)
            given = read(context, builder, offsets, values[2], values[3], lanes)
            order, vector = builder.and_(given, given.type([lanes - 1] * lanes)), window.type(ir.Undefined)
            for lane in map(_INT32, range(lanes)):
                value = builder.extract_element(window, builder.extract_element(order, lane))
                vector = builder.insert_element(vector, value, lane)
            return vector

        return Vector(types.float32, lanes)(array, types.intp, offsets, types.intp), generate

    return intrinsic(typer)
