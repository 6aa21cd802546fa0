"""Numba's device arrays, pinned memory and DLPack."""

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cuda.runtime.kernels import cuda, plain_memory_errors
from visionops.cuda.runtime.streams import StreamScope
from visionops.structures.device_memory import LEGACY_STREAM, Stream

_MOST_SHAPES = 64
_staging = threading.local()


@functools.cache
def _shape_caches() -> tuple[Any, ...]:
    """Left alone, these keep over a kilobyte for every shape that an array has ever had."""
    try:
        from numba.cuda.api_util import _fill_stride_by_order
        from numba.cuda.cudadrv import dummyarray
        from numba.cuda.cudadrv.driver import memory_size_from_info

        functions = dummyarray.Array.from_desc, memory_size_from_info, _fill_stride_by_order
    except (ImportError, AttributeError):  # they are private, and only memory is at stake
        return ()
    return tuple(function for function in functions if hasattr(function, "cache_info"))


def new_array(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], stream: Stream, like: Any) -> Any:
    """Allocate a Numba device array that belongs to `stream`."""
    caches = _shape_caches()
    if caches and caches[0].cache_info().currsize > _MOST_SHAPES:
        for cache in caches:
            cache.cache_clear()
    with StreamScope(stream):
        if isinstance(like, cuda.devicearray.DeviceNDArray):
            owner = like.stream  # the object, since the handle alone would not keep the stream alive
        else:
            owner = cuda.external_stream(stream.handle) if stream.handle else 0
        with plain_memory_errors():
            return cuda.device_array(shape, dtype, strides, stream=owner)


def pinned(size: int) -> NDArray[np.uint8]:
    """Return the calling thread's pinned host bytes. Pinning is slow, so they serve until more are needed."""
    if len(memory := getattr(_staging, "memory", np.empty(0, np.uint8))) < size:
        memory = _staging.memory = cuda.pinned_array(1 << (size - 1).bit_length(), np.uint8)
    return memory[:size]


def release_pinned() -> None:
    """Drop every thread's pinned bytes. Numba frees them with its next batch."""
    global _staging
    _staging = threading.local()


def import_dlpack(array: Any) -> tuple[dict[str, Any], Any]:
    """Describe a DLPack producer as ``__cuda_array_interface__`` does, and return what keeps that valid."""
    from cuda.core.utils import StridedMemoryView

    view = StridedMemoryView.from_dlpack(array, LEGACY_STREAM)
    dtype = np.dtype(view.dtype)
    strides = view.strides and tuple(stride * dtype.itemsize for stride in view.strides)
    return {"shape": view.shape, "strides": strides, "typestr": dtype.str, "data": (view.ptr, view.readonly)}, view
