"""Loading and storing scalars and vectors, with conversion.

Arrays are flat and indices do not wrap around. They are checked when Numba's bounds checking is on.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from visionops.cpu.runtime.kernels import Array, helper
from visionops.cpu.runtime.simd import LANES, WIDE, Vector
from visionops.scalar import casts
from visionops.scalar.casts import shaped_like
from visionops.support import dtypes

_INT32 = ir.IntType(32)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """Point at `count` items of a flat array."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        # Numba's check lets negative indices through, so these are turned into one that is too large.
        negative = builder.icmp_signed("<", index, index.type(0))
        last = builder.select(negative, view.nitems, builder.add(index, index.type(count - 1)))
        cgutils.do_boundscheck(context, builder, last, view.nitems)
    element = casts.element(casts.numpy_dtype(kind.dtype))
    pointer = builder.gep(builder.bitcast(view.data, element.as_pointer()), [index], inbounds=True)
    return pointer if count == 1 else builder.bitcast(pointer, ir.VectorType(element, count).as_pointer())


def carried(array: Any) -> Any:
    return from_dtype(dtypes.carried(casts.numpy_dtype(array.dtype)))


def real(array: Any) -> Any:
    return types.float64 if array.dtype == types.float64 else types.float32


def _widen_half(builder: Any, bits: Any) -> Any:
    half = builder.bitcast(bits, shaped_like(bits, ir.HalfType()))
    return builder.fpext(half, shaped_like(bits, ir.FloatType()))


def _narrow_half(builder: Any, single: Any) -> Any:
    half = builder.fptrunc(single, shaped_like(single, ir.HalfType()))
    return builder.bitcast(half, shaped_like(single, ir.IntType(16)))


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    native = "+f16c" in context.codegen().magic_tuple()[2]
    halves = casts.Halves(_widen_half, _narrow_half) if native else casts.INTEGER_HALVES
    return casts.convert(builder, value, casts.numpy_dtype(source), casts.numpy_dtype(target), halves)


def read(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int, dtype: Any = None) -> Any:
    address = _address(context, builder, kind, array, index, count)
    value = builder.load(address, align=casts.numpy_dtype(kind.dtype).itemsize)
    return convert(context, builder, value, kind.dtype, dtype or carried(kind))


def write(context: Any, builder: Any, kind: Any, array: Any, index: Any, value: Any, dtype: Any) -> None:
    address = _address(context, builder, kind, array, index, getattr(value.type, "count", 1))
    size = casts.numpy_dtype(kind.dtype).itemsize
    builder.store(convert(context, builder, value, dtype, kind.dtype), address, align=size)


@intrinsic
def item(typing_context: Any, array: Any, index: Any) -> Any:
    """``array[index]`` without the test for a negative index. A 16-bit float arrives as float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read(context, builder, array, values[0], values[1], 1)

    return carried(array)(array, types.intp), generate


@intrinsic
def after(typing_context: Any, array: Any, index: Any) -> Any:
    """``array[index:]`` without the tests for an index beyond either end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.data = builder.bitcast(_address(context, builder, array, values[0], values[1], 1), view.data.type)
        view.nitems = builder.sub(view.nitems, values[1])
        view.shape = cgutils.pack_array(builder, [view.nitems])
        return view._getvalue()

    return array(array, types.intp), generate


@intrinsic
def viewed(typing_context: Any, array: Any, number: Any) -> Any:
    """``array.view(number)``, whose checks take Numba most of a second to compile."""
    result = array.copy(dtype=number.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(result)(context, builder)
        view.itemsize = source.itemsize.type(result.dtype.bitwidth // 8)
        view.nitems = builder.udiv(builder.mul(source.nitems, source.itemsize), view.itemsize)
        view.shape, view.strides = (cgutils.pack_array(builder, [size]) for size in (view.nitems, view.itemsize))
        view.data = builder.bitcast(source.data, view.data.type)
        return view._getvalue()

    return result(array, number), generate


def _prefetcher(writes: bool) -> Any:
    def typer(typing_context: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(array)(context, builder, values[0]).data
            address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
            declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
            function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
            keep_close, is_data = _INT32(3), _INT32(1)
            builder.call(function, [address, _INT32(int(writes)), keep_close, is_data])

        return types.void(array, types.intp), generate

    return intrinsic(typer)


# Each asks for the cache line of an item. The index may lie outside the array, since nothing is read.
prefetch, prefetch_to_write = _prefetcher(False), _prefetcher(True)


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Eight items from `index` on. All but float64 arrive as float32."""
    dtype = real(array)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read(context, builder, array, values[0], values[1], LANES, dtype)

    return Vector(dtype)(array, types.intp), generate


@intrinsic
def load_like(typing_context: Any, array: Any, index: Any, like: Any) -> Any:
    """Items from `index` on, as a vector of the type of `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read(context, builder, array, values[0], values[1], like.lanes, like.dtype)

    return like(array, types.intp, like), generate


def loader(lanes: int) -> Any:
    """Return a function that loads `lanes` items from an index on, as float32."""

    def typer(typing_context: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return read(context, builder, array, values[0], values[1], lanes, types.float32)

        return Vector(types.float32, lanes)(array, types.intp), generate

    return intrinsic(typer)


load_wide = loader(WIDE)


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a scalar, or a vector from `index` on. For an integer array they must be whole and within range."""
    dtype = value.dtype if isinstance(value, Vector) else value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        write(context, builder, array, values[0], values[1], values[2], dtype)

    return types.void(array, types.intp, value), generate


LINE_BYTES = 64


def copier(size: int) -> Any:
    """Return ``copy(target, index, source, start)``, which fills `size` bytes of the target and converts as `store`."""

    def typer(typing_context: Any, target: Any, index: Any, source: Any, start: Any) -> Any:
        count = size // casts.numpy_dtype(target.dtype).itemsize

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            items = read(context, builder, source, values[2], values[3], count)
            write(context, builder, target, values[0], values[1], items, carried(source))

        return types.void(target, types.intp, source, types.intp), generate

    return intrinsic(typer)


copy_line = copier(LINE_BYTES)


@intrinsic
def stream_line(typing_context: Any, target: Any, index: Any, source: Any, start: Any) -> Any:
    """Move a cache line without reading the target, which must be aligned. It needs a later `fence`."""
    count = LINE_BYTES // casts.numpy_dtype(target.dtype).itemsize

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        line = builder.load(_address(context, builder, source, values[2], values[3], count), align=1)
        written = builder.store(line, _address(context, builder, target, values[0], values[1], count), align=LINE_BYTES)
        written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(target, types.intp, source, types.intp), generate


@intrinsic
def fence(typing_context: Any) -> Any:
    """Make streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def item_bytes(typing_context: Any, array: Any) -> Any:
    """``array.itemsize`` as a constant. Numba reads its own at run time, and then really divides by it."""
    size = casts.numpy_dtype(array.dtype).itemsize
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, size)


@helper
def items_to_line(array: Array, index: int) -> int:
    """Return how many items from `index` on lie before the start of a cache line."""
    return int(-(np.int64(array.ctypes.data) + index * item_bytes(array)) % LINE_BYTES // item_bytes(array))


def aligned(items: int) -> Array:
    """Return room for float32 `items` that starts on a cache line."""
    memory = np.empty(items + LINE_BYTES, np.float32)
    return memory[-memory.ctypes.data % LINE_BYTES // memory.itemsize :][:items]
