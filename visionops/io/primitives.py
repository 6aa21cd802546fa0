"""HOG and resizing as users call them: on arrays, on files and PIL images, and on lists of either."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from visionops.io.images import is_picture, read_image
from visionops.ops.dispatch.arrays import operand
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.fhog import fhog as fhog_array
from visionops.ops.hog import describe
from visionops.ops.images import ChannelAxis
from visionops.ops.resize import resize as resize_array
from visionops.structures.spec import HogSpec
from visionops.support.arguments import Pair


@untraced
def hog_blocks(images: Any, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """Compute the normalised HOG blocks of Dalal and Triggs (2005), in OpenCV's or scikit-image's arithmetic.

    Parameters
    ----------
    images
        Grey or three-channel images with any leading batch axes, on the host or a GPU. uint8 and uint16 span
        their range and floats span 0..1. For scikit-image's method, any real numbers in any number of channels are
        taken as they are. A path, a file's bytes or a PIL image is read as a viewer shows it. A list of those, or of
        host arrays, is a batch, whose images must have one size.
    spec
        The geometry and normalisation.
    channel_axis
        Needed for an array above two axes. None means a batch of grey images.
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
    if _needs_reading(images.__class__):
        images, channel_axis = _one_array(images, channel_axis)
    return describe(images, spec, channel_axis, out, False)


@untraced
def hog(images: Any, spec: HogSpec = HogSpec(), *, channel_axis: ChannelAxis = ...) -> Any:
    """Compute `hog_blocks`, and flatten each image's blocks into one descriptor.

    Examples
    --------
    >>> hog(Image.new("RGB", (64, 128))).shape
    (3780,)
    """
    if _needs_reading(images.__class__):
        images, channel_axis = _one_array(images, channel_axis)
    return describe(images, spec, channel_axis, None, True)


@untraced
def fhog(images: Any, cell_size: int = 8, *, channel_axis: ChannelAxis = ..., out: Any = None) -> Any:
    """Compute the HOG of Felzenszwalb et al. (2010), as dlib's ``extract_fhog_features`` does.

    Parameters
    ----------
    images
        Grey or RGB images with any leading batch axes, on the host or a GPU. uint8 and uint16 span their range and
        floats span 0..1. Files, PIL images and lists are taken as in `hog_blocks`.
    cell_size
        The side of a cell, in pixels.
    channel_axis
        Needed for an array above two axes. None means a batch of grey images.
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
    if _needs_reading(images.__class__):
        images, channel_axis = _one_array(images, channel_axis)
    return fhog_array(images, cell_size, channel_axis=channel_axis, out=out)


@untraced
def resize(images: Any, shape: Pair, *, channel_axis: ChannelAxis = ...) -> Any:
    """Resize images as the levels of a `Detector` are made.

    Along an axis that shrinks, a pixel is the mean of the area that it covers. Along one that grows, it is
    interpolated linearly between pixel centres. Values keep their scale, and integers are rounded to nearest.

    Parameters
    ----------
    images
        uint8, uint16 or float images with any number of channels and any leading batch axes. A path, a file's bytes
        or a PIL image is read as a viewer shows it. A list of those, or of host arrays, may hold any sizes.
    shape
        The new (rows, columns).
    channel_axis
        Needed for an array above two axes. None means a batch of grey images.

    Returns
    -------
    An array of the same kind, dtype and order of axes as `images`. A list gives one NumPy batch.

    Examples
    --------
    >>> resize(np.array([[0, 10, 20, 50]], np.uint8), (1, 2))
    array([[ 5, 35]], dtype=uint8)
    """
    if _needs_reading(images.__class__):
        if _is_list_of_images(images) and not _are_arrays_of_one_shape(images):
            return _resized_each(images, shape, channel_axis)
        images, channel_axis = _one_array(images, channel_axis)
    return resize_array(images, shape, channel_axis=channel_axis)


@functools.lru_cache(maxsize=64)
def _needs_reading(kind: Any) -> bool:
    """By type, which costs an array's call next to nothing."""
    return issubclass(kind, str | bytes | os.PathLike | Image.Image | list | tuple)


def _is_list_of_images(images: Any) -> bool:
    """Another list is one array, written out as rows."""
    return isinstance(images, list | tuple) and any(is_picture(one) or len(_shape(one)) > 1 for one in images)


def _are_arrays_of_one_shape(images: Sequence[Any]) -> bool:
    return not any(map(is_picture, images)) and len(set(map(_shape, images))) == 1


def _shape(image: Any) -> tuple[int, ...]:
    return tuple(getattr(image, "shape", ()))


def _one_array(images: Any, channel_axis: ChannelAxis) -> tuple[Any, ChannelAxis]:
    if is_picture(images):
        pixels = read_image(images)
        return pixels, _picture_axis(pixels.ndim == 3, channel_axis, pixels.ndim)
    if not _is_list_of_images(images):
        return images, channel_axis
    batch = _stacked([_pixels(image, index) for index, image in enumerate(images)], all(map(is_picture, images)))
    return batch, _picture_axis(batch.ndim == 4, channel_axis, batch.ndim) if is_picture(images[0]) else channel_axis


def _resized_each(images: Sequence[Any], shape: Pair, channel_axis: ChannelAxis) -> NDArray[Any]:
    """One at a time, so that a long list of files is never in memory at its full size."""
    resized = []
    for index, image in enumerate(images):
        one = _pixels(image, index)[None]
        axis = _picture_axis(one.ndim == 4, channel_axis, one.ndim) if is_picture(image) else channel_axis
        resized.append(resize_array(one, shape, channel_axis=axis)[0])
    return _stacked(resized, all(map(is_picture, images)))


def _pixels(image: Any, index: int) -> NDArray[Any]:
    source = operand(read_image(image) if is_picture(image) else image, f"images[{index}]")
    if source.on_gpu:
        raise TypeError(f"a list's images must be on the host, but images[{index}] is on {source.place}; stack them")
    return source.view


def _picture_axis(is_colour: bool, given: ChannelAxis, rank: int) -> int | None:
    """Files are grey or colour as they come, so a caller's channels last are right for both."""
    own = -1 if is_colour else None
    if not (isinstance(given, int | type(...) | None) and given in (..., own, -1, rank - is_colour)):
        raise ValueError(f"a file or a PIL image is read with its channels last; leave out channel_axis, got {given!r}")
    return own


def _stacked(arrays: list[NDArray[Any]], are_pictures: bool) -> NDArray[Any]:
    if are_pictures and any(array.ndim == 3 for array in arrays):
        arrays = [np.dstack([array] * 3) if array.ndim == 2 else array for array in arrays]
    first = arrays[0]
    for index, array in enumerate(arrays):
        if array.dtype != first.dtype:  # NumPy would widen the values, and leave them on different scales
            raise TypeError(
                f"images must have one dtype, but images[0] is {first.dtype} and images[{index}] {array.dtype}"
            )
        if array.shape != first.shape:
            raise ValueError(
                f"images must have one size and number of channels, but images[0] is shaped {first.shape} and "
                f"images[{index}] {array.shape}; resize gives a list one size"
            )
    return np.stack(arrays)
