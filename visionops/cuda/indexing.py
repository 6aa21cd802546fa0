"""Index arithmetic, and its parameters. A GPU has no integer divider, so the host supplies reciprocals."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cuda.runtime.kernels import device_function, libdevice
from visionops.cuda.runtime.scalars import int32, int64, uint32, uint64
from visionops.structures.device_memory import VECTOR_BYTES, Pointer

TABLE_AXES = 3
_FIELDS = 4  # of a strided axis: its length, that length's reciprocal, and its strides in a source and a target


def reciprocal(divisor: int) -> int:
    """Return 2**64 over `divisor`, just under, as the bits of an int64."""
    return -1 if divisor == 1 else (2**64 - 1) // divisor


@device_function
def divide(number: int, divisor: int, inverse: int) -> tuple[int, int]:
    """`divmod` of a number that is not negative. The estimate is at most one too low."""
    quotient = int64(libdevice.umul64hi(int64(number), inverse))
    rest = number - quotient * divisor
    return (quotient + 1, rest - divisor) if rest >= divisor else (quotient, rest)


def short_reciprocal(divisor: int) -> int:
    """Return 2**31 over `divisor`, just under."""
    return (2**31 - 1) // divisor


@device_function
def short_divide(number: int32, divisor: int32, inverse: int32) -> tuple[int32, int32]:
    """As `divide`, in 32 bits."""
    quotient = int32(uint64(uint32(number)) * uint64(uint32(inverse)) >> uint64(31))
    rest = int32(number - quotient * divisor)
    return (int32(quotient + 1), int32(rest - divisor)) if rest >= divisor else (quotient, rest)


def skew(pointer: Pointer) -> int:
    """Return how many items past the start of a vector `pointer` is."""
    return pointer.address % VECTOR_BYTES // pointer.dtype.itemsize


def as_words(pointer: Pointer) -> tuple[Pointer, Pointer, int]:
    """Return `pointer`, the uint32 that it points into, and the bytes by which that starts earlier."""
    return pointer, Pointer(pointer.address & -4, np.dtype(np.uint32)), pointer.address & 3


def axis_parameters(rows: Sequence[tuple[int, ...]], width: int) -> tuple[int, ...]:
    """Flatten a row for each axis, with room for a round number of axes, so that ranks share compilations."""
    spare = max(-len(rows) % TABLE_AXES, TABLE_AXES - len(rows))
    return (*(field for row in rows for field in row), *[0] * (spare * width))


def as_vector(value: NDArray[Any]) -> tuple[int, ...]:
    """Return a vector filled with a host array's one item, as two int64."""
    return struct.unpack("<2q", value.tobytes() * (VECTOR_BYTES // value.itemsize))


def merged_axes(shape: Sequence[int], source: Sequence[int], target: Sequence[int]) -> list[list[int]]:
    """Return (length, source stride, target stride) for each axis, innermost first, merging what it can."""
    axes: list[list[int]] = []
    for length, from_stride, to_stride in reversed(list(zip(shape, source, target, strict=True))):
        if axes and (from_stride, to_stride) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1][0] *= length
        elif length != 1:
            axes.append([length, from_stride, to_stride])
    return axes


def strided_parameters(axes: Sequence[Sequence[int]]) -> tuple[int, tuple[int, ...]]:
    """Return the rank and the table that `locate` takes, for axes as `merged_axes` gives them."""
    return len(axes), axis_parameters([(length, reciprocal(length), *strides) for length, *strides in axes], _FIELDS)


@device_function
def locate(index: int, rank: int, axes: tuple[int, ...]) -> tuple[int, int]:
    """Return an item's offsets in the source and the target, from its index in C order. Past the last, it wraps."""
    source = target = 0
    for axis in range(len(axes) // _FIELDS):
        if axis < rank:
            at = axis * _FIELDS
            index, position = divide(index, axes[at], axes[at + 1])
            source, target = source + position * axes[at + 2], target + position * axes[at + 3]
    return source, target
