"""Other shapes over the memory of a NumPy array or a `DeviceView`, without a copy."""

import functools
from typing import Any

import numpy as np

from visionops.structures.device_memory import DeviceView, contiguous_strides

View = Any  # a NumPy array or a DeviceView, whichever the back end takes
Order = tuple[int, ...] | None  # of axes, from the outermost in memory. None is C order


def is_contiguous(view: View) -> bool:
    return view.contiguous if isinstance(view, DeviceView) else view.flags.c_contiguous


def restride(view: View, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
    """Return other axes over the same memory, from the same first item."""
    if isinstance(view, DeviceView):
        return DeviceView(view.address, shape, strides, view.dtype, view.stream)
    if view.flags.c_contiguous and view.size and 0 not in shape:  # several times quicker, and checks its bounds
        return np.ndarray(shape, view.dtype, view, 0, strides)
    return np.lib.stride_tricks.as_strided(view, shape, strides)


def entry(view: View, index: int) -> View:
    """Return ``view[index]``."""
    if isinstance(view, DeviceView):
        return view._replace(
            address=view.address + index * view.strides[0], shape=view.shape[1:], strides=view.strides[1:]
        )
    return view[index]


def entries(view: View, start: int, stop: int) -> View:
    """Return ``view[start:stop]``, for bounds within the first axis."""
    if isinstance(view, DeviceView):
        return view._replace(address=view.address + start * view.strides[0], shape=(stop - start, *view.shape[1:]))
    return view[start:stop]


def reshape(view: View, shape: tuple[int, ...]) -> View:
    """Give a contiguous view another shape."""
    if isinstance(view, DeviceView):
        return view._replace(shape=shape, strides=contiguous_strides(shape, view.dtype.itemsize))
    return view.reshape(shape)


def memory_order(view: View) -> Order:
    """Return the axes from the outermost in memory, if a view is dense but not in C order."""
    return None if is_contiguous(view) else _memory_order(view.shape, view.strides, view.dtype.itemsize)


@functools.lru_cache(maxsize=256)
def _memory_order(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Order:
    # The stride of an axis of one item means nothing. Among equal strides, such an axis is the inner one.
    order = tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))
    dense = zip(shape, strides, ordered_strides(shape, itemsize, order), strict=True)
    return order if 0 not in shape and all(length == 1 or own == packed for length, own, packed in dense) else None


@functools.lru_cache(maxsize=256)
def ordered_strides(shape: tuple[int, ...], itemsize: int, order: Order) -> tuple[int, ...]:
    """Return the strides of a dense array whose axes lie in `order`."""
    strides = contiguous_strides(in_order(shape, order), itemsize)
    return in_order(strides, inverse(order))


def in_order(values: tuple[Any, ...], order: Order) -> tuple[Any, ...]:
    """Return a value for each axis, in the order of the axes in memory."""
    return tuple([values[axis] for axis in order]) if order else values


def inverse(order: Order) -> Order:
    return order and tuple(map(order.index, range(len(order))))


def permuted(view: View, order: Order) -> View:
    """Return a view with its axes in `order`."""
    if not order:
        return view
    if isinstance(view, DeviceView):
        return restride(view, in_order(view.shape, order), in_order(view.strides, order))
    return view.transpose(order)
