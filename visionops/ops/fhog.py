"""Felzenszwalb's HOG."""

from typing import Any

import numpy as np

from visionops.ops.cells import as_batch
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.views import View, reshape
from visionops.ops.images import ChannelAxis, channels_last, require_grey_or_rgb, resolve_axis
from visionops.scalar.felzenszwalb import CHANNELS, LEAST_CELLS, cell_count
from visionops.structures.spec import MAX_BLOCK_SIDE
from visionops.support import arguments


def fhog(images: Any, cell_size: int = 8, *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """`visionops.fhog`, for arrays."""
    return repeated(_fhog, operand(images, "images"), out, cell_size, channel_axis)


def _fhog(source: Operand, out: Any, cell_size: int, channel_axis: ChannelAxis) -> Any:
    cell = arguments.integer(cell_size, "cell_size", highest=MAX_BLOCK_SIDE)
    view = channels_last(source, resolve_axis(source.view.ndim, channel_axis, "images"), "images")
    require_grey_or_rgb(source, view, channel_axis)
    *leading, rows, columns, _ = view.shape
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
