"""A network as the head of a scan on the CPU."""

from typing import NamedTuple

import numpy as np

from visionops.cpu.network import convolution
from visionops.cpu.network.colours import fill_colours
from visionops.cpu.runtime.kernels import Array, In, Out, helper, routine
from visionops.cpu.suppression import kept_of
from visionops.geometry import network_boxes
from visionops.geometry.network_boxes import OUTPUT_GRID_FIELDS
from visionops.geometry.network_plan import NetworkChunk, NetworkPlan
from visionops.structures.heads import KeptBoxes, NetworkHead
from visionops.structures.network import COLOURS

output_grid_at = helper(network_boxes.output_grid_at)
level_at = helper(network_boxes.level_at)
decode = helper(network_boxes.decode)

_KEY, _IMAGE, _CLASS = range(3)  # a hit's integers. Its floats are its box and then its margin


class _Job(NamedTuple):
    images: int
    first_image: int
    positions: int  # of all outputs, on one image
    width: int
    classes: int
    threshold: float
    clip: bool


class NetworkScanner:
    """A `NetworkHead` during one scan."""

    def __init__(self, plan: NetworkPlan, head: NetworkHead) -> None:
        self._plan, self._head = plan, head
        self._integers: list[Array] = []
        self._floats: list[Array] = []

    def items(self, chunk: NetworkChunk) -> int:
        """The float32 items that `read` needs for each image, with the blocks."""
        return chunk.program.items + convolution.spare_items(chunk.program.network)

    def read(self, chunk: NetworkChunk, images: range, pixels: Array, memory: Array) -> None:
        """Run the network on a chunk, whose blocks start `memory`, and keep the hits."""
        program, head = chunk.program, self._head
        fill_colours(pixels, chunk.grid, convolution.values_of(program, COLOURS, len(images), memory).ravel())
        convolution.run(program, len(images), memory)
        width = program.tensor(program.network.outputs[0]).width
        job = _Job(len(images), images.start, chunk.count, width, head.model.classes, head.threshold, head.clip)
        most = job.images * job.positions * job.classes  # only the pages for the hits get touched
        integers, floats = np.empty((most, 3), np.int64), np.empty((most, 5), np.float32)
        count = _find_hits(memory, chunk.outputs.ravel(), self._plan.levels.ravel(), job, integers, floats)
        self._integers.append(integers[:count].copy())
        self._floats.append(floats[:count].copy())

    def hits(self) -> KeptBoxes | None:
        """Return the boxes that suppression leaves, with their margins, or None if an output is NaN."""
        integers, floats = np.concatenate(self._integers), np.concatenate(self._floats)
        if np.isnan(floats).any():
            return None
        order = integers[:, _KEY].argsort(kind="stable")
        image, kinds = integers[order, _IMAGE], integers[order, _CLASS].astype(np.int32)
        return kept_of(KeptBoxes(image, floats[order, :4], floats[order, 4], kinds), self._head.overlap, True)


@routine
def _find_hits(memory: In, grids: In, levels: In, job: _Job, integers: Out, floats: Out) -> int:
    count, stop = 0, job.positions
    for index in range(len(grids) // OUTPUT_GRID_FIELDS - 1, -1, -1):
        grid = output_grid_at(grids, index)
        for image in range(job.images):
            start = job.images * grid.start + (image * grid.positions + grid.offset) * job.width
            for kind in range(job.classes):
                for position in range(stop - grid.first):
                    at = start + position * job.width
                    margin, at = memory[at + kind], at + job.classes
                    if margin < job.threshold:
                        continue
                    edges = memory[at], memory[at + 1], memory[at + 2], memory[at + 3]
                    key, box = decode(grid, level_at(levels, grid.level), position, margin, edges, job.clip)
                    integers[count, _KEY], integers[count, _IMAGE] = key, job.first_image + image
                    integers[count, _CLASS], floats[count, 4] = kind, margin
                    floats[count, 0], floats[count, 1], floats[count, 2], floats[count, 3] = box
                    count += key >= 0
        stop = grid.first
    return count
