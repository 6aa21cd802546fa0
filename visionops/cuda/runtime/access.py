"""The only compiler extensions that the GPU kernels use. Speed needs them, and Numba has none.

They load and store up to sixteen bytes at once, with conversion, prefetch, compare two halves of a word at once, and
reach the hardware's roots and reciprocals.
"""

from typing import Any

from llvmlite import ir
from numba import types

from visionops.cuda.runtime.kernels import cuda, device_function, intrinsic
from visionops.scalar import casts
from visionops.scalar.casts import numpy_dtype
from visionops.structures.device_memory import VECTOR_BYTES

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _instruction(text: str, constraints: str, result: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.asm(ir.FunctionType(result, [value.type]), text, constraints, [value], side_effect=False)

    return emit


_HALVES = casts.Halves(
    _instruction("cvt.f32.f16 $0, $1;", "=f,h", _F32), _instruction("cvt.rn.f16.f32 $0, $1;", "=h,f", _I16)
)
_COPY = _instruction("mov.b32 $0, $1;", "=r,r", _I32)


def _opaque(builder: Any, words: Any, items: Any) -> Any:
    """Hide that the words of a vector hold narrower items, or the compiler would move those four at a time."""
    if isinstance(words.type, ir.VectorType) and items.count > words.type.count:
        for lane in map(_I32, range(words.type.count)):
            words = builder.insert_element(words, _COPY(builder, builder.extract_element(words, lane)), lane)
    return words


def _spans(builder: Any, kind: Any, pointer: Any, index: Any, count: int) -> list[tuple[Any, Any, int]]:
    """Return a pointer, a vector type of items and an alignment for each access that `count` items take."""
    dtype = numpy_dtype(kind.dtype)
    element = casts.element(dtype)
    first = builder.gep(builder.bitcast(pointer, element.as_pointer()), [index])
    size = min(count * dtype.itemsize, VECTOR_BYTES)
    moved = ir.IntType(8 * size) if size <= 4 else ir.VectorType(_I32, size // 4)
    start, items = builder.bitcast(first, moved.as_pointer()), ir.VectorType(element, size // dtype.itemsize)
    return [(builder.gep(start, [_I32(step)]), items, size) for step in range(count // items.count)]


def _slot(context: Any, builder: Any, kind: Any, array: Any, start: Any, offset: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(data, [builder.add(start, start.type(offset))])


def _typed(pointer: Any, values: Any, count: Any, generate: Any) -> Any:
    """Numba offers the count as a plain integer first, and as a literal if that is declined."""
    if isinstance(count, types.IntegerLiteral):
        return types.void(pointer, types.int64, values, types.int64, count), generate
    return None


@intrinsic
def read(typing_context: Any, source: Any, index: Any, values: Any, start: Any, count: Any) -> Any:
    """Put a constant `count` of items in a local array. They must be aligned to their size, up to a vector's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = numpy_dtype(source.dtype), numpy_dtype(values.dtype)
        for step, (pointer, items, size) in enumerate(_spans(builder, source, args[0], args[1], count.literal_value)):
            loaded = builder.bitcast(_opaque(builder, builder.load(pointer, align=size), items), items)
            for lane in range(items.count):
                value = casts.convert(builder, builder.extract_element(loaded, _I32(lane)), *kinds, _HALVES)
                builder.store(value, _slot(context, builder, values, args[2], args[3], step * items.count + lane))

    return _typed(source, values, count, generate)


@intrinsic
def write(typing_context: Any, target: Any, index: Any, values: Any, start: Any, count: Any) -> Any:
    """The inverse of `read`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = numpy_dtype(values.dtype), numpy_dtype(target.dtype)
        for step, (pointer, items, size) in enumerate(_spans(builder, target, args[0], args[1], count.literal_value)):
            vector = items(ir.Undefined)
            for lane in range(items.count):
                value = builder.load(_slot(context, builder, values, args[2], args[3], step * items.count + lane))
                vector = builder.insert_element(vector, casts.convert(builder, value, *kinds, _HALVES), _I32(lane))
            builder.store(_opaque(builder, builder.bitcast(vector, pointer.type.pointee), items), pointer, align=size)

    return _typed(target, values, count, generate)


PAIRS_FROM = (9, 0)  # the compute capability that has these


def _paired(name: str) -> Any:
    def typer(typing_context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = ir.FunctionType(_I32, [_I32, _I32])
            return builder.asm(kind, f"{name}.s16x2 $0, $1, $2;", "=r,r,r", list(args), side_effect=False)

        return types.int32(types.int32, types.int32), generate

    return intrinsic(typer)


pair_min, pair_max = _paired("min"), _paired("max")


def _rough(name: str) -> Any:
    """One instruction, within two units in the last place. It takes a subnormal number for 0."""
    emit = _instruction(f"{name}.approx.ftz.f32 $0, $1;", "=f,f", _F32)

    def typer(typing_context: Any, value: Any) -> Any:
        return types.float32(types.float32), lambda context, builder, signature, args: emit(builder, args[0])

    return intrinsic(typer)


rough_root, rough_inverse_root, rough_inverse = _rough("sqrt"), _rough("rsqrt"), _rough("rcp")


@intrinsic
def prefetch(typing_context: Any, source: Any, index: Any) -> Any:
    """Ask for the 32 bytes about an item."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _spans(builder, source, args[0], args[1], 1)[0][0]
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
        builder.asm(kind, "prefetch.L1 [$0];", "l", [builder.ptrtoint(pointer, ir.IntType(64))], side_effect=True)
        return context.get_dummy_value()

    return types.void(source, types.int64), generate


@device_function
def issue_reads() -> None:
    """Keep the compiler from putting earlier reads off until their values are needed. All lanes must call."""
    cuda.syncwarp()
