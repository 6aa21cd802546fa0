"""Decides how a kernel may use threads in this process, without changing the host program's settings.

Numba's OpenMP layer kills or hangs a forked child, even where only another library used OpenMP before the
fork, so children run serially. Its workqueue layer aborts the process when two threads enter it, ours or the
host's, so there the workers are Python threads.

They are Python threads on a busy machine too. OpenMP's threads all spin until the last has arrived, so each call
would wait for whichever of them has lost its core. Python's sleep, and a call waits only for those that have begun.
"""

import contextlib
import functools
import importlib
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
# About the least that a scheduler gives another process. Windows counts a thread's time only in ticks of 1/64 s.
_STALL_SECONDS = 2 / 64 if sys.platform == "win32" else 1e-3
_CONTENDED_SECONDS = 1.0  # after a stall, until Numba's pool is tried again


def _born_by_fork() -> bool:
    """A first import inside a child comes too late for the fork hook."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


_forked = _born_by_fork()
_contended_until = 0.0


def _enter_child() -> None:
    global _forked
    _forked = True
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child that inherits the compiler's lock from another thread would wait for it for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire, after_in_parent=global_compiler_lock.release, after_in_child=_enter_child
    )


@functools.cache
def _layer() -> str:
    with global_compiler_lock:
        unset = multiprocessing.get_start_method(allow_none=True) is None
        if _will_be_tbb():  # it warns at each fork by a thread other than the one that started it
            numba.get_num_threads()
        else:  # starting OpenMP resets the thread count of the thread that does it, which torch reads
            starter = threading.Thread(target=numba.get_num_threads)
            starter.start()
            starter.join()
        if unset:
            multiprocessing.set_start_method(None, force=True)
    return str(numba.threading_layer())


def _will_be_tbb() -> bool:
    asked, priority = numba.config.THREADING_LAYER, numba.config.THREADING_LAYER_PRIORITY
    if asked in ("omp", "workqueue") or (asked == "default" and priority[0] != "tbb"):
        return False
    try:
        importlib.import_module("numba.np.ufunc.tbbpool")
    except ImportError:
        return False
    return True


def _is_serial() -> bool:
    """With one core no pool is started: TBB's would then keep a process that has forked from ever ending."""
    return _forked or numba.config.NUMBA_NUM_THREADS == 1


def numba_pool_is_safe() -> bool:
    """Whether a ``parallel=True`` kernel may run here."""
    return not _is_serial() and _layer() != "workqueue"


def worker_count() -> int:
    """The threads that the caller allows, through ``NUMBA_NUM_THREADS`` or ``numba.set_num_threads``."""
    if _is_serial():
        return 1
    _layer()
    return int(numba.get_num_threads())


@contextlib.contextmanager
def limited_to(count: int) -> Iterator[None]:
    """Let the calling thread's kernels use at most `count` threads."""
    before = worker_count()
    if before <= count:
        yield
        return
    numba.set_num_threads(count)
    try:
        yield
    finally:
        numba.set_num_threads(before)


def are_cores_contended() -> bool:
    """Whether OpenMP's pool has lately had to wait for a core. TBB's never waits for a thread that has not begun."""
    return time.perf_counter() < _contended_until and _layer() == "omp"


def in_numba_pool(work: Callable[..., None], *args: Any) -> None:
    """Call a parallel kernel, and take note if this thread spent much of the time off its core."""
    global _contended_until
    start, own_start = time.perf_counter(), time.thread_time()
    work(*args)
    end = time.perf_counter()
    if end - start > _STALL_SECONDS:
        lost = (end - start) - (time.thread_time() - own_start)
        if lost > max(_STALL_SECONDS, (end - start) / 4):
            _contended_until = end + _CONTENDED_SECONDS


def in_python_threads(workers: int, work: Callable[..., None], *args: Any) -> None:
    """Call a kernel, which releases the GIL, on this thread and on those of `workers` - 1 others that start in time."""
    if workers == 1:
        return _alone(work, args)
    lent = [args]
    others = [_python_pool().submit(lambda: _alone(work, lent[0])) for _ in range(workers - 1)]
    try:
        _alone(work, args)
    finally:
        # Even on an interrupt, the caller must not reuse buffers that others still write.
        wait([other for other in others if not other.cancel()])
        lent.clear()  # a cancelled task stays queued until a thread wakes, and would keep the arrays alive


def _alone(work: Callable[..., None], args: tuple[Any, ...]) -> None:
    """Even for one worker, a parallel kernel wakes as many threads as its caller allows."""
    if (before := worker_count()) == 1:
        return work(*args)
    try:
        numba.set_num_threads(1)
        work(*args)
    finally:
        numba.set_num_threads(before)


@functools.cache
def _python_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="visionops")
