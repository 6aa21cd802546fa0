"""Repeating a call's launches on other arrays, without the Python that worked them out."""

import contextlib
import functools
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from visionops.cuda.runtime.devices import checked, driver, is_current
from visionops.cuda.runtime.graphs import Graph
from visionops.cuda.runtime.kernels import blocks_for
from visionops.cuda.runtime.persistent import permanent_addresses
from visionops.cuda.runtime.streams import LoadedKernel, StreamScope, log, logged_steps
from visionops.structures.device_memory import VECTOR_BYTES, DeviceView, Stream

_ALIGNMENT = 256  # as the driver's own
_LEAST_GRAPH = 6  # steps
_MOST_GRAPHS = 8  # of one recording


class _Span(NamedTuple):
    """Memory that was at `low` to `high`. Adding `shift` to an address there gives its offset from a base."""

    low: int
    high: int
    base: int  # the number of an array, or -1 for workspace
    shift: int


class _Step(NamedTuple):
    kernel: LoadedKernel | None  # None clears memory
    grid: tuple[int, int]
    threads: int
    values: list[Any]
    moving: list[tuple[int, int]]  # which values are offsets, and from which base


def _placed(step: _Step, bases: tuple[int, ...]) -> list[Any]:
    values = step.values.copy()
    for index, base in step.moving:
        values[index] += bases[base]
    return values


class _Ready(NamedTuple):
    """A step whose parameters are packed already, so that only its addresses are left to write."""

    slots: Any
    moving: list[tuple[int, int, int]]  # a slot, its offset and the number of its base
    call: Callable[[], tuple[Any, ...]]
    held: Any  # what `call` knows only by address


def _ready(step: _Step, stream: int) -> _Ready:
    moving = [(index, step.values[index], base) for index, base in step.moving]
    fixed = [0 if index in dict(step.moving) else value for index, value in enumerate(step.values)]
    slots = array("Q", step.kernel.layout.pack(*fixed) if step.kernel else fixed)
    if not step.kernel:
        return _Ready(slots, moving, lambda: driver.cuMemsetD8Async(slots[0], 0, slots[1], stream), None)
    table = array("Q", (slots.buffer_info()[0] + index * slots.itemsize for index in range(len(slots))))
    launch = step.kernel.handle, *step.grid, 1, step.threads, 1, 1, 0, stream, table.buffer_info()[0], 0
    return _Ready(slots, moving, functools.partial(driver.cuLaunchKernel, *launch), (table, step.kernel))


class Recording:
    """The steps of a call that did no more than allocate, clear and launch.

    The launches after the last use of the call's arrays depend only on where the workspace is, which seldom changes.
    If they are many, they become a CUDA graph for each such place.
    """

    def __init__(self, stream: Stream, size: int, steps: list[_Step]) -> None:
        self._stream, self._size, self._graphs = stream, size, dict[int, Graph]()
        self._lock = threading.RLock()
        first = max(index + 1 for index, step in enumerate(steps) if not index or any(n >= 0 for _, n in step.moving))
        first = first if len(steps) - first >= _LEAST_GRAPH else len(steps)
        # Memory is cleared only before its first use, so a clear may come sooner.
        early = steps[:first] + [step for step in steps[first:] if not step.kernel]
        self._rest = [step for step in steps[first:] if step.kernel]
        self._first, self._others = ([_ready(step, stream.handle) for step in some] for some in (early, self._rest))

    def queue(self, scope: StreamScope, *addresses: int) -> int:
        """Queue them for arrays at `addresses`. Return the new address of the call's first allocation."""
        assert scope.stream == self._stream
        bases = (*addresses, scope.allocate_bytes(self._size)) if self._size else addresses
        self._queue(self._first, bases)
        if not self._rest:
            return bases[-1]
        if scope.is_captured() or (bases[-1] not in self._graphs and len(self._graphs) >= _MOST_GRAPHS):
            self._queue(self._others, bases)
            return bases[-1]
        if bases[-1] not in self._graphs:
            launches: list[Any] = [(*step[:3], _placed(step, bases)) for step in self._rest]
            self._graphs[bases[-1]] = Graph(scope.stream.device, launches)
        self._graphs[bases[-1]].launch(scope)
        return bases[-1]

    def run(self, *addresses: int) -> None:
        """Queue them on the stream of the recorded call."""
        if self._size or self._rest or not is_current(self._stream.device):
            with StreamScope(self._stream) as scope:
                self.queue(scope, *addresses)
        else:  # there is nothing to set up or to free
            self._queue(self._first, addresses)

    def _queue(self, steps: list[_Ready], bases: tuple[int, ...]) -> None:
        log("repeat")
        with self._lock:  # the driver reads the slots without the GIL
            for slots, moving, call, _ in steps:
                for index, offset, base in moving:
                    slots[index] = offset + bases[base]
                if (result := call())[0]:
                    checked(result)


class Replay:
    """The place for one kind of call's recording. Its owner tells calls apart by all but their arrays' addresses.

    If `tables`, addresses outside the arrays and the workspace are of tables that last as long as this object.
    """

    def __init__(self, tables: bool = False) -> None:
        self.recorded: Recording | None = None
        self._tables, self._calls = tables, 0

    @contextlib.contextmanager
    def recording(self, *arrays: DeviceView) -> Iterator[None]:
        """Make the recording, if one can be made, from the second block to run: many kinds of call never come again."""
        if self._calls == 1:
            with logged_steps() as logged:
                yield
            self.recorded = _recording_of(logged, arrays, self._tables)
            self._calls = 2
        else:
            yield
            self._calls = self._calls or 1


def _recording_of(logged: list[tuple[Any, ...]], arrays: Sequence[DeviceView], tables: bool) -> Recording | None:
    spans = []
    for base, view in enumerate(arrays):  # kernels are also given the start of the vector in which an array begins
        spans.append(_Span(view.bounds[0] & -VECTOR_BYTES, view.bounds[1], base, -view.address))
    size, freed = 0, False
    steps: list[_Step] = []
    clears: dict[_Span, _Step] = {}  # each is put off until it is needed, so that the GPU starts sooner
    for name, *args in logged:
        if name == "free":
            freed = True
        elif name == "allocate" and not freed:  # or one workspace for all would be larger than the call's own peak
            spans.append(_Span(args[0], args[0] + args[1], -1, size - args[0]))
            size += blocks_for(args[1], _ALIGNMENT) * _ALIGNMENT
        elif name in ("queue", "clear"):
            kernel, grid, threads, values = args if name == "queue" else (None, (0, 0), 0, args)
            step, span = _Step(kernel, grid, threads, list(values), []), None
            for index in kernel.pointers if kernel else (0,):
                if span := next((span for span in spans if span.low <= values[index] < span.high), None):
                    step.values[index] += span.shift
                    step.moving.append((index, span.base))
                    steps += [clears.pop(span)] if span in clears else []
                elif values[index] and not tables and values[index] not in permanent_addresses:
                    return None
            if span and not kernel:
                clears[span] = step
            else:
                steps.append(step)
        else:
            return None
    return Recording(arrays[0].stream, size, [*steps, *clears.values()]) if steps else None
