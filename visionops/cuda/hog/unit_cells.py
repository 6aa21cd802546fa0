"""MaskFeat's normalisation of each cell, on the GPU."""

from visionops.cuda.indexing import divide, reciprocal
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import int32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar import maskfeat
from visionops.structures.device_memory import DeviceView

write_unit = device_function(maskfeat.write_unit)

_THREADS = 128


@kernel
def _unit_cells(cells: Ptr, count: int, plane: int, inverse: int, bins: int32, least: float, out: Ptr) -> None:
    """A thread takes a cell."""
    cell = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if cell < count:
        image, position = divide(cell, plane, inverse)
        write_unit(cells, cell * bins, bins, least, out, image * plane * bins + position, plane)


def unit_cells(cells: DeviceView, least: float, out: DeviceView) -> None:
    """Fill contiguous (N, bins, rows, columns) `out` from (N, rows, columns, bins) `cells`, as `write_unit` does."""
    images, rows, columns, bins = cells.shape
    count, plane = images * rows * columns, rows * columns
    with StreamScope(cells.stream) as scope:
        args = (cells.pointer, count, plane, reciprocal(plane), bins, least, out.pointer)
        _unit_cells.launch(scope, (blocks_for(count, _THREADS), 1), _THREADS, *args)
