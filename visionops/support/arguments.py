"""Checks for arguments, whose errors name the argument, the need and what arrived."""

import math
import numbers
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Pair = tuple[int, int]
FilePath = str | os.PathLike[str]

MAX_SIDE = 2**24  # of an image: float32 boxes are exact up to here
MAX_BYTES = 2**48  # of a result: far past any memory, and far from overflowing an index


def integer(value: Any, name: str, lowest: int = 1, highest: int = 2**31 - 1) -> int:
    """Return `value` as an int within ``lowest..highest``."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, got {number}")
    return number


def pair(value: Any, name: str, lowest: int = 1, highest: int = 2**31 - 1) -> Pair:
    """Return `value`, one integer or two, as two ints within ``lowest..highest``."""
    items = (value, value) if type(value) is not tuple and isinstance(value, numbers.Integral) else value
    try:
        first, second = items
        return integer(first, name, lowest, highest), integer(second, name, lowest, highest)
    except TypeError:
        raise TypeError(f"{name} must be an integer or a pair of integers, got {value!r}") from None
    except ValueError:
        raise ValueError(f"{name} must be two integers from {lowest} to {highest}, got {value!r}") from None


def shape(value: Any, itemsize: int) -> tuple[int, ...]:
    """Return `value`, one length or several, as the shape of a result."""
    lengths = tuple(value) if type(value) is tuple or np.iterable(value) else (value,)
    size = itemsize
    for length in lengths:
        if type(length) is not int or length < 0:
            return shape([integer(length, "shape", 0, MAX_BYTES) for length in lengths], itemsize)
        size *= length or 1
    if size > MAX_BYTES or len(lengths) > 64:
        raise ValueError(f"a result shaped {lengths} is past the limits of 64 axes and {MAX_BYTES:,} bytes")
    return lengths


def real(value: Any, name: str, lowest: float = -math.inf, highest: float = math.inf) -> float:
    """Return `value` as a float within ``lowest..highest``, which NaN never is."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest:g} to {highest:g}, got {number}")
    return number


def positive(value: Any, name: str) -> float:
    """Return `value` as a finite float above zero."""
    number = real(value, name)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {number}")
    return number


def flag(value: Any, name: str) -> bool:
    """Return `value` as a bool. A string is refused, since ``"no"`` would count as true."""
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(value: Any, name: str, options: tuple[str, ...]) -> str:
    """Return `value` if it is one of `options`."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(options)}, got {value!r}")
    return value


def finite_array(values: ArrayLike, name: str) -> NDArray[np.float32]:
    """Return a read-only float32 copy of real, finite numbers."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or np.ma.is_masked(values):
        raise TypeError(f"{name} must hold real, unmasked numbers, got {type(values).__name__} of {array.dtype}")
    with np.errstate(over="ignore"):
        array = np.array(array, np.float32, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite in float32, got NaN or infinity")
    array.flags.writeable = False
    return array


def size_text(shape: tuple[int, ...]) -> str:
    """Spell a shape for a message, as in ``128x64``."""
    return "x".join(map(str, shape))
