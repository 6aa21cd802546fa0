"""What Numba's CUDA simulator lacks: device memory with addresses, a driver, and a few intrinsics.

Allocations start poisoned, and a kernel that reaches outside one raises.
"""

import bisect
import sys
import threading
import time
import types
import weakref

import numpy as np

_starts = []
_allocations = weakref.WeakValueDictionary()


def allocate(size):
    memory = np.full(max(size, 1), 0xFF, np.uint8)  # NaN as a float, -1 as an integer
    start = memory.ctypes.data
    live = [other for other in _starts if other in _allocations]
    _allocations[start] = memory
    _starts[:] = sorted({*live, start})
    return memory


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
        if pointer.address:
            memory, offset = _locate(pointer.address)
            size = pointer.dtype.itemsize
            self.items, self.first = memory[: len(memory) // size * size].view(pointer.dtype), offset // size

    def _place(self, index):
        place = self.first + int(index)
        if place < 0:
            raise IndexError(f"item {place} is before the allocation")
        return place

    def __getitem__(self, index):
        return self.items[self._place(index)]

    def __setitem__(self, index, value):
        self.items[self._place(index)] = value


def replace_driver(runtime, launch):
    """Keep device memory on the host, and hand every launch to `launch`."""
    from visionops.view import Pointer

    def allocate_items(work, items, dtype):
        work._allocations.append(allocate(items * np.dtype(dtype).itemsize))
        return Pointer(work._allocations[-1].ctypes.data, np.dtype(dtype))

    def clear(work, target, items):
        _bytes_at(target.address, items * target.dtype.itemsize)[:] = 0

    def write(work, target, array):
        assert array.flags.c_contiguous
        _bytes_at(target.address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def read(work, source, items):
        return _bytes_at(source.address, items * source.dtype.itemsize).view(source.dtype).copy()

    work = runtime.Work
    work.__enter__, work.__exit__ = lambda self: self, lambda self, *exception: self._allocations.clear()
    work.allocate, work.clear, work.write, work.read = allocate_items, clear, write, read
    work.wait = work.follow = work.reserve = lambda self, *args: None
    runtime.current_device = runtime.device_of = lambda *args: 0
    runtime.new_array = lambda shape, dtype, stream, like: Array(shape, dtype)
    runtime.Kernel.launch = launch


def _simulate(kernel, work, grid, threads, *args):
    from numba import cuda

    assert 0 < grid[0] < 2**31
    assert 0 < grid[1] < 2**16
    values = [
        _Items(arg) if scalar is None else np.dtype(scalar[1]).type(scalar[1](arg).value)
        for arg, scalar in zip(args, kernel._scalars, strict=True)
    ]
    cuda.jit(kernel.function)[grid, threads](*values)


def _fma(module, a, b, c):
    return type(c)(np.float64(a) * np.float64(b) + np.float64(c))


def install():
    """Run visionops' kernels in the simulator. NUMBA_ENABLE_CUDASIM must be set before Numba is imported."""
    from numba import cuda
    from numba.cuda.simulator import kernel, kernelapi

    cuda.libdevice = sys.modules["numba.cuda.libdevice"] = types.SimpleNamespace(
        fmul_rn=np.multiply, fsqrt_rn=np.sqrt, floorf=np.floor, fast_fdividef=np.divide
    )
    kernelapi.FakeCUDAModule.fma = _fma

    lock = threading.Lock()

    def shared_array(shared, shape, dtype, alignment=None):
        caller = sys._getframe(1)
        with lock:
            key = (caller.f_code, caller.f_lineno, *threading.current_thread().blockIdx)
            if key not in shared._allocations:
                shared._allocations[key] = np.full(shape, np.nan, dtype)
            return shared._allocations[key]

    kernelapi.FakeCUDAShared.array = shared_array

    # The simulator polls its threads in a busy loop, which starves them of the GIL unless it yields.
    is_alive = kernel.BlockThread.is_alive
    kernel.BlockThread.is_alive = lambda thread: time.sleep(0) or is_alive(thread)

    from visionops.cuda import runtime

    runtime.carray = lambda pointer, length: pointer.items[pointer.first :][:length]
    replace_driver(runtime, _simulate)
