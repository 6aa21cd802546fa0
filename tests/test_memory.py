"""On contiguous input, a primitive needs its result and a small fixed workspace. What is kept can be released."""

import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import visionops as vo
from tests.helpers import simulator
from tests.helpers.support import SIMULATED, needs_gpu
from visionops.cpu.runtime import threads
from visionops.cuda.runtime import kernels, persistent, streams
from visionops.cuda.runtime.streams import StreamScope
from visionops.structures.device_memory import Pointer

ITEMS = 1 << 24
CALLS = {
    "minmax": lambda x, out: vo.minmax(x, batch_dims=0),
    "softmax": lambda x, out: vo.softmax(x, 1, out=out),
    "softmax in place": lambda x, out: vo.softmax(x, 1, out=x),
    "pad": lambda x, out: vo.pad(x, {1: (-1, 1)}, "reflect", out=out),
    "const": lambda x, out: vo.const(x, out=out),
    "fill": lambda x, out: vo.const(2, out=out),
}
SHAPES = [(1, -1, 1), (-1, 4, 1), (-1, 1 << 17, 1), (1, -1, 2), (1, 1 << 12, -1), (2, 256, -1)]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_cpu_workspace(call):
    for shape in SHAPES:
        x, out = np.ones((2, ITEMS), np.float32).reshape(2, *shape)
        call(x, out)
        tracemalloc.start()
        call(x, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (1 << 20) + (300 << 10) * numba.get_num_threads()


@pytest.mark.skipif(not SIMULATED, reason="uses arrays that have no memory behind them")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_gpu_workspace(call, monkeypatch):
    taken = []

    def allocate(work, items, dtype):
        taken.append(items * np.dtype(dtype).itemsize)
        return Pointer(0, np.dtype(dtype))

    monkeypatch.setattr(StreamScope, "allocate", allocate)
    monkeypatch.setattr(kernels.Kernel, "launch", lambda *args: None)
    for shape in SHAPES:
        for items in (ITEMS, ITEMS << 10):
            sizes = [items // -int(np.prod(shape)) if size < 0 else size for size in shape]
            x, out = (simulator.Array(sizes, "f4", np.empty(0), offset) for offset in (1 << 40, 1 << 41))
            taken.clear()
            call(x, out)
            assert sum(taken) < 8 << 20


def test_a_task_that_never_started_keeps_no_array(monkeypatch):
    with ThreadPoolExecutor(1) as pool, (busy := threading.Lock()):
        pool.submit(busy.acquire)
        monkeypatch.setattr(threads, "_python_pool", lambda: pool)
        alive = weakref.ref(array := np.zeros(3))
        threads.in_python_threads(2, len, array)
        del array
        assert alive() is None


def traced_array_bytes():
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    return sum(trace.size for trace in arrays.traces)


def test_releasing_frees_the_hosts_workspace(photo):
    detector = vo.Detector(vo.load_model("people"))
    expected = detector.detect(photo)
    vo.release_memory()
    tracemalloc.start()
    assert detector.detect(photo) == expected
    held = traced_array_bytes()
    vo.release_memory()
    left = traced_array_bytes()
    tracemalloc.stop()
    assert (held > 64 << 20, left < 20_000) == (True, True)


@needs_gpu
def test_releasing_empties_the_gpus_pools(photo):
    def reserved():
        attribute = streams.driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        return [int(streams.driver.cuMemPoolGetAttribute(streams._pool(0, own), attribute)[1]) for own in (False, True)]

    detector, image = vo.Detector([vo.load_model("people"), vo.load_model("people-inria")]), vo.to_device(photo)
    found = [detector.detect(image) for _ in range(3)]
    assert min(reserved()) > 0
    vo.release_memory()
    # Tables that a CUDA graph may read are never freed.
    assert reserved() == [0, 0] or (reserved()[0] == 0 and persistent.permanent_addresses)
    assert [detector.detect(image) for _ in range(3)] == found
