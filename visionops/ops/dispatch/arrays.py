"""The one module that knows where an array lives, and which library it came from.

torch and CuPy are looked up among the loaded modules: whoever holds one of their arrays has imported them.
"""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from visionops.cpu import backend as cpu_backend
from visionops.ops.dispatch import tracing
from visionops.ops.dispatch.views import Order, View, in_order, inverse, ordered_strides
from visionops.structures.device_memory import LEGACY_STREAM, DeviceView, Stream, contiguous_strides
from visionops.support import dtypes
from visionops.support.dtypes import BFLOAT16, DType

_stream = functools.lru_cache(maxsize=64)(Stream)  # quicker to find than to build
_view: Callable[[tuple[Any, ...]], DeviceView] = functools.partial(tuple.__new__, DeviceView)  # skips a Python frame

Allocator = Callable[[Any], tuple[Any, int]]  # from an array to a new one of its kind, and the address of that

_DLPACK_HOST = (1, 3)  # CPU, and CUDA's pinned memory
_DLPACK_CUDA = (2, 13)  # device and managed memory


class Operand:
    """A caller's array, with a view of it for the back end of its device.

    `library` is "numpy", "torch", "cupy", or "numba" for any other device array.
    """

    __slots__ = ("array", "library", "on_gpu", "view", "writable")

    def __init__(self, array: Any, view: View, library: str, writable: bool = True) -> None:
        self.array, self.view, self.library = array, view, library
        self.writable = writable
        self.on_gpu = type(view) is DeviceView

    @property
    def backend(self) -> Any:
        """The kernels for its device."""
        return cuda_module("backend") if self.on_gpu else cpu_backend

    @property
    def place(self) -> str:
        """The device, in words."""
        return f"GPU {self.view.stream.device}" if self.on_gpu else "the host"

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: Order = None) -> "Operand":
        """Allocate a dense array of this one's kind, on its device and stream."""
        kind = np.dtype(dtype)
        if kind.names and self.library != "torch":
            raise TypeError(f"only torch has bfloat16, but the result would be a {self.library} array")
        if self.library == "numpy":
            array = np.empty(in_order(shape, order), kind).transpose(inverse(order)) if order else np.empty(shape, kind)
            return Operand(array, array, "numpy")
        made, address = self.allocator(shape, kind, order)(self.array)
        if not self.on_gpu:
            return Operand(made, _host_view(made, kind), "torch")
        view = _view((address, shape, ordered_strides(shape, kind.itemsize, order), kind, self.view.stream))
        return Operand(made, view, self.library)

    def allocator(self, shape: tuple[int, ...], dtype: DType, order: Order) -> Allocator:
        """Return how `empty` allocates for a tensor or a device array, which serves others of its type and stream."""
        if self.library == "torch":
            return _tensor_allocator(self.array.__class__, self.array.device, shape, dtype, order)
        if self.library == "cupy":
            return functools.partial(_new_cupy, in_order(shape, order), dtype, inverse(order))
        return functools.partial(
            _new_numba, shape, ordered_strides(shape, dtype.itemsize, order), dtype, self.view.stream
        )

    def mark_written(self) -> None:
        """Let autograd notice, if it has saved this tensor for a backward pass."""
        if self.library == "torch":
            sys.modules["torch"].autograd.graph.increment_version(self.array)


class _Borrowed(Operand):
    """A device array whose library knows nothing of our launches. `owner` keeps its memory valid."""

    __slots__ = ("owner",)

    def __init__(self, array: Any, view: View, writable: bool, owner: object) -> None:
        super().__init__(array, view, "numba", writable)
        self.owner = owner

    def __del__(self) -> None:
        # However its call ended, all of that call's work is queued by now.
        if not sys.is_finalizing():
            cuda_module("runtime.holding").hold(self.owner, self.view.stream)


@functools.lru_cache(maxsize=256)
def _tensor_allocator(kind: type, device: Any, shape: tuple[int, ...], dtype: DType, order: Order) -> Allocator:
    torch, strides, named = sys.modules["torch"], ordered_strides(shape, 1, order), _to_torch(dtype)
    new = torch.empty_strided if kind is torch.Tensor else None  # a subclass has a say in what the slower method gives

    def allocate(like: Any) -> tuple[Any, int]:
        made = (new or like.new_empty_strided)(shape, strides, dtype=named, device=device)
        return made, made.data_ptr()

    return allocate


def _new_cupy(shape: tuple[int, ...], dtype: DType, axes: Order, like: Any) -> tuple[Any, int]:
    with like.device:
        made = sys.modules["cupy"].empty(shape, dtype)
    return made.transpose(axes) if axes else made, made.data.ptr


def _new_numba(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, stream: Stream, like: Any
) -> tuple[Any, int]:
    made = cuda_module("runtime.arrays").new_array(shape, strides, dtype, stream, like)
    return made, made.__cuda_array_interface__["data"][0]


def read_dtype(dtype: Any, name: str) -> DType:
    """Return a dtype that NumPy or torch names."""
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return _from_torch_dtype(dtype, name)
    try:
        return BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a NumPy or torch dtype, or its name, got {dtype!r}") from None


@functools.cache
def _from_torch_dtype(dtype: Any, name: str) -> DType:
    text = str(dtype).removeprefix("torch.")
    if text != "bfloat16" and not hasattr(np, text):
        raise TypeError(f"{name} has dtype {dtype}, which is not supported; convert it to float32")
    return BFLOAT16 if text == "bfloat16" else np.dtype(text)


@functools.cache
def _to_torch(dtype: DType) -> Any:
    if not hasattr(sys.modules["torch"], dtypes.name(dtype)):
        raise TypeError(f"the result would be a torch tensor, and torch has no {dtype}")
    return getattr(sys.modules["torch"], dtypes.name(dtype))


def _host_view(tensor: Any, dtype: DType) -> np.ndarray:
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return tensor.view(sys.modules["torch"].int16).numpy().view(dtype) if dtype.names else tensor.numpy()


@functools.cache
def cuda_module(name: str) -> Any:
    """Import part of the CUDA back end, which only device arrays need."""
    return importlib.import_module(f"visionops.cuda.{name}")


def operand(array: Any, name: str) -> Operand:
    """Look at `array` without copying it between devices. `name` is the argument that errors blame."""
    if type(array) is np.ndarray:
        behaved = array.flags.behaved and array.dtype.isnative
        return Operand(array, array, "numpy") if behaved else _from_host(array, array, "numpy")
    kind: Any = type(array)
    source = _reader(kind)(array, name)
    if source.on_gpu:
        tracing.refuse_outside_capture(name, source.library, source.view.stream)
    return source


@functools.lru_cache(maxsize=64)
def _reader(kind: Any) -> Callable[[Any, str], Operand]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(kind, torch.Tensor):
        return functools.partial(_from_torch, torch, torch.version.cuda and tracing.torch_stream_finder(torch))
    if torch and issubclass(kind, torch.fx.Proxy):
        raise RuntimeError(tracing.UNTRACEABLE)
    if cupy and issubclass(kind, cupy.ndarray):
        return functools.partial(_from_cupy, cupy)
    if (kind.__module__, kind.__name__) == ("numba.cuda.cudadrv.devicearray", "DeviceNDArray"):
        return _from_numba if cuda_module("runtime.devices").device_count() == 1 else _from_any
    return _from_any


def _from_cupy(cupy: Any, array: Any, name: str) -> Operand:
    device = array.device.id
    stream = _stream(device, cupy.cuda.get_current_stream(device).ptr)
    view = _view((array.data.ptr, array.shape, array.strides, array.dtype, stream))
    return Operand(array, _aligned(view, name), "cupy")


def _from_numba(array: Any, name: str) -> Operand:
    """With only one device, the driver need not be asked where it is."""
    address, stream = array.device_ctypes_pointer.value or 0, _stream(0, int(array.stream))
    view = _view((address, array.shape, array.strides, array.dtype, stream))
    return Operand(array, _aligned(view, name), "numba")


def _from_any(array: Any, name: str) -> Operand:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled(value)")
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is not None:
        return _from_interface(array, interface, name)
    if hasattr(array, "__dlpack_device__"):
        kind = int(array.__dlpack_device__()[0])
        if kind in _DLPACK_CUDA:
            interface, holder = cuda_module("runtime.arrays").import_dlpack(array)
            return _borrowed(array, interface, holder, name)
        if kind not in _DLPACK_HOST:
            raise TypeError(f"{name} must be on the host or a CUDA GPU, got DLPack device type {kind}")
        if not hasattr(array, "__array__"):
            return _from_host(array, np.from_dlpack(array), "numpy")
    try:
        return _from_host(array, np.asarray(array), "numpy")
    except ValueError as error:
        if not isinstance(array, list | tuple):
            raise
        raise ValueError(
            f"{name} must be one array, got a {type(array).__name__} of items with different shapes"
        ) from error


def _from_host(array: Any, view: np.ndarray, library: str) -> Operand:
    flags = view.flags
    if flags.aligned and view.dtype.isnative:
        return Operand(array, view, library, flags.writeable)
    return Operand(array, view.astype(view.dtype.newbyteorder("=")), library, writable=False)


def _from_torch(torch: Any, stream_of: Any, tensor: Any, name: str) -> Operand:
    """`stream_of` is None in a build of torch that is not for CUDA."""
    tracing.refuse_recorded(torch, tensor, name)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a nested one or layout {tensor.layout}")
    # torch can put off a negation or conjugation, so that the memory does not hold the values.
    kind = tensor.dtype
    lazy = tensor.is_neg() or (kind.is_complex and tensor.is_conj())
    if lazy:
        tensor = tensor.resolve_neg().resolve_conj()
    if stream_of and tensor.is_cuda:
        device = tensor.get_device()
        layout = _torch_layout(tensor.shape, tensor.stride(), kind, device, stream_of(device), name)
        return Operand(tensor, _view((tensor.data_ptr(), *layout)), "torch", not lazy)
    if not tensor.is_cpu:
        raise TypeError(f"{name} must be on the host or a CUDA GPU, got a tensor on {tensor.device}")
    return Operand(tensor, _host_view(tensor, _from_torch_dtype(kind, name)), "torch", not lazy)


@functools.lru_cache(maxsize=256)
def _torch_layout(shape: Any, strides: Any, kind: Any, device: int, handle: int, name: str) -> tuple[Any, ...]:
    dtype = _from_torch_dtype(kind, name)
    return tuple(shape), tuple(stride * dtype.itemsize for stride in strides), dtype, Stream(device, handle)


def _from_interface(array: Any, interface: dict[str, Any], name: str) -> Operand:
    """A producer that names no stream, as JAX does not, may still be writing."""
    if interface.get("stream") is not None:
        return _borrowed(array, interface, array, name)
    if hasattr(array, "__dlpack__"):  # it makes our stream wait, and the capsule stops JAX from reusing the buffer
        return _borrowed(array, interface, (array, array.__dlpack__(stream=LEGACY_STREAM)), name)
    source = _borrowed(array, interface, array, name)
    if interface.get("version", 0) < 3:  # only since then does no stream mean that the data is ready
        cuda_module("runtime.devices").wait_for(source.view.stream.device)
    return source


def _borrowed(array: Any, interface: dict[str, Any], owner: object, name: str) -> Operand:
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array, whose mask would be lost; fill it first")
    devices = cuda_module("runtime.devices")
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    strides = tuple(map(int, interface.get("strides") or contiguous_strides(shape, dtype.itemsize)))
    address, read_only = interface["data"]
    device = devices.device_of(address) if address and all(shape) else devices.current_device()
    view = DeviceView(int(address or 0), shape, strides, dtype, _stream(device, interface.get("stream") or 0))
    return _Borrowed(array, _aligned(view, name), not read_only, owner)


def _aligned(view: DeviceView, name: str) -> DeviceView:
    """A misaligned access would end the CUDA context, and with it the process's use of the GPU."""
    address, _, strides, dtype, _ = view
    if math.gcd(address, *strides) % (dtype.itemsize or 1) or not dtype.isnative:
        raise ValueError(f"{name} must be aligned and in native byte order on the GPU; pass a copy")
    return view


def require_numbers(source: Operand, name: str, real: bool = False) -> None:
    """Refuse items that are not numbers or, if `real`, not numbers that a kernel can compute with."""
    dtype = source.view.dtype
    if not (dtypes.is_real(dtype) or (dtype.kind in "fc" and not real)):
        need = "bool, integers or floats of at most 64 bits" if real else "numbers"
        raise TypeError(f"{name} must hold {need}, got {dtypes.name(dtype)}")
