"""Decides how a kernel may use threads in this process, without changing the host program's settings.

Numba's OpenMP layer kills or hangs a forked child, even where only another library used OpenMP before the
fork, so children run serially. Its workqueue layer aborts the process when two threads enter it, ours or the
host's, so there the workers are Python threads.
"""

import contextlib
import functools
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
from numba.core.compiler_lock import global_compiler_lock

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _born_by_fork() -> bool:
    """A first import inside a child comes too late for the fork hook."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


_forked = _born_by_fork()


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
        # Starting the pool resets the OpenMP thread count of the thread that does it, which torch reads.
        starter = threading.Thread(target=numba.get_num_threads)
        starter.start()
        starter.join()
        if unset:
            multiprocessing.set_start_method(None, force=True)
    return str(numba.threading_layer())


def numba_pool_is_safe() -> bool:
    """Whether a ``parallel=True`` kernel may run here."""
    return not _forked and _layer() != "workqueue"


def worker_count() -> int:
    """The threads that the caller allows, through ``NUMBA_NUM_THREADS`` or ``numba.set_num_threads``."""
    if _forked:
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


@functools.cache
def python_pool() -> ThreadPoolExecutor:
    """Threads for the serial twin of a kernel, which releases the GIL."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="visionops")
