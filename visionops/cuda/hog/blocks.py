"""HOG blocks on the GPU: one launch a stage for all tiles of all images in a chunk."""

import math
from collections.abc import Sequence

from visionops.cuda.hog import histogram
from visionops.cuda.hog.general_histogram import BlockGeometry, general_blocks
from visionops.cuda.hog.gradient import gradients
from visionops.cuda.hog.norms import Norm
from visionops.cuda.hog.tables import GENERAL_THREADS, Gradients, GridTables, Target, general_run, grid_tables, is_tuned
from visionops.cuda.pixels import to_pixels
from visionops.cuda.runtime.streams import StreamScope
from visionops.geometry import scan_plan
from visionops.geometry.scan_plan import Grid
from visionops.structures.device_memory import DeviceView, Pointer
from visionops.structures.spec import NORMS

# A 1080p pyramid fits one chunk. Each pixel has a float32 magnitude and position.
BUDGET = scan_plan.Budget(chunk_bytes=288 << 20, tile_bytes=288 << 20, pixel_bytes=8, mixed_pixels=32 << 20)


def hog_blocks(images: DeviceView, grids: Sequence[Grid], batch: int, out: DeviceView) -> None:
    """Fill contiguous `out` with the blocks that `grids` place, for (..., rows, columns, channels) `images`."""
    *leading, _, _, channels = images.shape
    total = math.prod(leading)
    for first in range(0, total, batch):
        count = min(batch, total - first)
        start = out.pointer.after(first * (out.size // total))
        with StreamScope(images.stream) as scope:
            pixels = to_pixels(scope, images, first, count)
            for grid in grids:
                target = Target(start, grid.blocks * grid.spec.block_length, grid.spec.block_length, 1)
                with StreamScope(images.stream) as own:
                    fill_grid(own, pixels, count, channels, grid_tables(own, grid), target)


def fill_grid(
    scope: StreamScope, pixels: Pointer, images: int, channels: int, tables: GridTables, target: Target
) -> None:
    """Write a grid's blocks for each of the converted images."""
    spec, sizes = tables.grid.spec, tables.sizes
    source = Gradients(gradients(scope, pixels, images, channels, tables), *tables.tiles, sizes.pixels)
    norm = Norm(NORMS.index(spec.norm), min(spec.clip, 1.0))  # no value exceeds 1, and a larger cap may not fit float32
    subtiles, weights = (sizes.block_subtiles, images), tables.cell_weights
    if is_tuned(spec):
        phases = histogram.Phases(8 // spec.block_stride[0], 8 // spec.block_stride[1])
        histogram.tuned_blocks.launch(scope, subtiles, histogram.THREADS, source, weights, norm, target, phases)
    else:
        geometry = BlockGeometry(*spec.cell_shape, *spec.cells, *spec.block_stride, spec.bins, general_run(spec))
        general_blocks.launch(scope, subtiles, GENERAL_THREADS, source, weights, norm, target, geometry)
