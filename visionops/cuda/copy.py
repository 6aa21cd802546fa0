"""Copying between layouts on the GPU."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from visionops.cuda.indexing import locate, merged_axes, strided_parameters
from visionops.cuda.runtime.devices import is_pinned
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, kernel
from visionops.cuda.runtime.scalars import int32
from visionops.cuda.runtime.streams import ASYNCHRONOUS_BYTES, StreamScope
from visionops.structures.device_memory import DeviceView, Pointer, contiguous_view

THREADS = 256


def item_strides(view: DeviceView) -> list[int]:
    return [stride // view.dtype.itemsize for stride in view.strides]


@kernel
def _copy(
    source: Ptr, target: Ptr, count: int, run: int32, skip: int, jump: int, rank: int32, axes: tuple[int, ...]
) -> None:
    """A thread copies `run` items, which are `skip` apart in the source and `jump` apart in the target."""
    index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    if index < count:
        read, write = locate(index, rank, axes)
        for i in range(run):
            target[write + i * jump] = source[read + i * skip]


def copy(source: DeviceView, target: DeviceView) -> None:
    """Copy between arrays of one shape and dtype, in any layouts, on the stream of `source`."""
    with StreamScope(source.stream) as scope:
        queue_copy(scope, source, target)


def queue_copy(scope: StreamScope, source: DeviceView, target: DeviceView) -> None:
    """As `copy`, within a scope."""
    reads, writes = item_strides(source), item_strides(target)
    # A short last axis stays within a thread: it saves index arithmetic, and suits a transposition.
    inner = int(source.ndim > 1 and source.shape[-1] <= 64 and (writes[-1] != 1 or source.shape[-1] <= 4))
    outer = source.ndim - inner
    run = (source.shape[-1], reads[-1], writes[-1]) if inner else (1, 0, 0)
    axes = strided_parameters(merged_axes(source.shape[:outer], reads[:outer], writes[:outer]))
    count = math.prod(source.shape[:outer])
    # Only the size of an item matters, so dtypes share compilations.
    bits = np.dtype(f"u{source.dtype.itemsize}" if source.dtype.itemsize <= 8 else np.complex128)
    ends = Pointer(source.address, bits), Pointer(target.address, bits)
    _copy.launch(scope, (blocks_for(count, THREADS), 1), THREADS, *ends, count, *run, *axes)


def contiguous(scope: StreamScope, view: DeviceView) -> Pointer:
    """Return the items of `view` in C order, copied to workspace if need be."""
    if view.contiguous:
        return view.pointer
    own = scope.allocate(view.size, view.dtype)
    queue_copy(scope, view, contiguous_view(own, view.shape, view.stream))
    return own


@contextlib.contextmanager
def packed(view: DeviceView) -> Iterator[DeviceView]:
    """Lend `view` in C order."""
    with StreamScope(view.stream) as scope:
        yield contiguous_view(contiguous(scope, view), view.shape, view.stream)


@contextlib.contextmanager
def temporary(like: DeviceView, shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[DeviceView]:
    """Lend a contiguous array. Unlike one of the caller's library, it is safe in a CUDA graph."""
    with StreamScope(like.stream) as scope:
        yield contiguous_view(scope.allocate(math.prod(shape), dtype), shape, like.stream)


def upload(scope: StreamScope, array: NDArray[Any]) -> DeviceView:
    """Put a host array in workspace. The caller may change it as soon as this returns."""
    if not array.flags.c_contiguous or is_pinned(array):
        array = array.copy()
    if array.nbytes > 16 * ASYNCHRONOUS_BYTES:  # so many pieces would cost more than waiting
        pointer = scope.allocate(array.size, array.dtype)
        scope.write(pointer, array)
    else:
        pointer = scope.upload(array)
    return contiguous_view(pointer, array.shape, scope.stream)


def download(view: DeviceView) -> NDArray[Any]:
    """Wait for the stream, and return a host copy."""
    if not view.size:
        return np.empty(view.shape, view.dtype)
    with StreamScope(view.stream) as scope:
        return scope.read(contiguous(scope, view), view.size).reshape(view.shape)
