"""Anti-aliased resizing."""

import math
from typing import Any

from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.views import View, reshape, restride
from visionops.ops.images import ChannelAxis, channels_last, resolve_axis
from visionops.support import arguments
from visionops.support.arguments import MAX_SIDE, Pair


def resize(images: Any, shape: Pair, *, channel_axis: ChannelAxis = ...) -> Any:
    """`visionops.resize`, for arrays."""
    return repeated(_resize, operand(images, "images"), None, shape, channel_axis)


def _resize(source: Operand, out: Any, shape: Pair, channel_axis: ChannelAxis) -> Any:
    size = arguments.pair(shape, "shape", highest=MAX_SIDE)
    rank = source.view.ndim
    axis = resolve_axis(rank, channel_axis, "images")
    view = channels_last(source, axis, "images")
    if 0 in view.shape[-3:-1]:
        raise ValueError(f"images must have at least one pixel, got shape {source.view.shape}")
    if math.prod(view.shape[-2:]) >= 2**30:
        raise ValueError(f"a row of images may hold under 2**30 values, got shape {source.view.shape}")
    if axis is not None and axis < rank - 2:
        # Planes are resized like grey images.
        view = channels_last(source, None, "images")
    resized = (*view.shape[:-3], *size, view.shape[-1])
    if axis is None or axis != rank - 2:
        result = resized if axis == rank - 1 else resized[:-1]
        return produce(source, out, result, view.dtype, lambda own: source.backend.resize(view, reshape(own, resized)))

    def fill(target: View) -> None:
        with source.backend.temporary(view, resized, view.dtype) as staged:
            source.backend.resize(view, staged)
            source.backend.copy(staged, restride(target, resized, (*target.strides[:-2], *target.strides[:-3:-1])))

    return produce(source, out, (*resized[:-2], resized[-1], size[1]), view.dtype, fill)
