"""Broadcasting and converting on the CPU."""

import numpy as np
from numba import prange

from visionops import dtypes
from visionops.axes import Mapping
from visionops.cpu.access import item
from visionops.cpu.copy import contiguous
from visionops.cpu.gather import gather
from visionops.cpu.kernel import Array, In, Out, helper, kernel, next_task, workers_for

_TASK_ITEMS = 1 << 16


def const(value: Array, mapping: Mapping, out: Array) -> None:
    """Fill contiguous `out` from `value`. Their dtypes are equal, or both real."""
    if value.dtype == out.dtype:
        source = target = dtypes.UNSIGNED[mapping.word]
    else:
        source, target = dtypes.stored(value.dtype), dtypes.stored(out.dtype)
    gather(value, source, mapping, np.empty(0, target), out.ravel().view(target))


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
        _work(queue, items, found)


@helper
def _work(queue: Array, items: Array, found: Array) -> None:
    while True:
        start = next_task(queue) * _TASK_ITEMS
        if start >= len(items):
            return
        fraction = False
        for i in range(start, min(start + _TASK_ITEMS, len(items))):
            fraction |= np.floor(item(items, i)) != item(items, i)
        if fraction:
            found[0] = True
