"""Giving back the memory that is kept between calls."""

import functools
import sys
from typing import Any

from visionops.cpu.runtime import workspace
from visionops.ops.dispatch.arrays import cuda_module

_Cache: Any = type(functools.lru_cache(len))


def release_memory() -> None:
    """Free the workspace, plans and tables that visionops keeps between calls, on the host and on the GPUs.

    It waits for those GPUs. Your arrays, models and detectors stay valid, as do calls on other threads, and compiled
    kernels are kept. The next call takes a few milliseconds longer.
    """
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("visionops.") and module]
    for value in (value for module in modules for value in list(vars(module).values())):
        # Plans and tables lie in bounded caches. The unbounded ones hold code and handles.
        if isinstance(value, _Cache) and value.cache_info().maxsize:
            value.cache_clear()
    workspace.release()
    if devices := sys.modules.get("visionops.cuda.runtime.devices"):
        cuda_module("runtime.arrays").release_pinned()
        for device in devices.in_use.copy():
            cuda_module("runtime.streams").release(device)
