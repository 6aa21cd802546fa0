"""Felzenszwalb's HOG."""

from typing import Any

import numpy as np

from visionops.ops.cells import as_batch
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import View, reshape
from visionops.ops.images import ChannelAxis, channels_last, resolve_axis
from visionops.scalar.felzenszwalb import CHANNELS, LEAST_CELLS, cell_count
from visionops.structures.spec import MAX_BLOCK_SIDE
from visionops.support import arguments


@untraced
def fhog(images: Any, cell_size: int = 8, *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """Compute the HOG of Felzenszwalb et al. (2010), as dlib's ``extract_fhog_features`` does.

    Parameters
    ----------
    images
        Grey or RGB images with any leading batch axes, on the host or a GPU. uint8 and uint16 span their range and
        floats span 0..1.
    cell_size
        The side of a cell, in pixels.
    channel_axis
        Needed above two axes. None means a batch of grey images.
    out
        A float32 array of the result's shape, on the same device.

    Returns
    -------
    float32, shaped (..., rows, columns, 31), of the same kind as `images`. An axis has its length over `cell_size`
    in cells, rounded to nearest, less the two at its ends. The channels are 18 signed directions, 9 unsigned ones,
    and the gradient's strength under each of the cell's 4 normalisations.

    Raises
    ------
    ValueError
        If an axis has under three cells, or a float pixel is NaN or outside -0.5..1.5. A GPU is not waited for, so
        there such a pixel gives NaN in the cells about it.

    Examples
    --------
    >>> fhog(np.zeros((5, 128, 64, 3), np.uint8), channel_axis=-1).shape
    (5, 14, 6, 31)
    """
    return repeated(_fhog, operand(images, "images"), out, cell_size, channel_axis)


def _fhog(source: Operand, out: Any, cell_size: int, channel_axis: ChannelAxis) -> Any:
    cell = arguments.integer(cell_size, "cell_size", highest=MAX_BLOCK_SIDE)
    view = channels_last(source, resolve_axis(source.view.ndim, channel_axis, "images"), "images")
    *leading, rows, columns, channels = view.shape
    if channels not in (1, 3):
        raise ValueError(
            f"images must have 1 or 3 channels, got {channels} on axis {channel_axis} of {source.view.shape}; "
            "check channel_axis, or slice off an alpha channel"
        )
    if min(rows, columns) < (least := LEAST_CELLS * cell - cell // 2):
        raise ValueError(
            f"the image is too small: it must be at least {least}x{least} to hold {LEAST_CELLS} cells a side, "
            f"got {rows}x{columns}"
        )
    each = (cell_count(rows, cell) - 2, cell_count(columns, cell) - 2, CHANNELS)

    def fill(target: View) -> None:
        with as_batch(source, view) as batch:
            source.backend.fhog(batch, cell, reshape(target, (batch.shape[0], *each)))

    may_fail = view.dtype.kind == "f" and not source.on_gpu
    return produce(source, out, (*leading, *each), np.float32, fill, may_fail=may_fail)
