"""The multi-scale scan on the GPU: chunk by chunk, features and then a head. Only the hits come back to the host."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

from visionops.cuda import hits, windows
from visionops.cuda.hog.blocks import BUDGET, fill_grid
from visionops.cuda.hog.tables import GridTables, grid_tables
from visionops.cuda.network.head import NetworkScanner
from visionops.cuda.runtime.persistent import PersistentBuffers
from visionops.cuda.runtime.replay import Replay
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry.network_plan import NetworkPlan
from visionops.geometry.scan_plan import ScanPlan
from visionops.structures.device_memory import DeviceView, Stream
from visionops.structures.heads import Head, NetworkHead, WindowHead

FEATURES = {"opencv": fill_grid}
_HEADS: dict[type, Any] = {WindowHead: windows.WindowScanner, NetworkHead: NetworkScanner}


@dataclass(frozen=True, eq=False)
class _Tables:
    """All that a chunk's kernels read, but for the pixels."""

    features: GridTables
    head: Any
    owner: StreamScope


def _tables(scope: StreamScope, plan: Any, chunk: Any, kind: Any, models: Any) -> _Tables:
    return _Tables(grid_tables(scope, chunk.grid), kind.tables(scope, plan, chunk, models), scope)


@functools.lru_cache(maxsize=16)
def _persistent_tables(device: int, plan: Any, kind: Any, models: Any) -> _Tables:
    with PersistentBuffers(device) as scope:
        return _tables(scope, plan, plan.chunks[0], kind, models)


class _Scan:
    """All that settles a scan's launches, but for the address of its images."""

    def __init__(self, images: int, stream: Stream, plan: ScanPlan | NetworkPlan, head: Head) -> None:
        self.plan, self.replay, self.scanner = plan, Replay(tables=True), _HEADS[type(head)](plan, head, images)
        self._kind, self._models = _HEADS[type(head)], head[0]  # without the thresholds, which no table holds
        with StreamScope(stream) as scope:
            scope.require_uncaptured("waits for the GPU")
            scope.reserve(BUDGET.chunk_bytes * 9 // 8)
        # Of several chunks, each is set up while the GPU is busy with the one before.
        lone = len(plan.chunks) == 1
        self._persistent = _persistent_tables(stream.device, plan, self._kind, self._models) if lone else None

    def queue(self, pixels: DeviceView, scope: StreamScope, capacity: int) -> int:
        """Queue the scan, and return the address of its list of hits."""
        if capacity > hits.FIRST_CAPACITY:
            return self._queue_anew(pixels, hits.new_list(scope, capacity, self.scanner.VALUES))
        if self.replay.recorded:
            return self.replay.recorded.queue(scope, pixels.address)
        with self.replay.recording(pixels):
            return self._queue_anew(pixels, hits.new_list(scope, capacity, self.scanner.VALUES))

    def _queue_anew(self, pixels: DeviceView, kept: hits.HitList) -> int:
        count, rows, columns, channels = pixels.shape
        for first in range(0, count, self.plan.batch):
            images = range(first, min(first + self.plan.batch, count))
            some = pixels._replace(address=pixels.address + first * rows * columns * channels * pixels.dtype.itemsize)
            with StreamScope(pixels.stream) as scope:
                found = self.scanner.begin(scope, len(images), kept)
                for chunk in self.plan.chunks:
                    # A recording cannot allocate after a free, so a lone chunk's memory lasts to the end.
                    with contextlib.nullcontext(scope) if self._persistent else StreamScope(pixels.stream) as own:
                        self._queue_chunk(own, chunk, images, some, found)
                self.scanner.finish(scope, found, kept)
        return kept.words.address

    def _queue_chunk(self, scope: StreamScope, chunk: Any, images: range, pixels: DeviceView, found: Any) -> None:
        tables = self._persistent or _tables(scope, self.plan, chunk, self._kind, self._models)
        blocks = self.scanner.new_blocks(scope, chunk, len(images))
        FEATURES[chunk.grid.spec.method](scope, pixels.pointer, len(images), pixels.shape[3], tables.features, blocks)
        self.scanner.read(scope, chunk, images, pixels, blocks.start, tables.head, found)


@functools.lru_cache(maxsize=16)
def _prepared(layout: tuple[Any, ...], plan: ScanPlan | NetworkPlan, head: Head) -> _Scan:
    """`layout` is a view of the images without its address."""
    return _Scan(layout[0][0], layout[-1], plan, head)


def scan(pixels: DeviceView, plan: ScanPlan | NetworkPlan, head: Head) -> Any:
    """Return the hits of `head` on converted (N, rows, columns, channels) images."""
    prepared = _prepared(pixels[1:], plan, head)
    return prepared.scanner.hits(
        *hits.collect(pixels.stream, functools.partial(prepared.queue, pixels), prepared.scanner.VALUES)
    )
