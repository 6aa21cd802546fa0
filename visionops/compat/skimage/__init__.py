"""A replacement for ``skimage.feature.hog`` that gives its numbers, on the host or a GPU."""

import math
from typing import Any

import numpy as np

from visionops.compat.skimage.glyphs import draw_cells
from visionops.ops.cells import cell_blocks, cell_histograms, cells_of
from visionops.ops.const import const
from visionops.ops.dispatch.arrays import operand
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import restride
from visionops.ops.images import channels_last, resolve_axis
from visionops.structures.spec import HogSpec
from visionops.support import dtypes


@untraced
def hog(
    image: Any,
    orientations: int = 9,
    pixels_per_cell: tuple[int, int] = (8, 8),
    cells_per_block: tuple[int, int] = (3, 3),
    block_norm: str = "L2-Hys",
    visualize: bool = False,
    transform_sqrt: bool = False,
    feature_vector: bool = True,
    *,
    channel_axis: int | None = None,
) -> Any:
    """Return scikit-image's HOG descriptor of one image, and with `visualize` a picture of it too.

    The arguments, shapes and dtypes are those of ``skimage.feature.hog``. Results are of the kind of `image`, on its
    device. For a batch, use `visionops.hog` with `HogSpec.from_skimage`.

    Examples
    --------
    >>> hog(np.zeros((128, 64)), cells_per_block=(2, 2), feature_vector=False).shape
    (15, 7, 2, 2, 9)
    """
    spec = HogSpec.from_skimage(orientations, pixels_per_cell, cells_per_block, block_norm, bool(transform_sqrt))
    source = operand(image, "image")
    if source.view.ndim < 2:
        missing = 2 - source.view.ndim
        source.view = restride(source.view, (1,) * missing + source.view.shape, (0,) * missing + source.view.strides)
    if source.view.ndim != (2 if channel_axis is None else 3):
        raise ValueError(
            f"image must have two spatial dimensions, got shape {source.view.shape}; a colour image needs "
            "channel_axis, and a batch needs visionops.hog"
        )
    view = channels_last(source, resolve_axis(source.view.ndim, channel_axis, "image"), "image", any_numbers=True)
    size = view.shape[:2]
    shape: tuple[int, ...] = (*spec.block_grid(size), *spec.cells, spec.bins)
    dtype = np.float32 if dtypes.kind(view.dtype) == "f" and view.dtype.itemsize <= 4 else np.float64
    features = source.empty((math.prod(shape),) if feature_vector else shape, dtype)
    with cell_histograms(source, view, cells_of(spec)) as cells:
        cell_blocks(source, cells, spec, features.view)
        if not np.any(visualize):
            return features.array
        picture = draw_cells(source.backend.download(cells)[0], spec.cell_shape, size)
    return features.array, const(picture, size, like=features.array)
