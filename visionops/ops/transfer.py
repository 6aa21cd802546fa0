"""Explicit copies between the host and a GPU."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cpu.copy import contiguous
from visionops.cpu.gather import span
from visionops.ops.const import const
from visionops.ops.dispatch.arrays import Operand, cuda_module, operand, require_numbers
from visionops.ops.dispatch.tracing import untraced
from visionops.structures.device_memory import VECTOR_BYTES, DeviceView, Stream, contiguous_view
from visionops.support.dtypes import BFLOAT16

_MOST_STAGED = 256 << 20  # bytes of workspace for an upload


@untraced
def to_device(x: Any, *, like: Any = None) -> Any:
    """Copy a host array to a GPU.

    The result is a Numba device array, or one of the kind of `like` on its device and stream. An array that is
    already on a GPU is returned as it is, if `like` asks for nothing else.
    """
    source = operand(x, "x")
    require_numbers(source, "x")
    if like is not None:
        template = operand(like, "like")
        if not template.on_gpu:
            raise ValueError("like must be on a GPU, got an array on the host")
    elif source.on_gpu:
        return x
    else:
        template = _current_gpu(source.view.dtype)
    if source.on_gpu:
        if (source.library, source.place) != (template.library, template.place):
            raise ValueError(
                f"x is already a {source.library} array on {source.place}, and like a {template.library} array on "
                f"{template.place}; convert it with that library"
            )
        return x
    result = template.empty(source.view.shape, source.view.dtype)
    if result.view.size:
        _upload(source.view, result.view)
    return result.array


def _upload(array: NDArray[Any], out: DeviceView) -> None:
    """The GPU reorders items much faster than the host, so memory goes as it lies unless it is mostly gaps."""
    memory, origin = span(array, np.dtype(np.uint8))
    movable = array.itemsize <= VECTOR_BYTES and not any(stride % array.itemsize for stride in array.strides)
    if not movable or memory.nbytes > min(2 * array.nbytes, _MOST_STAGED):
        array = contiguous(array)
    with cuda_module("runtime.streams").StreamScope(out.stream) as scope:
        if array.flags.c_contiguous:
            scope.write(out.pointer, array)
        else:
            scope.require_uncaptured("copies from the host")  # before an allocation joins the graph
            scope.write(staged := scope.allocate(memory.nbytes, np.uint8), memory)
            given = out._replace(address=staged.address + origin, strides=array.strides)
            cuda_module("copy").queue_copy(scope, given, out)
        scope.wait()  # from pinned memory the copy would still be running when the caller reuses the array


def batch_on_device(images: Sequence[NDArray[Any]]) -> Any:
    """Copy host arrays of one dtype to the current GPU at once, through pinned memory.

    Return one array if they have one shape, or else an `Operand` for each.
    """
    dtype, alike = images[0].dtype, len({image.shape for image in images}) == 1
    *starts, total = itertools.accumulate((image.size for image in images), initial=0)
    result = _current_gpu(dtype).empty((len(images), *images[0].shape) if alike else (total,), dtype)
    with cuda_module("runtime.streams").StreamScope(result.view.stream) as scope:
        staged = cuda_module("runtime.arrays").pinned(total * dtype.itemsize).view(dtype)
        for image, start in zip(images, starts, strict=True):
            np.copyto(staged[start : start + image.size].reshape(image.shape), image)
        scope.write(result.view.pointer, staged)
        scope.wait()
    if alike:
        return result.array
    pointers = map(result.view.pointer.after, starts)
    views = (contiguous_view(at, image.shape, scope.stream) for at, image in zip(pointers, images, strict=True))
    return [Operand(result.array, view, result.library) for view in views]


def _current_gpu(dtype: np.dtype[Any]) -> Operand:
    """Return a template for Numba arrays on the current device's default stream."""
    stream = Stream(cuda_module("runtime.devices").current_device(), 0)
    return Operand(None, DeviceView(0, (0,), (0,), dtype, stream), "numba")


@untraced
def to_host(x: Any) -> NDArray[Any]:
    """Return `x` as a NumPy array, waiting for its stream if it is on a GPU. A host array is not copied.

    NumPy has no bfloat16, so that comes back as float32.
    """
    source = operand(x, "x")
    if source.view.dtype == BFLOAT16:
        source = operand(const(x, dtype=np.float32), "x")
    return source.backend.download(source.view)
