"""A constant array, from a number or a stored tensor."""

import functools
from typing import Any

import numpy as np

from visionops.geometry.index_maps import map_axes
from visionops.ops.dispatch.arrays import Operand, cuda_module, operand, read_dtype, require_numbers
from visionops.ops.dispatch.outputs import order, produce, require_same_place
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import Order, View, in_order, memory_order, permuted, restride
from visionops.ops.values import NUMBERS, one_item
from visionops.structures.device_memory import DeviceView
from visionops.support import arguments, dtypes
from visionops.support.dtypes import DType

Shape = tuple[int, ...]

_HOST = operand(np.empty(0), "")
_NARROWED = {np.dtype(np.float64): np.dtype(np.float32), np.dtype(np.complex128): np.dtype(np.complex64)}


@untraced
def const(value: Any, shape: Shape | int | None = None, *, dtype: Any = None, like: Any = None, out: Any = None) -> Any:
    """Broadcast a number or an array to a shape, and convert it to a dtype. The result never aliases `value`.

    Parameters
    ----------
    value
        A number or an array. It may be on the host even where the result is on a GPU.
    shape
        None means that of `out`, or else of `like`, or else of `value`.
    dtype
        A NumPy or torch dtype. None means that of `out`, or else of `like`, or else of `value`; Python's floats give
        float32.
    like
        An array whose kind, device and stream the result takes. None means those of `out`, or else of `value`.
    out
        The array to fill.

    Raises
    ------
    ValueError
        If an integer dtype cannot hold a value. Where that depends on a tensor on a GPU, the call waits for it.

    Examples
    --------
    >>> const(0.5, (1, 2))
    array([[0.5, 0.5]], dtype=float32)
    >>> const([1, 2], like=np.empty((2, 2), np.uint8)).tolist()
    [[1, 2], [1, 2]]
    """
    if dtype is not None:
        dtype = read_dtype(dtype, "dtype")
    template = None if like is None else operand(like, "like")
    if out is not None and template:
        template, other = operand(out, "out"), template
        require_same_place(other, template, "out", "like")
    if isinstance(value, NUMBERS):
        place = template or (_HOST if out is None else operand(out, "out"))
        return repeated(_from_number, place, out, value, shape, dtype)
    stored = operand(value, "value")
    if template and out is None:
        return _from_tensor(stored, None, shape, dtype, template)
    return repeated(_from_tensor, stored, out, shape, dtype)


def _shape(template: Operand | None, shape: Any, dtype: DType) -> Shape:
    """Check the dtype, and return the shape of the result."""
    if not (dtypes.is_real(dtype) or dtype.kind in "fc"):
        raise TypeError(f"dtype must be bool or a number, got {dtype}")
    if shape is not None:
        return arguments.shape(shape, dtype.itemsize)
    return template.view.shape if template else ()


def _from_number(place: Operand, out: Any, value: Any, shape: Any, dtype: DType | None) -> Any:
    """`place` is `out`, or else `like`, or else `_HOST`."""
    template = None if place is _HOST else place
    if dtype is None:
        dtype = template.view.dtype if template else _own_dtype(value, None)
    shape = _shape(template, shape, dtype)
    item, axes, place = one_item(value, dtype), _axes(template, shape), _without_items(place)
    return produce(place, out, shape, dtype, lambda target: place.backend.fill(item, target, out is None), axes=axes)


def _axes(template: Operand | None, shape: Shape) -> Order:
    """A result of the template's own shape keeps its layout."""
    return memory_order(template.view) if template and template.view.shape == shape else None


def _own_dtype(value: Any, stored: Operand | None) -> DType:
    if type(value) is int:
        return np.dtype(np.int64)
    dtype = stored.view.dtype if stored else np.asarray(value).dtype
    return _NARROWED.get(dtype, dtype) if type(value) in (float, complex, list, tuple) else dtype


def _without_items(template: Operand) -> Operand:
    """Keep the template's kind, device and stream, but none of its memory, which the result may then share."""
    if not template.on_gpu:
        return _HOST if template.library == "numpy" else Operand(template.array, _HOST.view, template.library)
    return Operand(template.array, DeviceView(0, (0,), (0,), _HOST.view.dtype, template.view.stream), template.library)


@functools.lru_cache(maxsize=256)
def _broadcast(own: Shape, strides: Shape, shape: Shape) -> Shape:
    """Return the strides that spread an array over `shape`."""
    extra = len(shape) - len(own)
    if extra < 0 or any(length not in (1, wanted) for length, wanted in zip(own, shape[extra:], strict=True)):
        raise ValueError(f"value is shaped {own}, which does not broadcast to {shape}")
    return (0,) * extra + tuple(0 if length == 1 else stride for length, stride in zip(own, strides, strict=True))


def _from_tensor(stored: Operand, out: Any, shape: Any, dtype: DType | None, like: Operand | None = None) -> Any:
    require_numbers(stored, "value")
    view, given = stored.view, like if out is None else operand(out, "out")
    template = given or stored
    if dtype is None:
        dtype = given.view.dtype if given else _own_dtype(stored.array, stored)
    shape = _shape(template, shape, dtype)
    strides = _broadcast(view.shape, view.strides, shape)
    if stored.on_gpu:
        require_same_place(template, stored, "value", "the result")
    if view.dtype != dtype and not _holds_any(dtype, view.dtype) and view.size:
        _require_held(stored, dtype)
    if axes := _axes(template, shape):
        whole = restride(view, (1,) * (len(shape) - view.ndim) + view.shape, strides)
        view, strides = permuted(whole, axes), in_order(strides, axes)
    if template.on_gpu and not stored.on_gpu:
        place = _without_items(template)

        def upload_and_fill(out: View) -> None:
            with cuda_module("runtime.streams").StreamScope(out.stream) as scope:
                value = cuda_module("copy").upload(scope, view)
                _spread(place, value, _broadcast(value.shape, value.strides, out.shape), out)

        return produce(place, out, shape, dtype, upload_and_fill, axes=axes)

    if stored.on_gpu and view.stream != template.view.stream:
        order(view.stream, template.view.stream)
        view = view._replace(stream=template.view.stream)
    place = stored if template is stored else Operand(template.array, view, template.library)
    result = produce(
        place, out, shape, dtype, lambda target: _spread(place, view, strides, target, out is None), axes=axes
    )
    if stored.on_gpu and view.stream != stored.view.stream:
        order(view.stream, stored.view.stream)
    return result


@functools.lru_cache(maxsize=256)
def _holds_any(dtype: DType, source: DType) -> bool:
    """Whether no value of `source` could be refused. A conversion that cannot be made at all raises."""
    names = f"{dtypes.name(source)} to {dtypes.name(dtype)}"
    if source.kind == "c" and dtype.kind != "c":
        raise TypeError(f"value would lose its imaginary part going from {names}")
    if not (dtypes.is_real(_part(source)) and dtypes.is_real(_part(dtype))):
        raise TypeError(f"value cannot be converted from {names}; convert it with NumPy first")
    return dtype.kind not in "biu" or (dtypes.kind(source) != "f" and np.can_cast(source, dtype))


def _require_held(stored: Operand, dtype: DType) -> None:
    view, backend = stored.view, stored.backend
    extremes = stored.empty((2,), view.dtype)
    backend.minmax(view, 1, extremes.view)
    wide = stored.empty((2,), dtypes.carried(view.dtype))
    backend.const(extremes.view, map_axes((2,), (view.dtype.itemsize,), view.dtype.itemsize), wide.view)
    for extreme in backend.download(wide.view).tolist():
        one_item(extreme, dtype)
    if dtypes.kind(view.dtype) == "f" and not backend.all_whole(view):
        raise ValueError(f"value must hold whole numbers for {dtype}, got fractions; round it first")


def _part(dtype: DType) -> DType:
    """The dtype of a complex number's two parts, or a real dtype itself."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _spread(place: Operand, value: View, strides: Shape, out: View, fresh: bool = True) -> None:
    backend, size = place.backend, value.dtype.itemsize
    if out.dtype.kind != "c" or value.dtype == out.dtype:
        backend.const(value, map_axes(out.shape, strides, size), out, fresh)
    elif value.dtype.kind == "c":
        backend.const(_parts(value), map_axes((*out.shape, 2), (*strides, size // 2), size // 2), _parts(out))
    else:  # the imaginary parts are padding
        with backend.temporary(value, value.shape, _part(out.dtype)) as real:
            _spread(place, value, value.strides, real)
            size, strides = real.dtype.itemsize, _broadcast(value.shape, real.strides, out.shape)
            mapping = map_axes((*out.shape, 1), (*strides, size), size, ((0, 0),) * out.ndim + ((0, 1),))
            backend.pad(real, mapping, np.zeros(1, real.dtype), _parts(out))


def _parts(view: View) -> View:
    """See complex numbers as pairs of reals, along a new last axis."""
    part = _part(view.dtype)
    if isinstance(view, DeviceView):
        return view._replace(dtype=part, shape=(*view.shape, 2), strides=(*view.strides, part.itemsize))
    return view[..., None].view(part)
