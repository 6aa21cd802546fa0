"""Finding the rows, columns and channels of the images that a caller passes."""

from types import EllipsisType

import numpy as np

from visionops.ops.dispatch.arrays import Operand, require_numbers
from visionops.ops.dispatch.views import View, permuted, restride
from visionops.support import arguments, dtypes
from visionops.support.arguments import MAX_SIDE

ChannelAxis = int | EllipsisType | None

PIXEL_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "float16", "float32", "float64")))


def resolve_axis(rank: int, channel_axis: ChannelAxis, name: str) -> int | None:
    """Return the channel axis counted from zero, or None for grey. ``...`` means that none was given."""
    if rank < 2:
        raise ValueError(f"{name} must be an array with rows and columns, got {rank} axes")
    if channel_axis is ...:
        if rank > 2:
            raise ValueError(
                f"{name} has {rank} axes, so channel_axis is needed: -1 for channels last, -3 for channels first, "
                "or None for a batch of grey images"
            )
        return None
    if channel_axis is None:
        return None
    if rank == 2:
        raise ValueError(f"channel_axis needs at least 3 axes, but {name} has 2; leave it out for a grey image")
    return arguments.integer(channel_axis, "channel_axis", -rank, rank - 1) % rank


def channels_last(images: Operand, axis: int | None, name: str, any_numbers: bool = False) -> View:
    """Return a view shaped (..., rows, columns, channels), after checking the dtype and the size."""
    view = images.view
    if any_numbers:
        require_numbers(images, name, real=True)
        if axis is not None and not view.shape[axis]:
            raise ValueError(f"{name} must have at least one channel, got shape {view.shape}")
    elif view.dtype not in PIXEL_DTYPES:
        raise TypeError(
            f"{name} must be uint8, uint16, float16, float32 or float64, got {dtypes.name(view.dtype)}; "
            "convert whole numbers of 0..255 to uint8"
        )
    if axis is None:
        view = restride(view, (*view.shape, 1), (*view.strides, view.dtype.itemsize))
    elif axis != view.ndim - 1:
        view = permuted(view, (*range(axis), *range(axis + 1, view.ndim), axis))
    if max(view.shape[-3:-1]) > MAX_SIDE:
        raise ValueError(
            f"{name} may be at most {MAX_SIDE} pixels a side, got {arguments.size_text(view.shape[-3:-1])}"
        )
    return view


def require_grey_or_rgb(images: Operand, view: View, channel_axis: ChannelAxis) -> None:
    """`view` is what `channels_last` gave."""
    if view.shape[-1] not in (1, 3):
        raise ValueError(
            f"images must have 1 or 3 channels, got {view.shape[-1]} on axis {channel_axis} of {images.view.shape}; "
            "check channel_axis, or slice off an alpha channel"
        )


def photos(images: Operand, batched: bool, name: str) -> View:
    """Return grey, RGB or RGBA images, channels first or last, as (N, rows, columns, 1 or 3)."""
    shape = images.view.shape[batched:]
    if len(shape) == 2 and not (batched and shape[-1] in (1, 3, 4)):
        axis = None
    elif len(shape) == 3 and shape[-1] in (1, 3, 4):
        axis = 2 + batched
    elif len(shape) == 3 and shape[0] in (1, 3, 4):
        axis = 0 + batched
    else:
        need = "a batch of images" if batched else "one image"
        other = "detect takes one image" if batched else "detect_batch takes several"
        raise ValueError(
            f"{name} must be {need}, grey or with 1, 3 or 4 channels first or last, "
            f"got shape {images.view.shape}; {other}"
        )
    view = channels_last(images, axis, name)
    if batched and view.shape[-1] != 4:
        return view
    count, step = (view.shape[0], view.strides[0]) if batched else (1, 0)
    return restride(view, (count, *view.shape[-3:-1], min(view.shape[-1], 3)), (step, *view.strides[-3:]))
