"""Tables that outlast a call, since Python takes longer to make them than the GPU takes to run a detection."""

import contextlib
import weakref
from typing import Any

from numpy.typing import NDArray

from visionops.cuda.runtime.devices import beside_captures
from visionops.cuda.runtime.streams import StreamScope, own_stream
from visionops.structures.device_memory import Pointer, Stream

_RESERVED_BYTES = 48 << 20  # the tables of sixteen 1080p scans

_permanent: dict[tuple[Any, ...], tuple[Pointer, StreamScope]] = {}
permanent_addresses: set[int] = set()


class PersistentBuffers(StreamScope):
    """Makes tables that are ready for any stream at the end of the ``with`` block, and last as long as this object.

    Whoever uses them must hold this object until that work has finished.
    """

    def __init__(self, device: int) -> None:
        super().__init__(own_stream(device), persistent=True)
        self.reserve(_RESERVED_BYTES)

    def __exit__(self, *exception: object) -> None:
        weakref.finalize(self, _free, self.stream, self._allocations).atexit = False
        self._allocations = []
        try:
            self.wait()
        finally:
            super().__exit__()


def permanent(device: int, table: NDArray[Any]) -> Pointer:
    """Return a small table on the device. It is never freed, so a recording or a CUDA graph may hold its address."""
    if (key := (device, table.dtype, table.tobytes())) not in _permanent:
        with beside_captures(), PersistentBuffers(device) as scope:
            pointer = scope.upload(table)
        permanent_addresses.add(_permanent.setdefault(key, (pointer, scope))[0].address)
    return _permanent[key][0]


def _free(stream: Stream, allocations: list[Any]) -> None:
    with (
        contextlib.suppress(RuntimeError),
        StreamScope(stream, persistent=True) as scope,
    ):  # a forked child has no context
        scope._allocations = allocations
