"""``visionops info``."""

import ctypes
import importlib
import platform
import re
import sys
from importlib import metadata

import numba
import numpy as np
import typer

import visionops
from visionops.cpu.runtime import threads
from visionops.ops.dispatch.arrays import cuda_module
from visionops.support import extras

_CUDA_13_FROM = (7, 5)  # the oldest compute capability that it compiles for
_MAJOR, _MINOR = 75, 76  # the driver's numbers for the two parts of that attribute
_FEATURES = (
    ("Video", "av", "video"),
    ("OpenCV files", "cv2", "opencv"),
    ("Training", "sklearn", "train"),
    ("Networks", "torch", "train-second-stage"),
    ("Plots", "matplotlib", "plot"),
    ("Sliders", "ipywidgets", "jupyter"),
    ("Clusters", "distributed", "dask"),
)


def info() -> None:
    """Show versions, threads and the GPU, and what to install for anything that is missing."""
    rows = [
        ("visionops", visionops.__version__),
        ("Python", f"{platform.python_version()} on {platform.platform()}"),
        *((name, metadata.version(name)) for name in ("numba", "llvmlite", "numpy", "pillow")),
        ("Threads", _threads()),
        ("GPU", gpu_state()),
        *((title, _library(module, extra)) for title, module, extra in _FEATURES),
    ]
    for title, text in rows:
        typer.echo(f"{title:<14}{text}")


def _threads() -> str:
    count = threads.worker_count()
    return f"{count}, on Numba's {numba.threading_layer()} layer" if count > 1 else "1"


def gpu_state() -> str:
    """Name the GPU after running a kernel on it, or else say what stands in the way."""
    version = driver_version()
    if version is None:
        return f"none: no NVIDIA driver was found. With an NVIDIA card, install its driver, and {extras.CUDA_HINT}"
    driver = f"a driver for CUDA {version[0]}.{version[1]}"
    if version[0] < 12:
        return f"not usable, with {driver}: update it to CUDA 12 or later, and {extras.install_hint('cuda12')}"
    hint = extras.install_hint("cuda13" if version[0] >= 13 and oldest_card() >= _CUDA_13_FROM else "cuda12")
    try:
        devices = cuda_module("runtime.devices")
        devices.current_device()
        # Like a detection, and unlike the other primitives, this takes workspace.
        mean = visionops.to_host(visionops.resize(visionops.to_device(np.array([[1, 3]], np.uint8)), (1, 1))).item()
        if mean != 2:
            return f"not usable, with {driver}: a kernel gave {mean} for the mean of 1 and 3"
        return f"{devices.device_name()}, with {driver} and numba-cuda {metadata.version('numba-cuda')}"
    except Exception as error:  # whatever it is, this command is how a user finds out
        cause = re.split(r"[:,] (?:in a new environment, )?in the visionops", str(error))[0]
        return f"not usable, with {driver}: {cause}" + (
            "" if "no usable NVIDIA GPU" in cause else f". To mend it, {hint}"
        )


def _driver() -> ctypes.CDLL:
    """The driver itself is asked, since the libraries that would ask it are the ones that may be missing."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver runs, or None if there is no driver."""
    try:
        library = _driver()
    except OSError:
        return None
    library.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return version.value // 1000, version.value % 1000 // 10


def oldest_card() -> tuple[int, int]:
    """Return the lowest compute capability among the GPUs, or zeros if the driver finds none."""
    library, count, value = _driver(), ctypes.c_int(), ctypes.c_int()
    library.cuInit(0)
    library.cuDeviceGetCount(ctypes.byref(count))

    def attribute(number: int, ordinal: int) -> int:
        library.cuDeviceGet(ctypes.byref(value), ordinal)
        library.cuDeviceGetAttribute(ctypes.byref(value), number, value.value)
        return value.value

    return min(((attribute(_MAJOR, own), attribute(_MINOR, own)) for own in range(count.value)), default=(0, 0))


def _library(module: str, extra: str) -> str:
    try:
        return f"{module} {importlib.import_module(module).__version__}"
    except ImportError:
        return f"missing: {extras.install_hint(extra)}"
