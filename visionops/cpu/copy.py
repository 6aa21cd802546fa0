"""Copying between layouts on the CPU."""

import contextlib

import numpy as np

from visionops.cpu.gather import gather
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
    own = np.empty(array.shape, array.dtype)
    copy(array, own)
    return own


def packed(view: Array) -> contextlib.AbstractContextManager[Array]:
    """Lend `view` in C order."""
    return contextlib.nullcontext(contiguous(view))


def temporary(like: Array, shape: tuple[int, ...]) -> contextlib.AbstractContextManager[Array]:
    """Lend a contiguous float32 array."""
    return contextlib.nullcontext(np.empty(shape, np.float32))
