"""CUDA graphs, which start many kernels for the price of one."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from visionops.cuda.runtime.devices import beside_captures, checked, driver
from visionops.cuda.runtime.streams import StreamScope
from visionops.structures.device_memory import Stream


class Graph:
    """The launches and clears that `queue` asks of a scope. The device's context must be current."""

    def __init__(self, device: int, queue: Callable[[StreamScope], None]) -> None:
        with beside_captures(), contextlib.ExitStack() as stack:
            stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            stack.callback(driver.cuStreamDestroy, stream)
            checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                queue(StreamScope(Stream(device, int(stream))))
            finally:
                graph = checked(driver.cuStreamEndCapture(stream))
                stack.callback(driver.cuGraphDestroy, graph)
            self._handle = checked(driver.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, _destroy, device, self._handle).atexit = False

    def launch(self, scope: StreamScope) -> None:
        checked(driver.cuGraphLaunch(self._handle, scope.stream.handle))


def _destroy(device: int, handle: Any) -> None:
    """The driver lets a launch that is under way end first."""
    with contextlib.suppress(RuntimeError), StreamScope(Stream(device, 0)):  # a forked child has no context
        driver.cuGraphExecDestroy(handle)
