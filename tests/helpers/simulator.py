"""What Numba's CUDA simulator lacks: device memory with addresses, a driver, and a few intrinsics.

Allocations start poisoned, and a kernel that reaches outside one raises.
"""

import bisect
import contextlib
import ctypes
import sys
import threading
import time
import types
import weakref
from fractions import Fraction

import numpy as np

from tests.helpers.reference import from_bfloat16, to_bfloat16

CAPABILITY = (9, 0)

_starts = []
_allocations = weakref.WeakValueDictionary()


def allocate(size):
    raw = np.full(max(size, 1) + 32, 0xFF, np.uint8)  # NaN as a float, -1 as an integer
    memory = raw[-raw.ctypes.data % 32 :][: max(size, 1)]
    start = memory.ctypes.data
    live = [other for other in _starts if other in _allocations]
    _allocations[start] = memory
    _starts[:] = sorted({*live, start})
    return memory


def live_allocations():
    return len(_allocations)


def _locate(address):
    start = _starts[bisect.bisect_right(_starts, address) - 1]
    return _allocations[start], address - start


def _bytes_at(address, size):
    memory, offset = _locate(address)
    assert 0 <= offset <= len(memory) - size
    return memory[offset : offset + size]


class Array:
    """A device array of no particular library."""

    def __init__(self, shape, dtype, memory=None, offset=0, strides=None):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.memory = allocate(int(np.prod(shape)) * self.dtype.itemsize) if memory is None else memory
        self.__cuda_array_interface__ = {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": strides,
            "data": (self.memory.ctypes.data + offset, False),
            "version": 3,
        }


class _Items:
    """A pointer, as a kernel sees it."""

    def __init__(self, pointer):
        self.address, self.dtype = pointer
        assert self.address % self.dtype.itemsize == 0

    def span(self, index, count):
        size = self.dtype.itemsize
        memory, offset = _locate(self.address)
        start = offset + int(index) * size
        if not 0 <= start <= len(memory) - count * size:
            raise IndexError(f"item {index} is outside the allocation")
        return memory[start : start + count * size].view(self.dtype)

    def pack(self, index, count):
        assert (self.address + int(index) * self.dtype.itemsize) % min(count * self.dtype.itemsize, 16) == 0
        return self.span(index, count)

    def __getitem__(self, index):
        return self.span(index, 1)[0]

    def __setitem__(self, index, value):
        self.span(index, 1)[:] = np.asarray(value).astype(self.dtype)


def _read(source, index, values, start, count):
    items = source.pack(index, count)
    if items.dtype.names:
        items = items.view(np.float16) if items.dtype.names == ("float16",) else from_bfloat16(items.view(np.uint16))
    values[start : start + count] = items


def _write(target, index, values, start, count):
    items, given = target.pack(index, count), values[start : start + count]
    if items.dtype.names == ("bfloat16",):
        items.view(np.uint16)[:] = to_bfloat16(given)
    else:
        (items.view(np.float16) if items.dtype.names else items)[:] = given


# With one device, and work that ends before its launch returns, these have nothing to do and give 0.
_IDLE_CALLS = {
    *("cuInit", "cuDeviceGet", "cuDeviceGetCount", "cuDevicePrimaryCtxRetain", "cuPointerGetAttribute"),
    *("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxSynchronize"),
    *("cuMemPoolCreate", "cuMemPoolSetAttribute", "cuMemPoolTrimTo", "cuThreadExchangeStreamCaptureMode"),
    *("cuStreamCreate", "cuGraphDestroy", "cuGraphExecDestroy"),
    *("cuStreamSynchronize", "cuStreamQuery", "cuStreamIsCapturing", "cuStreamWaitEvent"),
    *("cuEventCreate", "cuEventRecord", "cuEventSynchronize", "cuEventDestroy"),
}


class _Driver:
    """Device memory is on the host, and every launch goes to `launch`. A call that is not simulated fails."""

    def __init__(self, real, launch):
        self.real, self.launch, self.held, self.compiled = real, launch, {}, []

    def __getattr__(self, name):
        if name in _IDLE_CALLS:
            return lambda *args: (0, 0)
        assert not name.startswith("cu") or name == "cuuint64_t", f"the simulator has no {name}"
        return getattr(self.real, name)

    def allocate(self, size, *rest):
        memory = allocate(size)
        self.held[memory.ctypes.data] = memory
        return 0, memory.ctypes.data

    def free(self, address, stream=None):
        del self.held[address]

    def allocate_on_host(self, size, flags):
        memory = self.held[object()] = allocate(size)
        return 0, memory.ctypes.data

    def clear(self, address, value, size, stream):
        _bytes_at(address, size)[:] = value
        return (0,)

    def compile(self, *variant):
        self.compiled.append(variant)
        return len(self.compiled) - 1, None

    def add_node(self, graph, before, count, node):
        assert before == graph[-1:]
        graph.append(self.prepared(int(node.kern), (node.gridDimX, node.gridDimY), node.blockDimX, node.kernelParams))
        return 0, graph[-1]

    def launch_graph(self, steps, stream):
        for step in steps:
            step()
        return (0,)

    def copy(self, target, source, size, stream):
        _bytes_at(target, size)[:] = _bytes_at(source, size)
        return (0,)

    def write(self, target, source, size, stream):
        ctypes.memmove(_bytes_at(target, size).ctypes.data, source, size)
        return (0,)

    def read(self, target, source, size, stream):
        ctypes.memmove(target, _bytes_at(source, size).ctypes.data, size)
        return (0,)

    def queue(self, handle, across, down, deep, threads, *rest):
        self.prepared(handle, (across, down), threads, rest[-2])()
        return (0,)

    def prepared(self, handle, grid, threads, parameters):
        from visionops.structures.device_memory import Pointer

        kernel, key, first_slots = self.compiled[handle]
        loaded = kernel._loaded[key]
        addresses = (ctypes.c_uint64 * (loaded.layout.size // 8)).from_address(parameters)
        slots = list(loaded.layout.unpack(b"".join(ctypes.string_at(address, 8) for address in addresses)))
        for index in loaded.pointers:
            slots[index] = Pointer(slots[index], first_slots[index].dtype)
        return lambda: self.launch(kernel, grid, threads, slots)


def replace_driver(launch):
    from visionops.cuda.runtime import arrays, devices, graphs, holding, kernels, replay, streams

    driver = _Driver(devices.driver, launch)
    devices.driver = graphs.driver = holding.driver = replay.driver = streams.driver = driver
    driver.cuMemAllocFromPoolAsync, driver.cuMemFreeAsync = driver.allocate, driver.free
    driver.cuMemHostAlloc, driver.cuMemsetD8Async = driver.allocate_on_host, driver.clear
    driver.cuMemcpyHtoDAsync, driver.cuMemcpyDtoHAsync, driver.cuLaunchKernel = driver.write, driver.read, driver.queue
    driver.cuGraphCreate, driver.cuGraphAddKernelNode = lambda flags: (0, []), driver.add_node
    driver.cuGraphInstantiate, driver.cuGraphLaunch = lambda steps, flags: (0, steps), driver.launch_graph
    driver.cuMemAlloc, driver.cuMemFree, driver.cuDeviceGetAttribute = (
        driver.allocate,
        driver.free,
        lambda *args: (0, 1),
    )
    driver.cuMemcpyDtoDAsync = driver.copy
    driver.cuDeviceGetName = lambda *args: (0, b"Simulator\0")
    driver.cuPointerGetAttributes = lambda *args: (0, [0])
    write = streams.StreamScope.write

    def write_contiguous(self, target, array):
        assert array.flags.c_contiguous
        write(self, target, array)

    streams.StreamScope.write, streams.StreamScope.reserve = write_contiguous, lambda self, size: None
    arrays.pinned = lambda size: np.empty(size, np.uint8)
    kernels.capability = lambda device: CAPABILITY
    arrays.new_array = lambda shape, strides, dtype, stream, like: Array(shape, dtype, strides=strides)
    kernels.Kernel._compile = lambda kernel, key, args: driver.compile(kernel, key, args)


def _simulate(kernel, grid, threads, slots):
    from numba import cuda

    assert 0 < grid[0] < 2**31
    assert 0 < grid[1] < 2**16
    values = [
        _Items(value) if scalar is None else np.dtype(scalar[0].name).type(value)
        for value, scalar in zip(slots, kernel.scalars, strict=False)
    ]
    values += map(np.int64, slots[len(values) :])
    args = kernel.grouped(values, lambda fields, kind: kind._make(fields) if kind else tuple(fields))

    def quietly():
        with np.errstate(all="ignore"):
            kernel.function(*args)

    cuda.jit(quietly)[grid, threads]()


def _exact_fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def _paired(choose):
    return lambda a, b: choose(*(np.int32([word]).view(np.int16) for word in (a, b))).view(np.int32)[0]


def _high_product(a, b):
    return (int(a) % 2**64) * (int(b) % 2**64) >> 64


def _permuted_bytes(a, b, picks):
    return np.int32([a, b]).view(np.uint8)[[picks >> 4 * digit & 7 for digit in range(4)]].view(np.int32)[0]


def _exchange(module, value):
    """It waits for the whole block, so all its threads must call. Two sets of slots spare a second wait."""
    thread = threading.current_thread()
    thread.turn = turn = not getattr(thread, "turn", False)
    slots = vars(module).setdefault("slots", {})
    slots[turn, thread.thread_id] = value
    thread.syncthreads()
    return lambda distance: slots[turn, thread.thread_id ^ distance]


def _shuffle_xor(module, mask, value, distance):
    return _exchange(module, value)(distance)


def _ballot(module, mask, flag):
    flag_at, lane = _exchange(module, flag), threading.current_thread().thread_id % 32
    return sum(bool(flag_at(lane ^ other)) << other for other in range(32))


class _Cuda:
    """The simulator swaps a module's `cuda` on each call of a device function, which its threads race over."""

    def __getattr__(self, name):
        from numba import cuda
        from numba.cuda.simulator import kernel

        return getattr(kernel._get_kernel_context() or cuda, name)


def _fma(module, a, b, c):
    return type(c)(np.float64(a) * np.float64(b) + np.float64(c))


def install():
    """Run visionops' kernels in the simulator. NUMBA_ENABLE_CUDASIM must be set before Numba is imported."""
    from numba import cuda
    from numba.cuda.simulator import kernel, kernelapi

    cuda.libdevice = sys.modules["numba.cuda.libdevice"] = types.SimpleNamespace(
        fmul_rn=np.multiply,
        fadd_rd=lambda a, b: np.floor(a) + b,  # for a `b` whose last bit is worth 1
        fsqrt_rn=np.sqrt,
        floorf=np.floor,
        fast_fdividef=np.divide,
        saturatef=lambda value: np.fmin(np.fmax(value, np.float32(0)), np.float32(1)),
        floor=np.floor,
        dmul_rn=np.multiply,
        fma_rn=_exact_fma,
        fmaf_rn=lambda *args: _fma(None, *args),
        byte_perm=_permuted_bytes,
        umul64hi=_high_product,
    )
    kernelapi.FakeCUDAModule.fma = _fma
    kernelapi.FakeCUDAModule.syncwarp = lambda module: module.syncthreads()  # so all threads of a block must call
    kernelapi.FakeCUDAModule.shfl_xor_sync = _shuffle_xor
    kernelapi.FakeCUDAModule.ballot_sync = _ballot
    kernel.swapped_cuda_module = lambda function, module: contextlib.nullcontext()

    lock = threading.Lock()

    def shared_array(shared, shape, dtype, alignment=None):
        caller = sys._getframe(1)
        with lock:
            key = (caller.f_code, caller.f_lasti, *threading.current_thread().blockIdx)
            if key not in shared._allocations:
                shared._allocations[key] = np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -1).astype(dtype)
            return shared._allocations[key]

    kernelapi.FakeCUDAShared.array = shared_array

    # The simulator polls its threads in a busy loop, which starves them of the GIL unless it yields.
    is_alive = kernel.BlockThread.is_alive
    kernel.BlockThread.is_alive = lambda thread: time.sleep(0) or is_alive(thread)

    from visionops.cuda.runtime import kernels

    kernels.device_function = lambda function: function
    from visionops.cuda.runtime import access

    access.read, access.write = _read, _write
    access.issue_reads = lambda: None
    access.prefetch = lambda source, index: source[index]
    access.rough_root, access.rough_inverse = np.sqrt, np.reciprocal
    access.rough_inverse_root = lambda value: np.reciprocal(np.sqrt(value))
    access.pair_min, access.pair_max = _paired(np.minimum), _paired(np.maximum)
    kernels.cuda = _Cuda()
    kernels.carray = lambda pointer, length: pointer.span(0, length)
    replace_driver(_simulate)
