"""scikit-image's HOG in its two steps: a histogram for each cell, then normalised blocks of cells."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import DTypeLike

from visionops.geometry.index_maps import map_axes
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.outputs import produce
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
    with source.backend.temporary(view, shape) as cells:
        with as_batch(source, view) as images:
            source.backend.cell_histograms(images, spec, cells)
        yield cells


def cells_of(spec: HogSpec) -> CellSpec:
    return CellSpec(spec.cell_shape, spec.bins, spec.gamma)


def cell_blocks(
    source: Operand, view: View, spec: HogSpec, shape: tuple[int, ...], dtype: DTypeLike, out: Any = None
) -> Any:
    """Return the normalised blocks in `shape`, as an array of the kind of `source`."""
    grid = spec.block_grid(view.shape[-3:-1])

    def fill(target: View) -> None:
        with cell_histograms(source, view, cells_of(spec)) as cells:
            source.backend.cell_blocks(cells, spec, reshape(target, (cells.shape[0], *grid, spec.block_length)))

    return produce(source, out, shape, dtype, fill)
