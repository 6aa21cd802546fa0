"""HOG blocks on the GPU: one launch a stage for all pieces of all images in a chunk."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from visionops import pyramid
from visionops.cuda import histogram
from visionops.cuda.gradient import gradients
from visionops.cuda.layout import GENERAL_THREADS, is_tuned, lay_out
from visionops.cuda.pixels import packed
from visionops.cuda.runtime import Work
from visionops.pyramid import PIECE_FIELDS, Grid
from visionops.spec import NORMS, HogSpec
from visionops.view import DeviceView, Pointer

# A 1080p pyramid fits one chunk. Each pixel has a float32 magnitude and position.
BUDGET = pyramid.Budget(chunk_bytes=288 << 20, piece_bytes=288 << 20, pixel_bytes=8)


def hog_blocks(images: DeviceView, grids: Sequence[Grid], batch: int, out: DeviceView) -> None:
    """Fill contiguous `out` with the blocks that `grids` place, for (..., rows, columns, channels) `images`."""
    *leading, _, _, channels = images.shape
    total = math.prod(leading)
    for first in range(0, total, batch):
        count = min(batch, total - first)
        target = out.pointer.after(first * (out.size // total))
        with Work(images.stream) as work:
            pixels = packed(work, images, first, count)
            for grid in grids:
                fill_grid(work, pixels, count, channels, grid, target, planar=False)


def fill_grid(outer: Work, pixels: Pointer, images: int, channels: int, grid: Grid, out: Pointer, planar: bool) -> None:
    """Write the blocks of `grid` for each of the packed images, in the public layout or as a plane a value."""
    spec, layout = grid.spec, lay_out(grid)
    steps = (1, images * grid.blocks) if planar else (spec.block_length, 1)
    target = (out, grid.blocks, *steps)
    norm = (NORMS.index(spec.norm), min(spec.clip, 1.0))  # no value exceeds 1, and a larger cap may not fit float32
    with Work(outer.stream) as work:
        table = work.upload(layout.table)
        tables = (table, table.after(layout.pieces * PIECE_FIELDS), layout.pieces)
        planes = gradients(work, pixels, images, channels, grid, layout, table)
        source = (*planes, *tables, layout.pixels, work.upload(_cell_weights(spec)))
        tiles = (layout.block_tiles, images)
        if is_tuned(spec):
            phases = (8 // spec.block_stride[0], 8 // spec.block_stride[1])
            histogram.tuned_blocks.launch(work, tiles, histogram.TUNED_THREADS, *source, *norm, *target, *phases)
            return
        cells = (layout.block_tiles * math.prod(spec.cells), images)
        geometry = (*spec.cell_shape, *spec.cells, *spec.block_stride, spec.bins)
        histogram.general_cells.launch(work, cells, GENERAL_THREADS, *source, *target, *geometry)
        histogram.general_norms.launch(work, tiles, GENERAL_THREADS, *tables, *norm, *target, spec.block_length)


@functools.lru_cache(maxsize=64)
def _cell_weights(spec: HogSpec) -> NDArray[np.float32]:
    return np.concatenate([spec.cell_weights(0).ravel(), spec.cell_weights(1).ravel()])
