"""An eight-lane vector type for Numba, as portable LLVM IR.

Arithmetic and comparisons use the ordinary operators, with a scalar allowed on either side. Nothing is fused
or reordered unless the kernel says `fma`. Memory access goes through flat arrays without wrap-around, and is
checked when Numba's bounds checking is on.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 8
Vec = Any  # a vector exists only inside compiled code
_INT32 = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for eight values of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"visionops.Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def _spread(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, _INT32(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Bring scalars among the operands to the type of the first vector."""
    dtype = _vector_among(kinds).dtype
    return [
        value if isinstance(kind, Vector) else _spread(builder, context.cast(builder, value, kind, dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _define_operator(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            vector = _vector_among(args)
            return vector and (Vector(types.boolean) if compares else vector)(*args)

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
    suffix = ("" if element is kind else f"v{LANES}") + element.intrinsic_name
    declared = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.{suffix}"), operands)


def _unary(name: str) -> Any:
    def typer(typing_context: Any, x: Any) -> Any:
        return x(x), lambda context, builder, signature, values: _call(builder, name, list(values))

    return intrinsic(typer)


sqrt, absolute, floor, rint = map(_unary, ("sqrt", "fabs", "floor", "rint"))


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
def select(typing_context: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `mask` holds, `b` in the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, signature.args[1:], values[1:]))

    return _vector_among((a, b))(mask, a, b), generate


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return Vector(value)(value), lambda context, builder, signature, values: _spread(builder, values[0])


@intrinsic
def lane_numbers(typing_context: Any) -> Any:
    """0 to 7 as float32."""
    numbers = ir.Constant(ir.VectorType(ir.FloatType(), LANES), [float(lane) for lane in range(LANES)])
    return Vector(types.float32)(), lambda context, builder, signature, values: numbers


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """Point at `count` items of a flat array."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        # Numba's check lets negative indices through, so these are turned into one that is too large.
        negative = builder.icmp_signed("<", index, index.type(0))
        last = builder.select(negative, view.nitems, builder.add(index, index.type(count - 1)))
        cgutils.do_boundscheck(context, builder, last, view.nitems)
    pointer = builder.gep(view.data, [index], inbounds=True)
    element = context.get_data_type(kind.dtype)
    return pointer if count == 1 else builder.bitcast(pointer, ir.VectorType(element, count).as_pointer())


def _read(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    return builder.load(_address(context, builder, kind, array, index, count), align=kind.dtype.bitwidth // 8)


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    kind = context.get_value_type(Vector(target))
    if source == target:
        return value
    if isinstance(source, types.Integer):  # unsigned pixels
        return builder.sitofp(builder.zext(value, ir.VectorType(_INT32, LANES)), kind)
    whole = builder.fptosi(value, ir.VectorType(_INT32, LANES))
    return whole if target.bitwidth == 32 else builder.trunc(whole, kind)


@intrinsic
def item(typing_context: Any, array: Any, index: Any) -> Any:
    """``array[index]`` without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(context, builder, array, values[0], values[1], 1)

    return array.dtype(array, types.intp), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of an item. The index may lie outside the array, since nothing is read."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return types.void(array, types.intp), generate


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Eight items from `index` on. Unsigned integers arrive as float32."""
    dtype = array.dtype if isinstance(array.dtype, types.Float) else types.float32

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _read(context, builder, array, values[0], values[1], LANES)
        return _convert(context, builder, value, array.dtype, dtype)

    return Vector(dtype)(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write eight items from `index` on. For an integer array they must be whole and within its range."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = _convert(context, builder, values[2], vector.dtype, array.dtype)
        address = _address(context, builder, array, values[0], values[1], LANES)
        builder.store(value, address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, vector), generate


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the 4x4 matrix in each half of four vectors."""
    low, high = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
    front, back = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
    mixed = [[_shuffle(builder, a, b, order) for a, b in (rows[:2], rows[2:])] for order in (low, high)]
    return [_shuffle(builder, a, b, order) for a, b in mixed for order in (front, back)]


def _gather_quads(context: Any, builder: Any, signature: Any, array: Any, indices: list[Any]) -> Any:
    quads = [_read(context, builder, signature.args[0], array, index, 4) for index in indices]
    rows = [_shuffle(builder, quads[lane], quads[lane + 4], list(range(LANES))) for lane in range(4)]
    return context.make_tuple(builder, signature.return_type, _transpose(builder, rows))


def _listed(context: Any, builder: Any, kind: Any, offsets: Any, start: Any) -> list[Any]:
    places = [builder.add(start, start.type(lane)) for lane in range(LANES)]
    return [builder.sext(_read(context, builder, kind, offsets, place, 1), start.type) for place in places]


def _spaced(builder: Any, start: Any, pitch: Any) -> list[Any]:
    return [builder.add(start, builder.mul(pitch, pitch.type(lane))) for lane in range(LANES)]


@intrinsic
def gather(typing_context: Any, array: Any, offsets: Any, start: Any) -> Any:
    """Lane j is ``array[offsets[start + j]]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane, index in enumerate(_listed(context, builder, offsets, values[1], values[2])):
            vector = builder.insert_element(vector, _read(context, builder, array, values[0], index, 1), _INT32(lane))
        return vector

    return Vector(array.dtype)(array, offsets, types.intp), generate


@intrinsic
def gather4(typing_context: Any, array: Any, offsets: Any, start: Any) -> Any:
    """Four vectors; lane j of vector k is ``array[offsets[start + j] + k]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices = _listed(context, builder, offsets, values[1], values[2])
        return _gather_quads(context, builder, signature, values[0], indices)

    return types.UniTuple(Vector(array.dtype), 4)(array, offsets, types.intp), generate


@intrinsic
def load4(typing_context: Any, array: Any, start: Any, pitch: Any) -> Any:
    """Four vectors; lane j of vector k is ``array[start + j * pitch + k]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _gather_quads(context, builder, signature, values[0], _spaced(builder, values[1], values[2]))

    return types.UniTuple(Vector(array.dtype), 4)(array, types.intp, types.intp), generate


@intrinsic
def store4(typing_context: Any, array: Any, start: Any, pitch: Any, vectors: Any) -> Any:
    """The inverse of `load4`. Lanes are written in order, so with a pitch under four the later one wins."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _transpose(builder, cgutils.unpack_tuple(builder, values[3]))
        for lane, index in enumerate(_spaced(builder, values[1], values[2])):
            half = lane // 4 * 4
            quad = _shuffle(builder, rows[lane % 4], rows[lane % 4], list(range(half, half + 4)))
            address = _address(context, builder, array, values[0], index, 4)
            builder.store(quad, address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, types.intp, vectors), generate
