"""LLVM IR that converts between item types, rounding once to nearest even. Both devices emit it.

Values are scalars or vectors. A 16-bit float travels as its bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from visionops.support import dtypes
from visionops.support.dtypes import BFLOAT16, HALF, DType

Value = Any
_I16, _I32, _F32, _F64 = ir.IntType(16), ir.IntType(32), ir.FloatType(), ir.DoubleType()
_FLOAT32 = np.dtype(np.float32)


class Halves(NamedTuple):
    """How a target turns float16 bits into float32, and back."""

    widen: Callable[[Any, Value], Value]
    narrow: Callable[[Any, Value], Value]


def numpy_dtype(numba_type: Any) -> DType:
    """Return the dtype behind the item type of a kernel's array or pointer."""
    fields = getattr(numba_type, "fields", None)
    if fields is None:
        return dtypes.stored(np.dtype(numba_type.name))
    return BFLOAT16 if "bfloat16" in fields else HALF


def element(dtype: DType) -> Any:
    """Return the LLVM type of one item."""
    if dtype.kind == "f":
        return _F32 if dtype.itemsize == 4 else _F64
    return ir.IntType(8 * dtype.itemsize)


def shaped_like(value: Value, item: Any) -> Any:
    """Return the type with as many of `item` as `value` has."""
    return ir.VectorType(item, value.type.count) if isinstance(value.type, ir.VectorType) else item


def constant(like: Value, number: float) -> Value:
    kind = like.type
    return kind([kind.element(number)] * kind.count) if isinstance(kind, ir.VectorType) else kind(number)


def convert(builder: Any, value: Value, source: DType, target: DType, halves: Halves) -> Value:
    """A float that becomes an integer must be whole and within range."""
    if source == target:
        return value
    if source == HALF:
        return convert(builder, halves.widen(builder, value), _FLOAT32, target, halves)
    if source == BFLOAT16:
        bits = builder.zext(value, shaped_like(value, _I32))
        single = builder.bitcast(builder.shl(bits, constant(bits, 16)), shaped_like(value, _F32))
        return convert(builder, single, _FLOAT32, target, halves)
    if target in (HALF, BFLOAT16):
        if source.itemsize > 2 and source != _FLOAT32:
            single = _round_to_odd(builder, convert(builder, value, source, np.dtype(np.float64), halves))
        else:
            single = convert(builder, value, source, _FLOAT32, halves)
        return halves.narrow(builder, single) if target == HALF else _narrow_bfloat(builder, single)
    grows = target.itemsize > source.itemsize
    if dtypes.kind(source) == "f":
        emit = {"f": builder.fpext if grows else builder.fptrunc, "i": builder.fptosi, "u": builder.fptoui}[target.kind]
    elif target.kind == "f":
        emit = builder.sitofp if source.kind == "i" else builder.uitofp
    else:
        emit = (builder.sext if source.kind == "i" else builder.zext) if grows else builder.trunc
    return emit(value, shaped_like(value, element(target)))


def _round_to_odd(builder: Any, double: Value) -> Value:
    """Cut float64 to float32 and mark a loss in the last bit, so that a second rounding is not misled."""
    bits = builder.bitcast(double, shaped_like(double, ir.IntType(64)))
    lost = constant(bits, (1 << 29) - 1)
    sticky = builder.add(builder.and_(bits, lost), lost)
    odd = builder.and_(builder.or_(bits, sticky), builder.xor(lost, constant(bits, -1)))
    return builder.fptrunc(builder.bitcast(odd, double.type), shaped_like(double, _F32))


def _drop_bits(builder: Any, bits: Value, count: int) -> Value:
    """Shift right, rounding to nearest even."""
    odd = builder.and_(builder.lshr(bits, constant(bits, count)), constant(bits, 1))
    return builder.lshr(
        builder.add(builder.add(bits, constant(bits, (1 << count - 1) - 1)), odd), constant(bits, count)
    )


def _narrow_bfloat(builder: Any, single: Value) -> Value:
    bits = builder.bitcast(single, shaped_like(single, _I32))
    is_nan = builder.fcmp_unordered("uno", single, single)
    rounded = builder.select(is_nan, constant(bits, 0x7FC0), _drop_bits(builder, bits, 16))
    return builder.trunc(rounded, shaped_like(single, _I16))


_REBIAS = (127 - 15) << 23


def _widen_half(builder: Any, half: Value) -> Value:
    bits, reals = builder.zext(half, shaped_like(half, _I32)), shaped_like(half, _F32)
    size = builder.and_(bits, constant(bits, 0x7FFF))
    special = builder.icmp_signed(">=", size, constant(bits, 0x7C00))
    bias = builder.select(special, constant(bits, 2 * _REBIAS), constant(bits, _REBIAS))
    normal = builder.add(builder.shl(size, constant(bits, 13)), bias)
    counted = builder.sitofp(size, reals)
    tiny = builder.bitcast(builder.fmul(counted, constant(counted, 2.0**-24)), bits.type)
    unsigned = builder.select(builder.icmp_signed("<", size, constant(bits, 0x400)), tiny, normal)
    return builder.bitcast(builder.or_(unsigned, builder.shl(builder.xor(bits, size), constant(bits, 16))), reals)


def _narrow_half(builder: Any, single: Value) -> Value:
    bits = builder.bitcast(single, shaped_like(single, _I32))
    size = builder.and_(bits, constant(bits, 0x7FFFFFFF))
    half = _drop_bits(builder, builder.sub(size, constant(bits, _REBIAS)), 13)
    # The last place of 0.5 is that of a subnormal float16, so this sum does the rounding.
    offset = constant(single, 0.5)
    summed = builder.bitcast(builder.fadd(builder.bitcast(size, single.type), offset), bits.type)
    for comparison, limit, replacement in (
        ("<", (127 - 14) << 23, builder.sub(summed, builder.bitcast(offset, bits.type))),
        (">=", (127 + 16) << 23, constant(bits, 0x7C00)),
        (">", 0x7F800000, constant(bits, 0x7E00)),
    ):
        half = builder.select(builder.icmp_signed(comparison, size, constant(bits, limit)), replacement, half)
    signed = builder.or_(half, builder.lshr(builder.xor(bits, size), constant(bits, 16)))
    return builder.trunc(signed, shaped_like(single, _I16))


# For processors with no instruction for it, where LLVM would call a function that Numba does not link.
INTEGER_HALVES = Halves(_widen_half, _narrow_half)
