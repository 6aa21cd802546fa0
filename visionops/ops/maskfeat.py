"""The HOG that MaskFeat learns to predict."""

from typing import Any

import numpy as np

from visionops.ops.cells import cell_histograms
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import View
from visionops.ops.images import channels_last, resolve_axis
from visionops.scalar.maskfeat import LEAST_NORM
from visionops.structures.cells import CellSpec
from visionops.structures.spec import MAX_BINS, MAX_BLOCK_SIDE
from visionops.support import arguments


@untraced
def maskfeat_hog(images: Any, cell_size: int = 8, *, bins: int = 9, window: int | None = None, out: Any = None) -> Any:
    """Compute the training target of MaskFeat (Wei et al., 2022): a unit histogram for each cell of each colour.

    Parameters
    ----------
    images
        Real numbers on any scale, shaped (..., rows, columns), on the host or a GPU. An NCHW batch is the usual case.
    cell_size
        The side of a cell, in pixels. Pixels beyond the last whole cell do not vote.
    bins
        Orientations over 180 degrees.
    window
        The side of a Gaussian that is tiled over each plane from its top left, and weighs the votes. None means none.
    out
        A float32 array of the result's shape, on the same device.

    Returns
    -------
    float32, shaped (..., bins, rows // cell_size, columns // cell_size), of the same kind as `images`.

    Raises
    ------
    ValueError
        If a plane is smaller than a cell, or a pixel is not finite. A GPU is not waited for, so there such a pixel
        gives NaN in the cells that it touches.

    Examples
    --------
    >>> maskfeat_hog(np.zeros((2, 3, 224, 224), np.float32)).shape
    (2, 3, 9, 28, 28)
    """
    return repeated(_maskfeat_hog, operand(images, "images"), out, cell_size, bins, window)


def _maskfeat_hog(source: Operand, out: Any, cell_size: int, bins: int, window: int | None) -> Any:
    cell = arguments.integer(cell_size, "cell_size", highest=MAX_BLOCK_SIDE)
    bins = arguments.integer(bins, "bins", highest=MAX_BINS)
    side = 1 if window is None else arguments.integer(window, "window", 2, MAX_BLOCK_SIDE)
    view = channels_last(source, resolve_axis(source.view.ndim, None, "images"), "images", any_numbers=True)
    *leading, rows, columns, _ = view.shape
    if min(rows, columns) < (least := max(cell, 2)):
        raise ValueError(
            f"the last two axes of images must be at least {least}x{least}, got shape {source.view.shape}; "
            "colours go before the rows and columns"
        )

    def fill(target: View) -> None:
        with cell_histograms(source, view, CellSpec((cell, cell), bins, sobel=True, window=side)) as means:
            source.backend.unit_cells(means, LEAST_NORM / cell**2, target)

    return produce(source, out, (*leading, bins, rows // cell, columns // cell), np.float32, fill)
