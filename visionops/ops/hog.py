"""HOG block descriptors."""

import math
from typing import Any

import numpy as np

from visionops.geometry import planning
from visionops.geometry.scan_plan import Table
from visionops.ops.const import const
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.views import View, entry
from visionops.ops.features import KINDS
from visionops.ops.images import ChannelAxis, channels_last, require_grey_or_rgb, resolve_axis
from visionops.structures.spec import HogSpec, require_spec
from visionops.support.arguments import Pair


def hog_blocks(images: Any, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """`visionops.hog_blocks`, for arrays."""
    return describe(images, spec, channel_axis, out, flat=False)


def describe(images: Any, spec: HogSpec, channel_axis: ChannelAxis, out: Any, flat: bool) -> Any:
    """Return each image's grid of blocks or, if `flat`, those in one row."""
    kind = KINDS[require_spec(spec).method]
    source = operand(images, "images")
    view = channels_last(
        source, resolve_axis(source.view.ndim, channel_axis, "images"), "images", not kind.reads_pixels
    )
    if kind.reads_pixels:
        require_grey_or_rgb(source, view, channel_axis)
    each = (*spec.block_grid(view.shape[-3:-1]), spec.block_length)
    shape = (*view.shape[:-3], *((math.prod(each),) if flat else each))
    return kind.blocks(source, view, spec, shape, out)


def window_blocks(source: Operand, image: View, spec: HogSpec, shape: Pair, padding: Pair, corners: Table) -> Operand:
    """Return (N, *shape, n) blocks for the windows of a (1, rows, columns, channels) image at (top, left) `corners`."""
    blocks = source.empty((len(corners), *shape, spec.block_length), np.float32)
    grids = planning.grids_at_corners(image.shape[1:3], spec, shape, padding, corners, source.backend.BUDGET)
    source.backend.hog_blocks(image, grids, 1, blocks.view)
    return blocks


def pixel_votes(
    source: Operand, image: View, spec: HogSpec, before: Pair, after: Pair, votes: Any, slots: Any
) -> tuple[Any, Any]:
    """Return each pixel's two votes and two bins, in `votes` and `slots` if those are arrays that fit."""
    if spec.bins > 256:
        raise ValueError(f"bins are returned as uint8, so there may be at most 256, got {spec.bins}")
    image = entry(image, 0)
    shape = (before[0] + image.shape[0] + after[0], before[1] + image.shape[1] + after[1], 2)
    new = source.empty if votes is None and slots is None else source.temporary
    results = new(shape, np.float32), new(shape, np.uint8)
    source.backend.pixel_votes(image, spec, *before, results[0].view, results[1].view)
    return _deliver(results[0], votes), _deliver(results[1], slots)


def _deliver(result: Operand, given: Any) -> Any:
    view = None if given is None else operand(given, "an output").view
    if view is None or (view.shape, view.dtype) != (result.view.shape, result.view.dtype):
        return result.array
    return const(result.array, out=given)
