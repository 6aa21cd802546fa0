"""A network as the head of a scan on the GPU: from blocks to the boxes that suppression leaves."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from visionops.cuda import suppression
from visionops.cuda.hits import HitList
from visionops.cuda.hog.tables import Target, owner
from visionops.cuda.network import convolution
from visionops.cuda.network.colours import ColourTables, colour_tables, fill_colours
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry import network_boxes
from visionops.geometry.network_boxes import OUTPUT_GRID_FIELDS
from visionops.geometry.network_plan import NetworkChunk, NetworkPlan
from visionops.structures.device_memory import DeviceView, Pointer
from visionops.structures.heads import KeptBoxes, NetworkHead
from visionops.structures.network import COLOURS
from visionops.structures.network_model import NetworkModel

output_grid_at = device_function(network_boxes.output_grid_at)
level_at = device_function(network_boxes.level_at)
decode = device_function(network_boxes.decode)

_THREADS = 128


class _Outputs(NamedTuple):
    """A chunk's tables for decoding."""

    grids: Ptr
    levels: Ptr
    grid_count: int32
    positions: int  # of all outputs, on one image
    width: int32
    classes: int32


@kernel
def _find_hits(
    memory: Ptr, outputs: _Outputs, first_image: int, threshold: float32, clip: bool, found: HitList
) -> None:
    """A thread takes one position."""
    number, image = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x, cuda.blockIdx.y
    if number >= outputs.positions:
        return
    grid = output_grid_at(outputs.grids, owner(outputs.grids, OUTPUT_GRID_FIELDS, outputs.grid_count, number, 0))
    position = number - grid.first
    start = cuda.gridDim.y * grid.start + (image * grid.positions + grid.offset + position) * outputs.width
    for kind in range(outputs.classes):
        margin, at = memory[start + kind], start + outputs.classes
        if not margin < threshold:  # NaN counts as a hit, so that the caller sees it
            edges = memory[at], memory[at + 1], memory[at + 2], memory[at + 3]
            key, box = decode(grid, level_at(outputs.levels, grid.level), position, margin, edges, clip)
            if key >= 0:
                key = key * outputs.classes + kind
                suppression.append(found, key, first_image + image + grid.picture, kind, margin, box)


class _Tables(NamedTuple):
    weights: convolution.Weights
    colours: ColourTables
    extents: Pointer
    outputs: _Outputs


class NetworkScanner:
    """A `NetworkHead` in the scans of one plan."""

    VALUES = suppression.VALUES  # of a hit

    def __init__(self, plan: NetworkPlan, head: NetworkHead, images: int) -> None:
        self._plan, self._head = plan, head

    @staticmethod
    def tables(scope: StreamScope, plan: NetworkPlan, chunk: NetworkChunk, model: NetworkModel) -> _Tables:
        """Queue the upload of what the chunk's layers read."""
        weights, program = convolution.resident(model.network, scope.stream.device), chunk.program
        sizes = len(chunk.outputs), chunk.count, program.tensor(model.network.outputs[0]).width, model.classes
        outputs = _Outputs(scope.upload(chunk.outputs), scope.upload(plan.levels), *sizes)
        return _Tables(weights, colour_tables(scope, chunk.grid), scope.upload(program.extents), outputs)

    @staticmethod
    def new_blocks(scope: StreamScope, chunk: NetworkChunk, images: int) -> Target:
        """Return room for a chunk's features, at the start of the network's memory."""
        return convolution.new_memory(scope, chunk.program, images)

    def begin(self, scope: StreamScope, images: int, kept: HitList) -> HitList:
        """Return the list for the hits of some images."""
        positions = images * sum(chunk.count for chunk in self._plan.chunks)
        return suppression.new_list(scope, positions * self._head.model.classes, kept)

    def read(
        self,
        scope: StreamScope,
        chunk: NetworkChunk,
        images: range,
        pixels: DeviceView,
        memory: Pointer,
        tables: _Tables,
        found: HitList,
    ) -> None:
        """Queue the network on a chunk, and the appending of its hits."""
        program, count = chunk.program, len(images)
        fill_colours(scope, pixels, count, tables.colours, memory.after(count * program.tensor(COLOURS).start))
        convolution.run(scope, program, tables.weights, count, memory, tables.extents)
        args = memory, tables.outputs, images.start, self._head.threshold, self._head.clip, found
        _find_hits.launch(scope, (blocks_for(chunk.count, _THREADS), count), _THREADS, *args)

    def finish(self, scope: StreamScope, found: HitList, kept: HitList) -> None:
        """Queue the suppression of those images' hits."""
        suppression.suppress(scope, found, self._head.overlap, True, kept)

    def hits(self, keys: NDArray[Any], values: NDArray[Any]) -> KeptBoxes | None:
        """Return the boxes that suppression leaves, with their margins, or None if an output is NaN."""
        return suppression.kept_boxes(values)
