"""``visionops info``."""

import ctypes
import importlib
import platform
import sys
from importlib import metadata

import numba
import numpy as np
import typer

import visionops
from visionops.cpu.runtime import threads
from visionops.ops.dispatch.arrays import cuda_module
from visionops.support import extras

_FEATURES = (
    ("Video", "av", "video"),
    ("OpenCV files", "cv2", "opencv"),
    ("Training", "sklearn", "train"),
    ("Networks", "torch", "train-second-stage"),
    ("Plots", "matplotlib", "plot"),
    ("Clusters", "distributed", "dask"),
)


def info() -> None:
    """Show versions, threads and the GPU, and what to install for anything that is missing."""
    rows = [
        ("visionops", visionops.__version__),
        ("Python", f"{platform.python_version()} on {platform.platform()}"),
        *((name, metadata.version(name)) for name in ("numba", "llvmlite", "numpy", "pillow")),
        ("Threads", f"{threads.worker_count()}, on Numba's {numba.threading_layer()} layer"),
        ("GPU", gpu_state()),
        *((title, _library(module, extra)) for title, module, extra in _FEATURES),
    ]
    for title, text in rows:
        typer.echo(f"{title:<14}{text}")


def gpu_state() -> str:
    """Name the GPU after running a kernel on it, or else say what stands in the way."""
    version = driver_version()
    if version is None:
        return f"none: no NVIDIA driver was found. With an NVIDIA card, install its driver, and {extras.CUDA_HINT}"
    driver = f"a driver for CUDA {version[0]}.{version[1]}"
    if version[0] < 12:
        return f"not usable, with {driver}: update it to CUDA 12 or later, and {extras.install_hint('cuda12')}"
    hint = extras.install_hint(f"cuda{min(version[0], 13)}")
    try:
        devices = cuda_module("runtime.devices")
        devices.current_device()
        visionops.to_host(visionops.minmax(visionops.to_device(np.zeros(1, np.float32)), batch_dims=0))
        return f"{devices.device_name()}, with {driver} and numba-cuda {metadata.version('numba-cuda')}"
    except Exception as error:  # whatever it is, this command is how a user finds out
        cause = str(error).partition(": in the visionops")[0]
        return f"not usable, with {driver}: {cause}" + (
            "" if "no usable NVIDIA GPU" in cause else f". To mend it, {hint}"
        )


def driver_version() -> tuple[int, int] | None:
    """Ask the driver itself, since the libraries that would are the ones that may be missing."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    library.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return version.value // 1000, version.value % 1000 // 10


def _library(module: str, extra: str) -> str:
    try:
        return f"{module} {importlib.import_module(module).__version__}"
    except ImportError:
        return f"missing: {extras.install_hint(extra)}"
