"""scikit-image's HOG in its two steps: a histogram for each cell, then normalised blocks of cells."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from visionops.geometry.index_maps import map_axes
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.views import View, reshape, restride
from visionops.structures.cells import CellSpec
from visionops.structures.spec import HogSpec


@contextlib.contextmanager
def as_batch(source: Operand, view: View) -> Iterator[View]:
    """Lend (..., rows, columns, channels) images with one batch axis, copied if theirs are no single run."""
    shape = (math.prod(view.shape[:-3]), *view.shape[-3:])
    batch = map_axes(view.shape[:-3], view.strides[:-3], view.dtype.itemsize)
    if len(batch.axes) == 1 and batch.unit == 1:
        yield restride(view, shape, (batch.axes[0].stride * batch.word, *view.strides[-3:]))
    else:
        with source.backend.packed(view) as packed:
            yield reshape(packed, shape)


@contextlib.contextmanager
def cell_histograms(source: Operand, view: View, spec: CellSpec) -> Iterator[View]:
    """Lend the float32 (N, cell rows, cell columns, bins) means of (..., rows, columns, channels) `view`."""
    *leading, rows, columns, _ = view.shape
    shape = (math.prod(leading), rows // spec.shape[0], columns // spec.shape[1], spec.bins)
    with source.backend.temporary(view, shape, np.float32) as cells:
        with as_batch(source, view) as images:
            source.backend.cell_histograms(images, spec, cells)
        yield cells


def cells_of(spec: HogSpec) -> CellSpec:
    return CellSpec(spec.cell_shape, spec.bins, spec.gamma)


def cell_blocks(source: Operand, cells: View, spec: HogSpec, out: View) -> None:
    """Fill contiguous `out`, of any shape, with the normalised blocks of what `cell_histograms` lends."""
    grid = spec.block_grid((cells.shape[1] * spec.cell_shape[0], cells.shape[2] * spec.cell_shape[1]))
    source.backend.cell_blocks(cells, spec, reshape(out, (cells.shape[0], *grid, spec.block_length)))
