"""MaskFeat's normalisation of each cell, on the CPU."""

from numba import prange

from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_task, workers_for
from visionops.scalar import maskfeat

write_unit = helper(maskfeat.write_unit)

_TASK_CELLS = 2048


def unit_cells(cells: Array, least: float, out: Array) -> None:
    """Fill contiguous (N, bins, rows, columns) `out` from (N, rows, columns, bins) `cells`, as `write_unit` does."""
    count, rows, columns, bins = cells.shape
    _unit_cells.light(
        workers_for(count * rows * columns // _TASK_CELLS), cells.ravel(), rows * columns, bins, least, out.ravel()
    )


@kernel
def _unit_cells(queue: Out, workers: int, cells: In, plane: int, bins: int, least: float, out: Out) -> None:
    """A task is a run of cells."""
    for _ in prange(workers):
        _normalise_runs(queue, cells, plane, bins, least, out)


@helper
def _normalise_runs(queue: Array, cells: Array, plane: int, bins: int, least: float, out: Array) -> None:
    count = len(cells) // bins
    while True:
        first = next_task(queue) * _TASK_CELLS
        if first >= count:
            return
        for cell in range(first, min(first + _TASK_CELLS, count)):
            write_unit(cells, cell * bins, bins, least, out, cell // plane * plane * (bins - 1) + cell, plane)
