"""Softmax and its logarithm."""

import functools
import math
from typing import Any

import numpy as np

from visionops.geometry.index_maps import map_axes
from visionops.ops.dispatch.arrays import Operand, operand, require_numbers
from visionops.ops.dispatch.outputs import produce, result_order
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import Order, View, in_order, is_contiguous, permuted
from visionops.support import arguments, dtypes

Axes = int | tuple[int, ...] | None


@untraced
def softmax(x: Any, axis: Axes = -1, *, out: Any = None) -> Any:
    """Return ``exp(x) / sum(exp(x))`` over `axis`, without overflow.

    Parameters
    ----------
    x
        On the host or a GPU. Floats keep their dtype and are summed in at least float32. Bool and integers of up to
        16 bits give float32, and wider ones float64.
    axis
        One axis, a tuple of adjacent ones, or None for all.
    out
        An array of the result's shape and dtype, on the same device. It may be `x`.

    Returns
    -------
    An array of the kind and shape of `x`. -inf gives exactly 0. A slice that is all -inf, or that holds +inf or NaN,
    is all NaN.

    Examples
    --------
    >>> softmax([1000.0, 1001.0]).round(4).tolist()
    [0.2689, 0.7311]
    """
    return repeated(_softmax, operand(x, "x"), out, axis, False)


@untraced
def log_softmax(x: Any, axis: Axes = -1, *, out: Any = None) -> Any:
    """Return the logarithm of `softmax`, which stays finite where softmax underflows.

    Examples
    --------
    >>> log_softmax([0.0, -200.0]).tolist()
    [0.0, -200.0]
    """
    return repeated(_softmax, operand(x, "x"), out, axis, True)


def _softmax(source: Operand, out: Any, axis: Axes, log: bool) -> Any:
    require_numbers(source, "x", real=True)
    shape, dtype, backend = source.view.shape, source.view.dtype, source.backend
    lines, axes = _lines(shape, *_span(axis, len(shape)), result_order(source, out))
    view, floating = permuted(source.view, axes), dtypes.kind(dtype) == "f"

    def fill(target: View) -> None:
        if floating and is_contiguous(view):
            backend.softmax(view, lines, log, target)
        else:
            backend.const(view, map_axes(view.shape, view.strides, dtype.itemsize), target)
            backend.softmax(target, lines, log, target)

    return produce(
        source, out, shape, dtype if floating else np.result_type(dtype, np.float32), fill, in_place=True, axes=axes
    )


@functools.lru_cache(maxsize=256)
def _lines(shape: tuple[int, ...], start: int, stop: int, axes: Order) -> tuple[tuple[int, int, int], Order]:
    """Return the items before, along and after the span. `axes` gives way to C order if it takes the span apart."""
    places = sorted(axes.index(axis) for axis in range(start, stop)) if axes else []
    if places and places[-1] - places[0] < len(places):
        shape, start, stop = in_order(shape, axes), places[0], places[-1] + 1
    else:
        axes = None
    return (math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])), axes


def _span(axis: Axes, rank: int) -> tuple[int, int]:
    """Return the first of the axes, and the one after the last."""
    if axis is None:
        return 0, rank
    if not rank:
        raise ValueError("x must have at least one axis, got a scalar")
    if not isinstance(axis, (tuple, list)):
        first = arguments.integer(axis, "axis", -rank, rank - 1) % rank
        return first, first + 1
    axes = sorted([arguments.integer(one, "axis", -rank, rank - 1) % rank for one in axis])
    if not axes or axes != list(range(axes[0], axes[0] + len(axes))):
        raise ValueError(f"axis must name adjacent axes, each once, got {axis} for {rank} axes")
    return axes[0], axes[-1] + 1
