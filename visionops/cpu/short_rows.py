"""Short rows are slow to work out one by one, so where their words come from is listed once.

A list starts with the place in the row and the length of one run of adjacent words. Then comes each other word's
place and its offset in the source. What it leaves out is the constant.
"""

import functools

import numpy as np

from visionops.cpu.runs import VECTOR_BYTES, copy_run
from visionops.cpu.runtime.access import item, store
from visionops.cpu.runtime.kernels import Array, helper, keep_plain
from visionops.geometry.index_maps import Axis, Mapping
from visionops.scalar import borders

UNLISTED = np.empty(0, np.int64)
_MOST_ROW_BYTES = 2 << 10
_FEW_WORDS, _TINY_PLANE, _MOST_JOINED = 32, 200, 1024
_CONSTANT = -(2**62)


@functools.lru_cache(maxsize=64)
def list_rows(mapping: Mapping) -> tuple[Mapping, Array]:
    """Return the list for a row, or `UNLISTED`, and a mapping whose first axis is that row."""
    axes, unit, border = list(mapping.axes), mapping.unit, mapping.border
    length, before, source, stride = axes[0]
    run, offsets = (0, 0), np.arange(unit)
    # A plane's start and its borders cost more than vectors save on a few short rows.
    is_tiny = len(axes) > 1 and length * unit <= _FEW_WORDS and length * unit * axes[1].length <= _TINY_PLANE
    if stride == unit and source * unit * mapping.word >= VECTOR_BYTES and not is_tiny:
        if len(axes) == 1 or length * unit * mapping.word > _MOST_ROW_BYTES or (length - source) * unit > _FEW_WORDS:
            return mapping, UNLISTED
        run, offsets = (before * unit, source * unit), _offsets(axes.pop(0), border, offsets)
        offsets[run[0] : sum(run)] = _CONSTANT
    elif length * unit <= _FEW_WORDS:  # with no run worth a vector, inner axes are joined into one longer row
        while axes and len(offsets) * axes[0].length <= _MOST_JOINED:
            offsets = _offsets(axes.pop(0), border, offsets)
    else:
        return mapping, UNLISTED
    (places,), row = np.nonzero(offsets != _CONSTANT), Axis(len(offsets), 0, len(offsets), 0)
    return Mapping((row, *axes), 1, border, 0, mapping.word), np.append(run, np.stack([places, offsets[places]], 1))


def _offsets(axis: Axis, border: int, inner: Array) -> Array:
    """Return the offsets of the words along `axis`, given those within one of its steps."""
    index = np.arange(axis.length) - axis.before
    for outside in (*range(axis.before), *range(axis.before + axis.source, axis.length)):
        index[outside] = borders.border_run(outside - axis.before, axis.source, border)[0]
    return np.where(
        (index[:, None] < 0) | (inner == _CONSTANT), _CONSTANT, index[:, None] * axis.stride + inner
    ).ravel()


@helper
def has_constant(listed: Array, length: int) -> bool:
    """Whether a list leaves out some of a row of `length` words."""
    return bool(item(listed, 1) + len(listed) // 2 - 1 < length)


@helper
def copy_listed(
    words: Array, start: int, pitch: int, listed: Array, length: int, out: Array, at: int, count: int
) -> None:
    """Copy what is listed to `count` words in rows of `length`, whose sources lie `pitch` apart."""
    keep_plain()
    head, run, stop = item(listed, 0), item(listed, 1), at + count
    if run == length == pitch:
        run = length = count
    while at < stop:
        copy_run(words, start, out, at + head, run)
        i = 2
        while i < len(listed):
            store(out, at + item(listed, i), item(words, start + item(listed, i + 1)))
            i += 2
        start, at = start + pitch, at + length
