"""The CUDA driver, and what it says about devices and addresses."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from visionops.support.extras import CUDA_HINT

__all__ = ["driver"]

NO_MEMORY = "the GPU is out of memory; free some, or use smaller images"

in_use: set[int] = set()  # the devices whose context has been asked for


def checked(result: tuple[Any, ...]) -> Any:
    """Return what a driver call gave, or raise its error."""
    status = result[0]
    if not status:
        return result[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(NO_MEMORY)
    raise RuntimeError(f"the CUDA driver reported {status.name}")


@functools.cache
def _start() -> None:
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:
        raise RuntimeError(f"no usable NVIDIA GPU and driver were found: {error}") from error
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise RuntimeError(f"numba-cuda cannot compile beside numpy {np.__version__}: {CUDA_HINT}")


@functools.cache
def context(device: int) -> int:
    """Return the context that all libraries share on a device."""
    _start()
    handle = int(checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device)))))
    in_use.add(device)
    return handle


@functools.cache
def has_pools(device: int) -> bool:
    """Whether a device allocates in stream order. Some under Windows, virtual ones and the oldest do not."""
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    return bool(checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuDeviceGet(device)))))


def is_current(device: int) -> bool:
    """Whether the calling thread is in the device's context, as it is once torch or CuPy has used that device."""
    return context(device) == int(driver.cuCtxGetCurrent()[1] or 0)


def current_device() -> int:
    """Return the calling thread's device, or 0 if it has none yet."""
    _start()
    return int(checked(driver.cuCtxGetDevice())) if int(checked(driver.cuCtxGetCurrent())) else 0


def device_name() -> str:
    """Return the name of the calling thread's device."""
    name = checked(driver.cuDeviceGetName(256, checked(driver.cuDeviceGet(current_device()))))
    return str(name.partition(b"\0")[0].decode())


@functools.cache
def device_count() -> int:
    """Return how many devices this process sees."""
    _start()
    return int(checked(driver.cuDeviceGetCount()))


def device_of(address: int) -> int:
    """Return the ordinal of the device that holds `address`."""
    _start()
    status, device = driver.cuPointerGetAttribute(
        driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    if status:
        raise ValueError(f"the array claims to be on a GPU, but CUDA does not know its address ({status.name})")
    return int(device)


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Allow calls that are no part of any graph, but would otherwise spoil one that some thread is capturing."""
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)


def wait_for(device: int) -> None:
    """Block until every stream of a device is idle."""
    checked(driver.cuCtxPushCurrent(context(device)))
    try:
        checked(driver.cuCtxSynchronize())
    finally:
        driver.cuCtxPopCurrent()


def is_pinned(array: NDArray[Any]) -> bool:
    """Whether the GPU would read this host array later, rather than while its copy is being queued."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    # Unlike its singular, this call gives 0 for pageable memory rather than an error, which a sanitizer would report.
    return bool(checked(driver.cuPointerGetAttributes(1, [attribute], array.__array_interface__["data"][0]))[0])
