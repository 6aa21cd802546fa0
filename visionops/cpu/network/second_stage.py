"""A second stage on the CPU: its crops go through the network as a batch of small grids."""

import math

import numpy as np

from visionops.cpu.hog.blocks import BUDGET, hog_blocks
from visionops.cpu.network import convolution
from visionops.cpu.network.crops import crops
from visionops.cpu.runtime.kernels import Array
from visionops.cpu.runtime.workspace import workspace
from visionops.geometry import planning
from visionops.geometry.network_program import crop_program
from visionops.geometry.scan_plan import Table
from visionops.structures.network import SPEC, Network
from visionops.structures.second_stage import OUTPUTS
from visionops.support.arguments import Pair

CHUNK_ITEMS = 1 << 21  # of the crops in hand


def crop_outputs(images: Array, sources: Table, table: Table, shape: Pair, network: Network) -> Array:
    """Return the network's outputs for each region in `table`, on converted (N, rows, columns, channels) images.

    `sources` only repeats their shape, since the CPU never joins images of different sizes.
    """
    program, out = crop_program(network, shape), np.empty((len(table), OUTPUTS), np.float32)
    chunk = max(CHUNK_ITEMS // program.items, 1)
    grids = planning.image_grids(shape, SPEC, (0, 0), BUDGET)
    with workspace(min(chunk, len(table)) * program.items + convolution.spare_items(network)) as memory:
        for first in range(0, len(table), chunk):
            grey = crops(images, table[first : first + chunk], shape)
            hog_blocks(
                grey[..., None], *grids, memory[: len(grey) * math.prod(SPEC.block_grid(shape)) * SPEC.block_length]
            )
            convolution.run(program, len(grey), memory)
            out[first : first + chunk] = convolution.values_of(program, network.outputs[0], len(grey), memory)[
                :, :OUTPUTS
            ]
    return out
