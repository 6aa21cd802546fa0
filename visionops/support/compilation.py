"""Safe use of Numba's disk cache, for both devices.

Numba keys a cached function by its name and its own file alone, and does not lock the index. So it can run
stale code after a helper changes, and two processes can swap the code of two signatures. Here each variant
gets a name of its own, which covers everything that it was compiled from.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import pickle
import signal
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba

LOG = logging.getLogger("visionops.compilation")  # users know it by this name
_PACKAGE = Path(__file__).parents[1]
_YOUNG_OBJECTS = 200_000
_SHARED = ("support", "structures", "scalar", "geometry")
# For each folder that holds kernels, the others whose code they may compile in.
COMPILED_FROM = {"cpu": _SHARED, "cuda": _SHARED, "postprocess": (*_SHARED, "cpu")}


@functools.cache
def _sources(folder: str) -> bytes:
    files = [path for name in (folder, *COMPILED_FROM[folder]) for path in (_PACKAGE / name).rglob("*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).digest()


def require_jit() -> None:
    """Kernels are built from vector instructions and addresses, which Python alone cannot run."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("visionops cannot run with NUMBA_DISABLE_JIT set, since its kernels exist only compiled")


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. Within the compiler it would be swallowed, or leave it broken."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *args: held.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The compiler makes millions of objects, and Python would keep stopping to search them for cycles."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _YOUNG_OBJECTS))  # 0 turns collection off
    try:
        yield
    finally:
        gc.set_threshold(*before)


def logging_compilation(events: Any, kind: str, function: Callable[..., Any]) -> Any:
    """Return a context that logs the first of the compiler's events of this `kind`. A cached function has none."""

    class FirstEvent(events.Listener):
        seen = False

        def on_start(self, event: Any) -> None:
            if not self.seen:
                self.seen = True
                LOG.info("compiling %s.%s", function.__module__, function.__name__)

        def on_end(self, event: Any) -> None:
            pass

    return events.install_listener(kind, FirstEvent())


def _constants(value: Any) -> Any:
    """Describe what a function closes over. A function's own description would hold its address."""
    if isinstance(value, types.FunctionType):
        return value.__qualname__, [_constants(cell.cell_contents) for cell in value.__closure__ or ()]
    return value


@_interrupts_deferred()
@_collecting_seldom()
def compile_variant(
    function: Callable[..., Any], signature: tuple[Any, ...], jit: Callable[..., Any], target: object
) -> Any:
    """Return a dispatcher that holds `function` for `signature` alone, from the disk cache where possible.

    `target` describes whatever else the code depends on, such as the options of `jit` and the processor. The caller
    holds the compiler's lock.
    """
    require_jit()
    constants = _constants(function)
    sources = _sources(function.__module__.split(".")[1])
    digest = hashlib.sha256(sources + repr((list(map(str, signature)), constants, target)).encode())
    variant = types.FunctionType(function.__code__, function.__globals__, function.__name__, None, function.__closure__)
    variant.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    dispatcher = jit(variant)
    with contextlib.suppress(RuntimeError):  # no writable folder: every process compiles for itself
        dispatcher.enable_caching()
    try:
        dispatcher.compile(signature)
    except (EOFError, pickle.UnpicklingError, OSError):
        # A damaged index never heals by itself, and a full disk fails the save. Neither should fail the call.
        with contextlib.suppress(OSError):
            dispatcher.recompile()  # which empties the index
        dispatcher = jit(variant)
        dispatcher.compile(signature)
    return dispatcher
