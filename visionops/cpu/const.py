"""Broadcasting and converting on the CPU."""

import functools

import numpy as np
from numba import prange

from visionops.cpu.copy import contiguous
from visionops.cpu.gather import gather
from visionops.cpu.pad import pad
from visionops.cpu.runtime.access import item
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_task, workers_for
from visionops.geometry.index_maps import Mapping, map_axes
from visionops.scalar import borders
from visionops.support import dtypes
from visionops.support.dtypes import DType

_TASK_ITEMS = 1 << 16
_SHORT_RUN, _STRETCH, _LONGEST_STRETCH = 256, 2048, 1 << 17  # words


def const(value: Array, mapping: Mapping, out: Array, fresh: bool = True) -> None:
    """Fill contiguous `out` from `value`. Their dtypes are equal, or both real."""
    if value.dtype == out.dtype:
        source = target = dtypes.UNSIGNED[mapping.word]
    else:
        source, target = dtypes.stored(value.dtype), dtypes.stored(out.dtype)
    words = out.ravel().view(target)
    if length := _stretch_length(mapping):
        stretch = np.empty(length, target)
        gather(value, source, mapping, _no_fill(target), stretch, True)
        value, source, mapping = stretch, target, _repeated(len(stretch), len(words), target.itemsize)
    gather(value, source, mapping, _no_fill(target), words, fresh)


@functools.lru_cache(maxsize=256)
def _stretch_length(mapping: Mapping) -> int:
    """A pattern of short runs is first made into a stretch, which is copied in long runs. 0 means no stretch."""
    inner, length = mapping.axes[0], max(_STRETCH // mapping.period, 1) * mapping.period
    run = inner.length * mapping.unit if inner.stride == mapping.unit else mapping.unit
    return length if run < _SHORT_RUN and length <= _LONGEST_STRETCH and mapping.size > 16 * length else 0


def fill(value: Array, out: Array, fresh: bool = True) -> None:
    """Fill contiguous `out` with the one item of a host array."""
    pad(value, _constant(out.size, out.itemsize), value, out, fresh)


@functools.lru_cache(maxsize=256)
def _constant(items: int, itemsize: int) -> Mapping:
    """A constant array is the padding around an empty one."""
    return map_axes((0,), (itemsize,), itemsize, ((0, items),))


@functools.cache
def _no_fill(dtype: DType) -> Array:
    return np.empty(0, dtype)


def _repeated(length: int, items: int, itemsize: int) -> Mapping:
    return map_axes((length,), (itemsize,), itemsize, ((0, items - length),), borders.WRAP)


def all_whole(value: Array) -> bool:
    """Whether no float in `value` has a fraction."""
    found = np.zeros(1, np.bool_)
    items = contiguous(value).ravel().view(dtypes.stored(value.dtype))
    _find_fraction.light(workers_for(value.size // _TASK_ITEMS), items, found)
    return not found[0]


@kernel
def _find_fraction(queue: Out, workers: int, items: In, found: Out) -> None:
    """A task is a run of items."""
    for _ in prange(workers):
        _search_for_fraction(queue, items, found)


@helper
def _search_for_fraction(queue: Array, items: Array, found: Array) -> None:
    while True:
        start = next_task(queue) * _TASK_ITEMS
        if start >= len(items):
            return
        fraction = False
        for i in range(start, min(start + _TASK_ITEMS, len(items))):
            fraction |= np.floor(item(items, i)) != item(items, i)
        if fraction:
            found[0] = True
