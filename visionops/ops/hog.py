"""HOG block descriptors."""

import math
from typing import Any

import numpy as np

from visionops.arguments import Pair
from visionops.ops.arrays import Operand, View, operand
from visionops.ops.images import ChannelAxis, channels_last, resolve_axis
from visionops.ops.outputs import produce
from visionops.spec import HogSpec, require_spec


def hog_blocks(images: Any, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """Compute the normalised HOG blocks of Dalal and Triggs (2005), in OpenCV's arithmetic.

    Parameters
    ----------
    images
        Grey or three-channel images with any leading batch axes, on the host or a GPU. uint8 and uint16 span
        their range and floats span 0..1.
    spec
        The geometry and normalisation.
    channel_axis
        Needed above two axes. None means a batch of grey images.
    out
        A float32 array of the result's shape, on the same device.

    Returns
    -------
    float32, shaped (..., block rows, block columns, ``spec.block_length``), of the same kind as `images`.

    Raises
    ------
    ValueError
        If an image is smaller than a block, or a float pixel is NaN or outside -0.5..1.5. A GPU is not waited
        for, so there such a pixel gives NaN in the blocks that it touches.

    Examples
    --------
    >>> hog_blocks(np.zeros((5, 128, 64, 3), np.uint8), channel_axis=-1).shape
    (5, 15, 7, 36)
    """
    source, view = _read(images, spec, channel_axis)
    return padded_blocks(source, view, spec, (0, 0), out)


def hog(images: Any, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ...) -> Any:
    """Compute `hog_blocks`, and flatten each image's blocks into one descriptor.

    Examples
    --------
    >>> hog(np.zeros((128, 64), np.uint8)).shape
    (3780,)
    """
    source, view = _read(images, spec, channel_axis)
    shape = (*view.shape[:-3], math.prod(spec.block_grid(view.shape[-3:-1])) * spec.block_length)
    return produce(source, None, shape, np.float32, lambda out: source.backend.hog_blocks(view, spec, (0, 0), out))


def padded_blocks(source: Operand, view: View, spec: HogSpec, padding: Pair, out: Any = None) -> Any:
    """Return the blocks of (..., rows, columns, channels) `view`, mirrored outward by `padding`."""
    rows, columns = view.shape[-3:-1]
    shape = (*view.shape[:-3], *spec.block_grid((rows + 2 * padding[0], columns + 2 * padding[1])), spec.block_length)

    def fill(target: View) -> None:
        source.backend.hog_blocks(view, spec, padding, target)

    return produce(source, out, shape, np.float32, fill, may_fail=view.dtype.kind == "f" and not source.on_gpu)


def _read(images: Any, spec: HogSpec, channel_axis: ChannelAxis) -> tuple[Operand, View]:
    require_spec(spec)
    source = operand(images, "images")
    view = channels_last(source, resolve_axis(source.view.ndim, channel_axis, "images"), "images")
    if view.shape[-1] not in (1, 3):
        raise ValueError(
            f"images must have 1 or 3 channels, got {view.shape[-1]} on axis {channel_axis} of {source.view.shape}; "
            "check channel_axis, or slice off an alpha channel"
        )
    return source, view
