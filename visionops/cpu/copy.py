"""Copying between layouts on the CPU."""

import contextlib

import numpy as np
from numpy.typing import DTypeLike

from visionops.cpu.gather import gather
from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.kernels import Array
from visionops.geometry.index_maps import map_axes
from visionops.support import dtypes


def copy(source: Array, target: Array) -> None:
    """Copy between arrays of one shape and dtype, in any layouts."""
    if not target.flags.c_contiguous:
        np.copyto(target, source)
        return
    mapping = map_axes(source.shape, source.strides, source.itemsize)
    word = dtypes.UNSIGNED[mapping.word]
    gather(source, word, mapping, np.empty(0, word), target.ravel().view(word), True)


def contiguous(array: Array) -> Array:
    """Return `array` in C order, copied if need be."""
    if array.flags.c_contiguous:
        return array
    if array.dtype == np.uint8 and array.ndim in (3, 4) and array.shape[-1] == 3:  # such as BGR seen as RGB
        return to_pixels(array if array.ndim == 4 else array[None]).reshape(array.shape)
    own = np.empty(array.shape, array.dtype)
    copy(array, own)
    return own


def packed(view: Array) -> contextlib.AbstractContextManager[Array]:
    """Lend `view` in C order."""
    return contextlib.nullcontext(contiguous(view))


def temporary(like: Array, shape: tuple[int, ...], dtype: DTypeLike) -> contextlib.AbstractContextManager[Array]:
    """Lend a contiguous array."""
    return contextlib.nullcontext(np.empty(shape, dtype))


def download(view: Array) -> Array:
    """It is on the host already."""
    return view
