"""Padding on the CPU."""

from visionops import dtypes
from visionops.axes import Mapping
from visionops.cpu.gather import gather
from visionops.cpu.kernel import Array


def pad(x: Array, mapping: Mapping, value: Array, out: Array, fresh: bool = True) -> None:
    """Fill contiguous `out` from `x`. `value` is the constant, as a host array of one item.

    `fresh` hints that `out` was only just allocated.
    """
    word = dtypes.UNSIGNED[mapping.word]
    gather(x, word, mapping, value.view(word), out.ravel().view(word), fresh)
