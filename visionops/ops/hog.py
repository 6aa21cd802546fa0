"""HOG block descriptors."""

import functools
import math
from typing import Any

import numpy as np

from visionops.geometry import planning
from visionops.geometry.scan_plan import Table
from visionops.ops.dispatch.arrays import Operand, operand
from visionops.ops.dispatch.outputs import produce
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


def window_blocks(source: Operand, image: View, spec: HogSpec, padding: Pair, corners: Table, out: View) -> None:
    """Fill `out` with a grid of blocks for each window, at (top, left) `corners` of a batch of one image."""
    grids = planning.grids_at_corners(image.shape[1:3], spec, out.shape[1:3], padding, corners, source.backend.BUDGET)
    source.backend.hog_blocks(image, grids, 1, out)


def pixel_votes(
    source: Operand, image: View, spec: HogSpec, before: Pair, after: Pair, votes: Any, slots: Any
) -> tuple[Any, Any]:
    """Return each pixel's two votes and two bins, in `votes` and `slots` if those are arrays that fit."""
    if spec.bins > 256:
        raise ValueError(f"bins are returned as uint8, so there may be at most 256, got {spec.bins}")
    image = entry(image, 0)
    shape = (before[0] + image.shape[0] + after[0], before[1] + image.shape[1] + after[1], 2)
    made = []

    def fill(own_votes: View) -> None:
        fill_slots = functools.partial(source.backend.pixel_votes, image, spec, *before, own_votes)
        made.append(produce(source, _fitting(slots, shape, np.uint8), shape, np.uint8, fill_slots))

    return produce(source, _fitting(votes, shape, np.float32), shape, np.float32, fill), made[0]


def _fitting(given: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    view = None if given is None else operand(given, "an output").view
    return given if view is not None and (view.shape, view.dtype) == (shape, dtype) else None
