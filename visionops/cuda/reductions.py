"""Reductions over groups of threads. Every thread of the block must call, and each gets its group's result.

A group is a power of two up to a warp, or whole warps. `shared` has an item for each warp, and serves one call.
"""

from typing import Any

from visionops.cuda.runtime.kernels import Ptr, cuda, device_function
from visionops.cuda.runtime.scalars import int32, uint32

WARP = 32
EVERY_LANE = 0xFFFFFFFF


def fitting_group(threads: int, least: int, most: int) -> int:
    """Return the first power of two that reaches `threads`, within limits."""
    return min(max(1 << (max(threads, 1) - 1).bit_length(), least), most)


@device_function
def _within_warp(value: Any, group: int, add: bool) -> Any:
    for step in range(5):
        if 1 << step < group:
            other = cuda.shfl_xor_sync(EVERY_LANE, value, 1 << step)
            value = type(other)(value + other) if add else max(value, other)
    return value


@device_function
def warp_sum(value: Any, group: int) -> Any:
    """As `group_sum`, for a group of at most a warp."""
    return _within_warp(value, group, True)


@device_function
def _reduce(value: Any, group: int, shared: Ptr, add: bool) -> Any:
    value = _within_warp(value, group, add)
    if group > WARP:
        thread = uint32(cuda.threadIdx.x)
        if thread % WARP == 0:
            shared[thread // WARP] = value
        cuda.syncthreads()
        first = uint32(thread - thread % uint32(group)) // WARP
        value = shared[first]
        for warp in range(1, int32(group >> 5)):
            other = shared[uint32(first + warp)]
            value = type(other)(value + other) if add else max(value, other)
    return value


@device_function
def group_sum(value: Any, group: int, shared: Ptr) -> Any:
    return _reduce(value, group, shared, True)


@device_function
def group_max(value: Any, group: int, shared: Ptr) -> Any:
    return _reduce(value, group, shared, False)
