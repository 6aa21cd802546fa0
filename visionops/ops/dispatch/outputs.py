"""Where a primitive's result goes: a new array of the input's kind, or the caller's `out`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from visionops.ops.dispatch.arrays import Operand, cuda_module, operand
from visionops.ops.dispatch.views import Order, View, is_contiguous, memory_order, permuted
from visionops.structures.device_memory import DeviceView
from visionops.support import dtypes


def produce(
    source: Operand,
    out: Any,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    fill: Callable[[View], None],
    *,
    may_fail: bool = False,
    in_place: bool = False,
    axes: Order = None,
) -> Any:
    """Return the result that `fill` writes to a contiguous view, which shares no memory with `source`.

    `may_fail` says that `fill` can raise part-way, in which case `out` is left as it was. `in_place` says that the
    view may also be exactly that of `source`. A new result has its `axes` in that order in memory, and `fill` gets them
    in that order.
    """
    if out is None:
        result = source.empty(shape, dtype, axes)
        if 0 not in shape:
            fill(permuted(result.view, axes))
        return result.array

    if (
        type(out) is np.ndarray
        and not (source.on_gpu or may_fail or axes)
        and _is_ready(out, shape, dtype, source.view)
    ):
        fill(out)
        return out

    target = source if in_place and out is source.array else operand(out, "out")
    view = given = permuted(target.view, axes)
    contiguous, on_gpu = is_contiguous(view), source.on_gpu
    _check(source, target, shape, dtype, contiguous)
    if 0 in shape:
        return out
    target.mark_written()
    if on_gpu and view.stream != source.view.stream:
        order(view.stream, source.view.stream)
        view = view._replace(stream=source.view.stream)
    if contiguous and not may_fail and ((in_place and _same(source, target)) or not _overlap(source, view)):
        fill(view)
    else:
        with source.backend.temporary(view, view.shape, dtype) as staged:
            fill(staged)
            source.backend.copy(staged, view)
    if view is not given:
        order(view.stream, target.view.stream)
    return out


def result_order(like: Operand, out: Any) -> Order:
    """Return the order in memory of the axes of `out`, or else of a new result that keeps the layout of `like`."""
    if out is None or out is like.array:
        return memory_order(like.view)
    view = out if type(out) is np.ndarray else operand(out, "out").view
    return memory_order(view) if view.ndim == like.view.ndim else None


def _is_ready(out: np.ndarray, shape: tuple[int, ...], dtype: Any, source: np.ndarray) -> bool:
    """The usual `out`, for which the general checks would cost more than a small kernel."""
    fits = out.shape == shape and out.dtype == dtype and out.flags.carray and out.size
    return bool(fits) and not np.may_share_memory(source, out)


def require_same_place(first: Operand, second: Operand, name: str, like: str) -> None:
    on_gpu = first.on_gpu
    if on_gpu != second.on_gpu or (on_gpu and first.view.stream.device != second.view.stream.device):
        raise ValueError(f"{name} must be on {first.place} like {like}, got an array on {second.place}")


def _check(source: Operand, target: Operand, shape: tuple[int, ...], dtype: Any, contiguous: bool) -> None:
    if target.library == "numpy" and not isinstance(target.array, np.ndarray):
        raise TypeError(f"out must be an array, got {type(target.array).__name__}")
    require_same_place(source, target, "out", "the input")
    view = target.view
    if view.shape != shape:
        raise ValueError(f"out must be shaped {shape}, got {view.shape}")
    if view.dtype != dtype:
        raise TypeError(f"out must be {dtypes.name(np.dtype(dtype))}, got {dtypes.name(view.dtype)}")
    if not target.writable:
        raise ValueError("out must be writable, aligned and in native byte order")
    if contiguous or 0 in shape:
        return
    reach = view.dtype.itemsize
    for stride, length in sorted(zip(map(abs, view.strides), shape, strict=True)):
        if length > 1 and stride < reach:
            raise ValueError(f"out must not overlap itself, as a broadcast array does; got strides {view.strides}")
        reach += stride * (length - 1)


def _same(source: Operand, target: Operand) -> bool:
    return source is target or (
        (source.view.strides, source.view.dtype) == (target.view.strides, target.view.dtype)
        and _overlap(source, target.view)
        and _address(source.view) == _address(target.view)
    )


def _address(view: View) -> int:
    return view.address if isinstance(view, DeviceView) else view.__array_interface__["data"][0]


def _overlap(source: Operand, view: View) -> bool:
    if not source.on_gpu:
        return bool(np.may_share_memory(source.view, view))
    (low, high), (other_low, other_high) = source.view.bounds, view.bounds
    return bool(low < other_high and other_low < high)


def order(first: Any, then: Any) -> None:
    """Make stream `then` wait for stream `first`."""
    if first != then:
        with cuda_module("runtime.streams").StreamScope(then) as scope:
            scope.follow(first)
