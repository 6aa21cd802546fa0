"""Launches, copies and workspace on a stream, straight through the driver."""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from visionops.cuda.runtime.devices import beside_captures, checked, context, driver, has_pools, is_current, wait_for
from visionops.structures.device_memory import Pointer, Stream

POOL_BYTES = 1 << 30  # freed workspace beyond this goes back to the driver
ASYNCHRONOUS_BYTES = 64 << 10  # the driver takes an upload up to this size without waiting for the stream
STAGING_BYTES = 64 << 10  # a download up to this size goes through pinned memory, which halves its latency
_SLOTS = 512  # for a kernel's parameters

_reserved: set[tuple[int, bool]] = set()
_idle_staging: list[tuple[int, memoryview]] = []  # those not in use, each with its address
held: dict[object, tuple[Stream, object]] = {}  # what `holding.hold` keeps alive, by a key of its own


@functools.cache
def _pool(device: int, persistent: bool) -> Any:
    """A stream-ordered pool of our own, so that the host program's keeps its settings.

    Persistent buffers have a second one, where they cannot split the room that a scan needs in one piece.
    """
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    with beside_captures():
        pool = checked(driver.cuMemPoolCreate(properties))
        checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(POOL_BYTES)))
    return pool


def release(device: int) -> None:
    """Wait for a device, and give the driver back what is idle in its pools."""
    wait_for(device)
    for persistent in (False, True) if has_pools(device) else ():
        _reserved.discard((device, persistent))
        checked(driver.cuMemPoolTrimTo(_pool(device, persistent), 0))


@functools.cache
def own_stream(device: int) -> Stream:
    """Return a stream that waits for none of the host program's."""
    with StreamScope(Stream(device, 0)):
        return Stream(device, int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))))


def _free_staging() -> tuple[int, memoryview]:
    try:
        return _idle_staging.pop()
    except IndexError:
        address = int(checked(driver.cuMemHostAlloc(STAGING_BYTES, driver.CU_MEMHOSTALLOC_PORTABLE)))
    return address, memoryview((ctypes.c_uint8 * STAGING_BYTES).from_address(address))


class LoadedKernel(NamedTuple):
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
        self.log: list[tuple[Any, ...]] | None = None


_thread = _PerThread()


def parameters(loaded: LoadedKernel, values: Sequence[Any]) -> int:
    """Return where the driver finds a launch's parameters, until this thread's next launch."""
    loaded.layout.pack_into(_thread.slots, 0, *values)
    return _thread.address


@contextlib.contextmanager
def logged_steps() -> Iterator[list[tuple[Any, ...]]]:
    """List what this thread asks of any `StreamScope` within the block: for each step a name and its arguments."""
    _thread.log = steps = list[tuple[Any, ...]]()
    try:
        yield steps
    finally:
        _thread.log = None


def log(*step: Any) -> None:
    """Add a step to this thread's `logged_steps`, if it is within such a block."""
    if _thread.log is not None:
        _thread.log.append(step)


class StreamScope:
    """A run of work on one stream. Memory allocated within the ``with`` block is freed, in order, at its end."""

    _staging: tuple[int, memoryview] | None = None

    def __init__(self, stream: Stream, persistent: bool = False) -> None:
        self.stream, self._persistent = stream, persistent
        self._allocations: list[Any] = []

    def __enter__(self) -> "StreamScope":
        self._pushed = not is_current(self.stream.device)
        if self._pushed:
            checked(driver.cuCtxPushCurrent(context(self.stream.device)))
        return self

    def __exit__(self, *exception: object) -> None:
        for allocation in self._allocations:
            if has_pools(self.stream.device):
                driver.cuMemFreeAsync(allocation, self.stream.handle)
            else:
                driver.cuStreamSynchronize(self.stream.handle)
                driver.cuMemFree(allocation)
        if self._allocations and not self._persistent:  # old tables go whenever Python collects them
            log("free")
        if self._staging:
            _idle_staging.append(self._staging)
        if self._pushed:
            driver.cuCtxPopCurrent()

    def allocate(self, items: int, dtype: DTypeLike) -> Pointer:
        kind = np.dtype(dtype)
        return Pointer(self.allocate_bytes(items * kind.itemsize or 1), kind)

    def allocate_bytes(self, size: int) -> int:
        device, handle = self.stream
        if has_pools(device):
            allocation = checked(driver.cuMemAllocFromPoolAsync(size, _pool(device, self._persistent), handle))
        else:
            self.require_uncaptured("needs workspace on a GPU without memory pools")
            allocation = checked(driver.cuMemAlloc(size))
        self._allocations.append(allocation)
        log("allocate", address := int(allocation), size)
        return address

    def reserve(self, size: int) -> None:
        """Grow the device's pool to `size` bytes, once. Growing is slow, and a new image size should not pay."""
        if (pool := (self.stream.device, self._persistent)) not in _reserved and has_pools(pool[0]):
            _reserved.add(pool)
            with (
                contextlib.suppress(MemoryError),
                StreamScope(self.stream, self._persistent) as scope,
            ):  # a small image may still fit
                scope.allocate(size, np.uint8)

    def queue(self, loaded: LoadedKernel, grid: tuple[int, int], threads: int, values: Sequence[Any]) -> None:
        """Launch a kernel."""
        address, stream = parameters(loaded, values), self.stream.handle
        result = driver.cuLaunchKernel(loaded.handle, grid[0], grid[1], 1, threads, 1, 1, 0, stream, address, 0)
        if result[0]:
            checked(result)
        if _thread.log is not None:
            _thread.log.append(("queue", loaded, grid, threads, values))

    def clear(self, target: Pointer, items: int) -> None:
        self.clear_bytes(target.address, items * target.dtype.itemsize)

    def clear_bytes(self, address: int, size: int) -> None:
        checked(driver.cuMemsetD8Async(address, 0, size, self.stream.handle))
        log("clear", address, size)

    def copy_bytes(self, source: int, target: int, size: int) -> None:
        checked(driver.cuMemcpyDtoDAsync(target, source, size, self.stream.handle))
        log("copy")

    def write(self, target: Pointer, array: NDArray[Any]) -> None:
        """Copy a contiguous host array to the device. Pageable memory may be reused as soon as this returns."""
        self.require_uncaptured("copies from the host")  # a graph would keep the address, and read it again later
        source = array.__array_interface__["data"][0]
        checked(driver.cuMemcpyHtoDAsync(target.address, source, array.nbytes, self.stream.handle))
        log("write")

    def upload(self, table: NDArray[Any]) -> Pointer:
        """Put a small contiguous table in workspace, without waiting for earlier work."""
        target = self.allocate(table.size, table.dtype)
        flat, step = table.reshape(-1), ASYNCHRONOUS_BYTES // table.itemsize
        for start in range(0, len(flat), step):
            self.write(target.after(start), flat[start : start + step])
        return target

    def read(self, source: Pointer, items: int) -> NDArray[Any]:
        """Wait for the stream, and return a host copy."""
        size = items * source.dtype.itemsize
        if size <= STAGING_BYTES:
            return np.frombuffer(self.peek(source.address, size), source.dtype, items).copy()
        array = np.empty(items, source.dtype)
        self._download(array.__array_interface__["data"][0], source.address, size)
        return array

    def peek(self, address: int, size: int) -> memoryview:
        """Wait for the stream, and return at most `STAGING_BYTES`. The next read, or the block's end, spoils them."""
        assert size <= STAGING_BYTES
        staging, self._staging = self._staging, None  # an interrupted copy may still arrive, so nobody else may get it
        staging = staging or _free_staging()
        self._download(staging[0], address, size)
        self._staging = staging
        return staging[1][:size]

    def host_flag(self) -> tuple[Pointer, memoryview]:
        """Return a zero that kernels can set and the host can read without a copy. Wait before the block ends."""
        address, memory = self._staging = self._staging or _free_staging()
        memory = memory.cast("B")[:8].cast("q")
        memory[0] = 0
        return Pointer(address, np.dtype(np.int64)), memory

    def _download(self, target: int, source: int, size: int) -> None:
        self.require_uncaptured("waits for the GPU")
        checked(driver.cuMemcpyDtoHAsync(target, source, size, self.stream.handle))
        self.wait()

    def wait(self) -> None:
        """Block until the stream is idle."""
        log("wait")
        ending = [key for key, (stream, _) in held.copy().items() if stream == self.stream] if held else ()
        checked(driver.cuStreamSynchronize(self.stream.handle))
        for key in ending:
            held.pop(key, None)

    def is_idle(self) -> bool:
        """Whether all work on the stream has ended."""
        return not driver.cuStreamQuery(self.stream.handle)[0]

    def is_captured(self) -> bool:
        """Whether work on the stream is being recorded in a CUDA graph, rather than run."""
        return bool(self.stream.handle and checked(driver.cuStreamIsCapturing(self.stream.handle)))

    def require_uncaptured(self, reason: str) -> None:
        """Refuse what a graph could not repeat, before it spoils the capture."""
        if self.is_captured():
            raise RuntimeError(f"this call {reason}, so it cannot be captured in a CUDA graph; make it outside")

    def follow(self, other: Stream) -> None:
        """Make later work here wait for what is now queued on `other`, without blocking the host."""
        log("follow")
        event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            checked(driver.cuEventRecord(event, other.handle))
            checked(driver.cuStreamWaitEvent(self.stream.handle, event, 0))
        finally:
            driver.cuEventDestroy(event)
