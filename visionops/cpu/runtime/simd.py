"""A vector type for Numba, of eight lanes unless a load says otherwise, as portable LLVM IR.

Arithmetic and comparisons use the ordinary operators, with a scalar allowed on either side. Nothing is fused
or reordered unless the kernel says `fma`. `visionops.cpu.runtime.access` loads and stores it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from visionops.scalar.casts import constant, shaped_like

LANES = 8
# In a long chain of dependent steps, vectors this wide give the processor two at a time to work on.
WIDE = 16
Vec = Any  # a vector exists only inside compiled code
_INT32 = ir.IntType(32)


def has_avx512() -> bool:
    """Whether code is made for 32 registers of 16 floats each."""
    features = config.CPU_FEATURES
    return "+avx512f" in (get_host_cpu_features() if features is None else features)


class Vector(types.Type):
    """Numba's type for `lanes` values of `dtype`."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"visionops.Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Bring scalars among the operands to the type of the first vector."""
    like = _vector_among(kinds)
    return [
        value
        if isinstance(kind, Vector)
        else _spread(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            vector = _vector_among(args)
            return vector and (Vector(types.boolean, vector.lanes) if compares else vector)(*args)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), compares=True)


def _call(builder: Any, name: str, operands: list[Any]) -> Any:
    kind = operands[0].type
    element = getattr(kind, "element", kind)
    suffix = ("" if element is kind else f"v{kind.count}") + element.intrinsic_name
    declared = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.{suffix}"), operands)


def _unary(name: str) -> Any:
    def typer(typing_context: Any, x: Any) -> Any:
        return x(x), lambda context, builder, signature, values: _call(builder, name, list(values))

    return intrinsic(typer)


sqrt, absolute, floor = map(_unary, ("sqrt", "fabs", "floor"))


def _extreme(comparison: str) -> Any:
    def typer(typing_context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            x, y = _operands(context, builder, signature.args, values)
            return builder.select(builder.fcmp_ordered(comparison, x, y), x, y)

        return _vector_among((a, b))(a, b), generate

    return intrinsic(typer)


# Where either is NaN these give the second operand, as x86's own instructions do.
minimum, maximum = map(_extreme, "<>")


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` in one rounding where the processor can, on vectors or on scalars of the type of `c`."""
    vector = _vector_among((a, b, c))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, values) if vector else list(values)
        return _call(builder, "fmuladd", operands)

    return (vector(a, b, c) if vector else c(c, c, c)), generate


@intrinsic
def fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` of scalars, in one rounding on every processor."""
    return c(c, c, c), lambda context, builder, signature, values: _call(builder, "fma", list(values))


@intrinsic
def select(typing_context: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `mask` holds, `b` in the others."""

    result = _vector_among((a, b)) or Vector(a, mask.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, (result, a, b), values)[1:])

    return result(mask, a, b), generate


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return Vector(value)(value), lambda context, builder, signature, values: _spread(builder, values[0])


@intrinsic
def lane_numbers(typing_context: Any) -> Any:
    """0 to 7 as float32."""
    numbers = ir.Constant(ir.VectorType(ir.FloatType(), LANES), [float(lane) for lane in range(LANES)])
    return Vector(types.float32)(), lambda context, builder, signature, values: numbers


@intrinsic
def zip_fours(typing_context: Any, a: Any, b: Any) -> Any:
    """One vector of four lanes of `a`, then four of `b`, and so on."""
    order = [side + first + k for first in range(0, a.lanes, 4) for side in (0, a.lanes) for k in range(4)]
    result = Vector(a.dtype, 2 * a.lanes)
    return result(a, b), lambda context, builder, signature, values: shuffle(builder, values[0], values[1], order)


@intrinsic
def filled(typing_context: Any, like: Any, value: Any) -> Any:
    """A scalar in every lane of a vector of the type of `like`."""
    return like(like, like.dtype), lambda context, builder, signature, values: _spread(builder, values[1], like.lanes)


@intrinsic
def split(typing_context: Any, vector: Any) -> Any:
    """A vector's lanes, as vectors of eight."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        orders = (list(range(first, first + LANES)) for first in range(0, vector.lanes, LANES))
        parts = [shuffle(builder, values[0], values[0], order) for order in orders]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(vector.dtype), vector.lanes // LANES)(vector), generate


@intrinsic
def joined(typing_context: Any, a: Any, b: Any) -> Any:
    """The lanes of `a` and then those of `b`."""
    order, result = list(range(2 * a.lanes)), Vector(a.dtype, 2 * a.lanes)
    return result(a, b), lambda context, builder, signature, values: shuffle(builder, values[0], values[1], order)


def _pair_adder(run: int) -> Any:
    def typer(typing_context: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            orders = ([lane for lane in range(vector.lanes) if lane // run % 2 == side] for side in (0, 1))
            return builder.fadd(*(shuffle(builder, values[0], values[0], order) for order in orders))

        return Vector(vector.dtype, vector.lanes // 2)(vector), generate

    return intrinsic(typer)


# The sum of each two neighbouring lanes, or of each two neighbouring runs of four.
pair_sums, quad_pair_sums = map(_pair_adder, (1, 4))


@intrinsic
def splat_halves(typing_context: Any, vector: Any) -> Any:
    """Four vectors; each half of vector k is filled with lane k of that half."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [shuffle(builder, values[0], values[0], [k] * 4 + [4 + k] * 4) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector, 4)(vector), generate


@intrinsic
def cast(typing_context: Any, vector: Any, like: Any) -> Any:
    """A vector of floats in the precision of the float scalar `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = builder.fpext if like == types.float64 else builder.fptrunc
        return emit(values[0], context.get_value_type(signature.return_type))

    return Vector(like)(vector, like), generate


def _across(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def typer(typing_context: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            for distance in (4, 2, 1):
                other = shuffle(builder, value, value, [lane ^ distance for lane in range(LANES)])
                value = combine(builder, value, other)
            return builder.extract_element(value, _INT32(0))

        return vector.dtype(vector), generate

    return intrinsic(typer)


lane_sum = _across(ir.IRBuilder.fadd)
lane_maximum = _across(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """e to a power of at most zero, within a few last places. A result too small to be normal is zero; NaN stays."""
    if x.dtype == types.float32:
        fraction, bias, ln2_parts = 23, 127, [math.log(2)]
        reach = math.log(2) / 2
        fit = np.polynomial.Chebyshev.interpolate(
            np.polynomial.Polynomial([1 / math.factorial(k + 1) for k in range(12)]), 4, [-reach, reach]
        )
        terms = [1.0, *fit.convert(kind=np.polynomial.Polynomial).coef.tolist()]  # fitted to (e**r - 1) / r
    else:
        # The first part's product with any exponent is exact, and the second is what it lacks of ln 2.
        fraction, bias, ln2_parts = 52, 1023, [0.693359375, -2.1219444005469057e-4]
        terms = [1 / math.factorial(power) for power in range(14)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (power,) = values

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, "fmuladd", [constant(power, v) if isinstance(v, float) else v for v in (a, b, c)])

        # Adding this rounds to a whole number, and leaves a biased exponent in the lowest bits.
        rounder = 1.5 * 2**fraction + bias
        shifted = multiply_add(power, 1 / math.log(2), rounder)
        twos, rest = builder.fsub(shifted, constant(power, rounder)), power
        for part in ln2_parts:
            rest = multiply_add(twos, -part, rest)
        series: Any = terms[-1]
        for term in terms[-2::-1]:
            series = multiply_add(series, rest, term)
        bits = builder.bitcast(shifted, shaped_like(power, ir.IntType(x.dtype.bitwidth)))
        scale = builder.bitcast(builder.shl(bits, constant(bits, fraction)), power.type)
        tiny = builder.fcmp_ordered("<", power, constant(power, (1 - bias) * math.log(2)))
        return builder.select(tiny, constant(power, 0.0), builder.fmul(series, scale))

    return x(x), generate
