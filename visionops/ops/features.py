"""The kinds of HOG. A spec's method names one, so a new kind cannot fall through to another's kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from visionops.geometry import planning
from visionops.ops.cells import cell_blocks, cell_histograms, cells_of
from visionops.ops.dispatch.arrays import Operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.views import View
from visionops.structures.spec import HogSpec


class Kind(NamedTuple):
    """What differs between kinds. The spec gives a kind's channels, its grid and the halo that a block covers."""

    blocks: Callable[[Operand, View, HogSpec, tuple[int, ...], Any], Any]  # of whole images, in a shape, to `out`
    reads_pixels: bool  # grey or RGB on a known scale, rather than any numbers as they are
    fused: bool  # whether the back ends' scans fill a chunk's grid with it, straight from the image


def _opencv_blocks(source: Operand, view: View, spec: HogSpec, shape: tuple[int, ...], out: Any) -> Any:
    def fill(target: View) -> None:
        grids = planning.image_grids(view.shape[-3:-1], spec, (0, 0), source.backend.BUDGET)
        source.backend.hog_blocks(view, *grids, target)

    return produce(source, out, shape, np.float32, fill, may_fail=view.dtype.kind == "f" and not source.on_gpu)


def _skimage_blocks(source: Operand, view: View, spec: HogSpec, shape: tuple[int, ...], out: Any) -> Any:
    def fill(target: View) -> None:
        with cell_histograms(source, view, cells_of(spec)) as cells:
            cell_blocks(source, cells, spec, target)

    return produce(source, out, shape, np.float32, fill)


KINDS = {
    "opencv": Kind(_opencv_blocks, reads_pixels=True, fused=True),
    "skimage": Kind(_skimage_blocks, reads_pixels=False, fused=False),
}
