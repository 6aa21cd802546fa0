"""What outlasts a call, since Python takes longer to set a detection up than the GPU takes to run it."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from visionops.cuda import runtime
from visionops.cuda.runtime import Loaded, Work, blocks_for
from visionops.view import Pointer, Stream

_KEPT_BYTES = 48 << 20  # the tables of sixteen 1080p scans
_ALIGNMENT = 256  # as the driver's own
_BASE_SHIFT = 56  # no real address has these bits


class Kept(Work):
    """Makes tables that are ready for any stream at the end of the ``with`` block, and last as long as this object.

    Whoever uses them must hold this object until that work has finished.
    """

    def __init__(self, device: int) -> None:
        super().__init__(runtime.own_stream(device), kept=True)
        self.reserve(_KEPT_BYTES)

    def __exit__(self, *exception: object) -> None:
        weakref.finalize(self, _free, self.stream, self._allocations).atexit = False
        self._allocations = []
        try:
            self.wait()
        finally:
            super().__exit__()


def _free(stream: Stream, allocations: list[Any]) -> None:
    with contextlib.suppress(RuntimeError), Work(stream) as work:  # a forked child has no context
        work._allocations = allocations


class Replay:
    """Calls ``function(work, *pointers)`` twice, and from then on repeats its launches without it.

    The function may only allocate and launch. It must do the same for any pointers, whose dtypes must not change.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._seen = False
        self._notes: _Notes | None = None

    def __call__(self, work: Work, *pointers: Pointer) -> None:
        if not self._seen:  # many are never needed again
            self._seen = True
            return self.function(work, *pointers)
        if not self._notes:
            notes = _Notes(work.stream)
            self.function(notes, *(Pointer(base << _BASE_SHIFT, own.dtype) for base, own in enumerate(pointers, 3)))
            self._notes = notes
        offsets, bases = self._notes.table
        slots = np.empty_like(offsets)
        address, workspace = slots.__array_interface__["data"][0], work.allocate(self._notes.size, np.uint8).address
        np.add(offsets, np.array([0, address, workspace, *[own.address for own in pointers]]).take(bases), slots)
        for loaded, grid, threads, start in self._notes.launches:
            work.queue(loaded, grid, threads, address + start)


class _Notes(Work):
    """Each parameter is noted as an offset from a base: 0 for none, 1 for the notes, 2 for workspace, or a pointer."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.size = 0
        self.launches: list[tuple[Loaded, tuple[int, int], int, int]] = []
        self._slots: list[tuple[int, int]] = []

    def allocate(self, items: int, dtype: DTypeLike) -> Pointer:
        pointer = Pointer((2 << _BASE_SHIFT) + self.size, np.dtype(dtype))
        self.size += blocks_for(items * pointer.dtype.itemsize, _ALIGNMENT) * _ALIGNMENT
        return pointer

    def queue(self, loaded: Loaded, grid: tuple[int, int], threads: int, parameters: int) -> None:
        first, count = len(self._slots), loaded.layout.size // 8
        for index, value in enumerate(runtime.packed_slots(count)):
            base = value >> _BASE_SHIFT if index in loaded.pointers else 0
            self._slots.append((value - (base << _BASE_SHIFT), base))
        self._slots += [(8 * (first + index), 1) for index in range(count)]  # the driver takes their addresses
        self.launches.append((loaded, grid, threads, 8 * (first + count)))

    @functools.cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        offsets, bases = np.array(self._slots, np.int64).T.copy()
        return offsets, bases
