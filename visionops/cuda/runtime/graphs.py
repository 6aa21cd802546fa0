"""CUDA graphs, which start many kernels for the price of one."""

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from visionops.cuda.runtime.devices import beside_captures, checked, driver
from visionops.cuda.runtime.streams import LoadedKernel, StreamScope, parameters
from visionops.structures.device_memory import Stream

Launch = tuple[LoadedKernel, tuple[int, int], int, Sequence[Any]]  # the arguments of `StreamScope.queue`


class Graph:
    """Launches that run one after another. The device's context must be current.

    It is built node by node, since a stream capture would fail if another thread waited for the device meanwhile.
    """

    def __init__(self, device: int, launches: Iterable[Launch]) -> None:
        graph, before, node = checked(driver.cuGraphCreate(0)), list[Any](), driver.CUDA_KERNEL_NODE_PARAMS()
        node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        try:
            for loaded, grid, threads, values in launches:
                node.kern, node.gridDimX, node.gridDimY, node.blockDimX = int(loaded.handle), *grid, threads
                node.kernelParams = parameters(loaded, values)
                before = [checked(driver.cuGraphAddKernelNode(graph, before, len(before), node))]
            with beside_captures():
                self._handle = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, _destroy, device, self._handle).atexit = False

    def launch(self, scope: StreamScope) -> None:
        checked(driver.cuGraphLaunch(self._handle, scope.stream.handle))


def _destroy(device: int, handle: Any) -> None:
    """The driver lets a launch that is under way end first."""
    with contextlib.suppress(RuntimeError), StreamScope(Stream(device, 0)):  # a forked child has no context
        driver.cuGraphExecDestroy(handle)
