"""The one module that imports ``numba.cuda`` and the CUDA driver.

Numba compiles the kernels, but launches, copies and workspace go straight to the driver. Numba's own argument
handling costs more for each launch than most of these kernels take to run.
"""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike, NDArray

from visionops.compilation import compile_variant
from visionops.extras import CUDA_HINT
from visionops.view import Pointer, Stream

try:
    import numba_cuda
    from cuda.bindings import driver
    from numba import cuda, from_dtype, types
    from numba.cuda import libdevice
    from numba.cuda.extending import intrinsic
    from numba.cuda.np.numpy_support import carray
except ImportError as error:
    raise ImportError(f"visionops needs numba-cuda for the GPU ({error}): {CUDA_HINT}") from error

__all__ = ["Items", "Work", "carray", "cuda", "device_function", "intrinsic", "kernel", "libdevice"]

Items = Any  # inside a kernel: a pointer, indexed by item

POOL_BYTES = 1 << 30  # freed workspace beyond this goes back to the driver
ASYNCHRONOUS_BYTES = 64 << 10  # the driver takes an upload up to this size without waiting for the stream
LANDING_BYTES = 64 << 10  # a download up to this size goes through pinned memory, which halves its latency
_SLOTS = 512  # for a kernel's parameters

_NO_MEMORY = "the GPU is out of memory; free some, or use smaller images"

_reserved: set[tuple[int, bool]] = set()
_staging = threading.local()
_landings: list[tuple[int, Any]] = []  # those not in use, each with its address


def _checked(result: tuple[Any, ...]) -> Any:
    status = result[0]
    if not status:
        return result[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(_NO_MEMORY)
    raise RuntimeError(f"the CUDA driver reported {status.name}")


@contextlib.contextmanager
def _plain_memory_errors() -> Iterator[None]:
    """Numba and cuda.core each have their own exception for it, whose text holds the driver's name for it."""
    try:
        yield
    except Exception as error:
        if "CUDA_ERROR_OUT_OF_MEMORY" in str(error):
            raise MemoryError(_NO_MEMORY) from error
        raise


@functools.cache
def _start() -> None:
    try:
        _checked(driver.cuInit(0))
    except RuntimeError as error:
        raise RuntimeError(f"no usable NVIDIA GPU and driver were found: {error}") from error
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise RuntimeError(f"numba-cuda cannot compile beside numpy {np.__version__}: {CUDA_HINT}")


@functools.cache
def _context(device: int) -> int:
    _start()
    return int(_checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device)))))


def is_current(device: int) -> bool:
    """Whether the calling thread is in the device's context, as it is once torch or CuPy has used that device."""
    return _context(device) == int(driver.cuCtxGetCurrent()[1] or 0)


@functools.cache
def _pool(device: int, kept: bool) -> Any:
    """A stream-ordered pool of our own, so that the host program's keeps its settings.

    Tables that are kept have a second one, where they cannot split the room that a scan needs in one piece.
    """
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    pool = _checked(driver.cuMemPoolCreate(properties))
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    _checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(POOL_BYTES)))
    return pool


@functools.cache
def own_stream(device: int) -> Stream:
    """Return a stream that waits for none of the host program's."""
    with Work(Stream(device, 0)):
        return Stream(device, int(_checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))))


def _new_landing() -> tuple[int, Any]:
    address = int(_checked(driver.cuMemHostAlloc(LANDING_BYTES, driver.CU_MEMHOSTALLOC_PORTABLE)))
    return address, memoryview((ctypes.c_uint8 * LANDING_BYTES).from_address(address))


@functools.cache
def capability(device: int) -> tuple[int, int]:
    """Return a device's compute capability."""
    with Work(Stream(device, 0)):
        return cuda.get_current_device().compute_capability


def current_device() -> int:
    """Return the calling thread's device, or 0 if it has none yet."""
    _start()
    return int(_checked(driver.cuCtxGetDevice())) if int(_checked(driver.cuCtxGetCurrent())) else 0


def device_name() -> str:
    """Return the name of the calling thread's device."""
    name = _checked(driver.cuDeviceGetName(256, _checked(driver.cuDeviceGet(current_device()))))
    return str(name.partition(b"\0")[0].decode())


@functools.cache
def device_count() -> int:
    """Return how many devices this process sees."""
    _start()
    return int(_checked(driver.cuDeviceGetCount()))


def device_of(address: int) -> int:
    """Return the ordinal of the device that holds `address`."""
    _start()
    status, device = driver.cuPointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    if status:
        raise ValueError(f"the array claims to be on a GPU, but CUDA does not know its address ({status.name})")
    return int(device)


def is_pinned(array: NDArray[Any]) -> bool:
    """Whether the GPU would read this host array later, rather than while its copy is being queued."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    # Unlike its singular, this call gives 0 for pageable memory rather than an error, which a sanitizer would report.
    return bool(_checked(driver.cuPointerGetAttributes(1, [attribute], array.__array_interface__["data"][0]))[0])


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any], stream: Stream, like: Any) -> Any:
    """Allocate a Numba device array that belongs to `stream`."""
    with Work(stream):
        if isinstance(like, cuda.devicearray.DeviceNDArray):
            owner = like.stream  # the object, since the handle alone would not keep the stream alive
        else:
            owner = cuda.external_stream(stream.handle) if stream.handle else 0
        with _plain_memory_errors():
            return cuda.device_array(shape, dtype, stream=owner)


def import_dlpack(array: Any) -> tuple[dict[str, Any], Any]:
    """Describe a DLPack producer as ``__cuda_array_interface__`` does, and return what keeps that valid."""
    from cuda.core.utils import StridedMemoryView

    legacy_stream = 1
    view = StridedMemoryView.from_dlpack(array, legacy_stream)
    dtype = np.dtype(view.dtype)
    strides = view.strides and tuple(stride * dtype.itemsize for stride in view.strides)
    return {"shape": view.shape, "strides": strides, "typestr": dtype.str, "data": (view.ptr, view.readonly)}, view


class Loaded(NamedTuple):
    """A compiled kernel on a device."""

    handle: Any
    layout: struct.Struct  # of its parameters
    pointers: list[int]  # which of them are addresses
    owner: Any


class _PerThread(threading.local):
    """The parameters of the launch in hand, and the array of their addresses that the driver reads."""

    def __init__(self) -> None:
        self.slots = bytearray(8 * _SLOTS)
        self.table = np.frombuffer(self.slots).ctypes.data + 8 * np.arange(_SLOTS, dtype=np.uint64)
        self.address = self.table.ctypes.data
        self.tape: list[tuple[Any, ...]] | None = None


_thread = _PerThread()


@contextlib.contextmanager
def taping() -> Iterator[list[tuple[Any, ...]]]:
    """List what this thread asks of any `Work` within the block: for each step a name, and then its arguments."""
    _thread.tape = tape = list[tuple[Any, ...]]()
    try:
        yield tape
    finally:
        _thread.tape = None


def _note(*step: Any) -> None:
    if _thread.tape is not None:
        _thread.tape.append(step)


class Work:
    """A run of work on one stream. Memory allocated within the ``with`` block is freed, in order, at its end."""

    _landing: tuple[int, Any] | None = None

    def __init__(self, stream: Stream, kept: bool = False) -> None:
        self.stream, self._kept = stream, kept
        self._allocations: list[Any] = []

    def __enter__(self) -> "Work":
        self._pushed = not is_current(self.stream.device)
        if self._pushed:
            _checked(driver.cuCtxPushCurrent(_context(self.stream.device)))
        return self

    def __exit__(self, *exception: object) -> None:
        for allocation in self._allocations:
            driver.cuMemFreeAsync(allocation, self.stream.handle)
        if self._allocations and not self._kept:  # old tables go whenever Python collects them
            _note("free")
        if self._landing:
            _landings.append(self._landing)
        if self._pushed:
            driver.cuCtxPopCurrent()

    def allocate(self, items: int, dtype: DTypeLike) -> Pointer:
        kind = np.dtype(dtype)
        return Pointer(self.allocate_bytes(items * kind.itemsize or 1), kind)

    def allocate_bytes(self, size: int) -> int:
        device, handle = self.stream
        allocation = _checked(driver.cuMemAllocFromPoolAsync(size, _pool(device, self._kept), handle))
        self._allocations.append(allocation)
        _note("allocate", address := int(allocation), size)
        return address

    def pinned(self, size: int) -> NDArray[np.uint8]:
        """Return the calling thread's pinned host bytes. Pinning is slow, so they serve until more are needed."""
        if len(getattr(_staging, "memory", ())) < size:
            _staging.memory = cuda.pinned_array(1 << (size - 1).bit_length(), np.uint8)
        return _staging.memory[:size]

    def reserve(self, size: int) -> None:
        """Grow the device's pool to `size` bytes, once. Growing is slow, and a new image size should not pay."""
        if (pool := (self.stream.device, self._kept)) not in _reserved:
            _reserved.add(pool)
            with contextlib.suppress(MemoryError), Work(self.stream, self._kept) as work:  # a small image may still fit
                work.allocate(size, np.uint8)

    def queue(self, loaded: Loaded, grid: tuple[int, int], threads: int, values: Sequence[Any]) -> None:
        """Launch a kernel."""
        own, stream = _thread, self.stream.handle
        loaded.layout.pack_into(own.slots, 0, *values)
        result = driver.cuLaunchKernel(loaded.handle, grid[0], grid[1], 1, threads, 1, 1, 0, stream, own.address, 0)
        if result[0]:
            _checked(result)
        if own.tape is not None:
            own.tape.append(("queue", loaded, grid, threads, values))

    def clear(self, target: Pointer, items: int) -> None:
        self.clear_bytes(target.address, items * target.dtype.itemsize)

    def clear_bytes(self, address: int, size: int) -> None:
        _checked(driver.cuMemsetD8Async(address, 0, size, self.stream.handle))
        _note("clear", address, size)

    def write(self, target: Pointer, array: NDArray[Any]) -> None:
        """Copy a contiguous host array to the device. Pageable memory may be reused as soon as this returns."""
        source = array.__array_interface__["data"][0]
        _checked(driver.cuMemcpyHtoDAsync(target.address, source, array.nbytes, self.stream.handle))
        _note("write")

    def upload(self, table: NDArray[Any]) -> Pointer:
        """Put a small contiguous table in workspace, without waiting for earlier work."""
        target = self.allocate(table.size, table.dtype)
        if table.nbytes <= ASYNCHRONOUS_BYTES:
            self.write(target, table)
            return target
        flat, step = table.reshape(-1), ASYNCHRONOUS_BYTES // table.itemsize
        for start in range(0, len(flat), step):
            self.write(target.after(start), flat[start : start + step])
        return target

    def read(self, source: Pointer, items: int) -> NDArray[Any]:
        """Wait for the stream, and return a host copy."""
        size = items * source.dtype.itemsize
        if size <= LANDING_BYTES:
            return np.frombuffer(self.peek(source.address, size), source.dtype, items).copy()
        array = np.empty(items, source.dtype)
        self._download(array.__array_interface__["data"][0], source.address, size)
        return array

    def peek(self, address: int, size: int) -> memoryview:
        """Wait for the stream, and return at most `LANDING_BYTES`. The next read, or the block's end, spoils them."""
        assert size <= LANDING_BYTES
        landing, self._landing = self._landing, None  # an interrupted copy may still arrive, so nobody else may get it
        try:
            landing = landing or _landings.pop()
        except IndexError:
            landing = _new_landing()
        self._download(landing[0], address, size)
        self._landing = landing
        return landing[1][:size]

    def _download(self, target: int, source: int, size: int) -> None:
        _checked(driver.cuMemcpyDtoHAsync(target, source, size, self.stream.handle))
        self.wait()

    def wait(self) -> None:
        """Block until the stream is idle."""
        _note("wait")
        _checked(driver.cuStreamSynchronize(self.stream.handle))

    def follow(self, other: Stream) -> None:
        """Make later work here wait for what is now queued on `other`, without blocking the host."""
        _note("follow")
        event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            _checked(driver.cuEventRecord(event, other.handle))
            _checked(driver.cuStreamWaitEvent(self.stream.handle, event, 0))
        finally:
            driver.cuEventDestroy(event)


def device_function(function: Callable[..., Any]) -> Any:
    """Compile a function for kernels to call. Inlining it keeps the local arrays that it is given in registers."""
    return cuda.jit(function, device=True, forceinline=True)


# Each parameter fills one eight-byte slot.
_SCALARS = {
    "int32": (types.int32, "i4x"),
    "int": (types.int64, "q"),
    "bool": (types.boolean, "?7x"),
    "float32": (types.float32, "f4x"),
    "float": (types.float64, "d"),
}


class Kernel:
    """A ``@cuda.jit`` kernel, compiled on first use for each device and set of pointer dtypes.

    Parameters are annotated `Items` for a `Pointer`, or with the scalar type that the kernel sees. The last may be
    a tuple of int, which passes a small table without an upload; each length is compiled on its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.most_registers: int | None = None
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        self._has_table = kinds[-1].__name__ == "tuple"
        self._scalars = [
            None if kind is Items else _SCALARS[kind.__name__] for kind in kinds[: len(kinds) - self._has_table]
        ]
        self._pointers = [index for index, scalar in enumerate(self._scalars) if scalar is None]
        self._loaded: dict[tuple[Any, ...], Loaded] = {}

    def signature(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the Numba types that a launch with `args` is compiled for."""
        tables = [types.UniTuple(types.int64, len(args[-1]))] if self._has_table else []
        pairs = zip(args[: len(args) - len(tables)], self._scalars, strict=True)
        return (*(scalar[0] if scalar else types.CPointer(from_dtype(arg.dtype)) for arg, scalar in pairs), *tables)

    def launch(self, work: Work, grid: tuple[int, int], threads: int, *args: Any) -> None:
        """Queue ``grid[0]`` by ``grid[1]`` blocks of `threads` threads."""
        values = [*args[:-1], *args[-1]] if self._has_table else list(args)
        key = [work.stream.device, len(values)]
        for index in self._pointers:
            values[index], dtype = args[index]
            key.append(dtype)
        loaded = self._loaded.get(tuple(key)) or self._load(tuple(key), args)
        work.queue(loaded, grid, threads, values)

    def _load(self, key: tuple[Any, ...], args: tuple[Any, ...]) -> Loaded:
        with global_compiler_lock, _plain_memory_errors():
            if key not in self._loaded:
                handle, owner = self._compile(key, args)
                layout = "".join(scalar[1] if scalar else "Q" for scalar in self._scalars)
                layout += "q" * (key[1] - len(self._scalars))
                self._loaded[key] = Loaded(handle, struct.Struct("<" + layout), self._pointers, owner)
        return self._loaded[key]

    def _compile(self, key: tuple[Any, ...], args: tuple[Any, ...]) -> tuple[Any, Any]:
        signature, target = self.signature(args), (capability(key[0]), numba_cuda.__version__)
        jit = functools.partial(cuda.jit, max_registers=self.most_registers)
        dispatcher = compile_variant(self.function, signature, jit, "cuda", target)
        function = dispatcher.overloads[signature].library.get_cufunc()
        return driver.CUfunction(int(function.handle)), function


kernel = Kernel


def blocks_for(items: int, per_block: int) -> int:
    """Return the thread blocks that cover `items`."""
    return -(-items // per_block)
