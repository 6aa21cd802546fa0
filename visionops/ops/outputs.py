"""Where a primitive's result goes: a new array of the input's kind, or the caller's `out`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from visionops.ops.arrays import Operand, View, cuda_module, operand


def produce(
    source: Operand,
    out: Any,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    fill: Callable[[View], None],
    *,
    may_fail: bool = False,
) -> Any:
    """Return the result that `fill` writes to a contiguous view, which shares no memory with `source`.

    `may_fail` says that `fill` can raise part-way, in which case `out` is left as it was.
    """
    if out is None:
        result = source.empty(shape, dtype)
        if result.view.size:
            fill(result.view)
        if source.library == "numba":
            # Other libraries may reuse a dropped array's memory without waiting for our stream.
            result.array._visionops_source = source.array if type(source.array) is not type(result.array) else None
        return result.array

    target = _checked(source, out, shape, np.dtype(dtype))
    if not target.view.size:
        return out
    view = target.view
    if source.on_gpu:
        _order(view.stream, source.view.stream)
        view = view._replace(stream=source.view.stream)
    contiguous = view.contiguous if source.on_gpu else view.flags.c_contiguous
    if contiguous and not may_fail and not _overlap(source, view):
        fill(view)
    else:
        staged = source.empty(shape, dtype)
        fill(staged.view)
        source.backend.copy(staged.view, view)
    if source.on_gpu:
        _order(source.view.stream, target.view.stream)
    return out


def _checked(source: Operand, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Operand:
    target = operand(out, "out")
    if target.library == "numpy" and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, got {type(out).__name__}")
    if target.place != source.place:
        raise ValueError(f"out must be on {source.place} like the input, got an array on {target.place}")
    view = target.view
    if view.shape != shape:
        raise ValueError(f"out must be shaped {shape}, got {view.shape}")
    if view.dtype != dtype:
        raise TypeError(f"out must be {dtype}, got {view.dtype}")
    if not target.writable:
        raise ValueError("out must be writable, aligned and in native byte order")
    reach = dtype.itemsize
    for stride, length in sorted(zip(map(abs, view.strides), shape, strict=True)):
        if length > 1 and view.size:
            if stride < reach:
                raise ValueError(f"out must not overlap itself, as a broadcast array does; got strides {view.strides}")
            reach += stride * (length - 1)
    return target


def _overlap(source: Operand, view: View) -> bool:
    if not source.on_gpu:
        return bool(np.may_share_memory(source.view, view))
    (low, high), (other_low, other_high) = source.view.bounds, view.bounds
    return bool(low < other_high and other_low < high)


def _order(first: Any, then: Any) -> None:
    """Make stream `then` wait for stream `first`."""
    if first != then:
        with cuda_module("runtime").Work(then) as work:
            work.follow(first)
