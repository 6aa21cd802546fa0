"""Padding and cropping."""

import functools
from typing import Any

import numpy as np

from visionops.geometry.index_maps import Mapping, map_axes
from visionops.ops.dispatch.arrays import Operand, operand, require_numbers
from visionops.ops.dispatch.outputs import produce, result_order
from visionops.ops.dispatch.repeats import repeated
from visionops.ops.dispatch.tracing import untraced
from visionops.ops.dispatch.views import Order, in_order
from visionops.ops.values import NUMBERS, one_item
from visionops.scalar import borders
from visionops.support import arguments
from visionops.support.arguments import MAX_BYTES
from visionops.support.dtypes import DType


@untraced
def pad(x: Any, pad_width: Any, mode: str = "constant", *, value: complex = 0, out: Any = None) -> Any:
    """Pad an array, bit for bit as `numpy.pad` does.

    Parameters
    ----------
    x
        Bool or numbers of any rank, on the host or a GPU.
    pad_width
        ``(before, after)`` for each axis, or one pair or one integer for all, or a dict of either by axis. A width may
        exceed the axis. A negative one crops, before any padding.
    mode
        ``"constant"``, ``"edge"``, ``"reflect"``, ``"symmetric"`` or ``"wrap"``.
    value
        The constant. For integers and bool it must be a whole number that the dtype holds.
    out
        An array of the result's shape and dtype, on the same device.

    Examples
    --------
    >>> pad([1, 2, 3], (2, 1), "reflect").tolist(), pad([1, 2, 3], (-1, 2), value=9).tolist()
    ([3, 2, 1, 2, 3, 2], [2, 3, 9, 9])
    """
    return repeated(_pad, operand(x, "x"), out, pad_width, mode, value)


def _pad(source: Operand, out: Any, pad_width: Any, mode: str, value: complex) -> Any:
    require_numbers(source, "x")
    view = source.view
    if not isinstance(mode, str) or mode not in borders.BORDERS:
        raise ValueError(f"mode must be one of {', '.join(borders.BORDERS)}, got {mode!r}")
    if not isinstance(value, NUMBERS):
        raise TypeError(f"value must be one number, got {type(value).__name__}")
    if value and mode != "constant":
        raise ValueError(f"value is only for mode 'constant', got {value} with mode {mode!r}")
    dtype = view.dtype
    fill = one_item(value, dtype)
    try:
        widths = np.asarray(_by_axis(pad_width, view.ndim) if isinstance(pad_width, dict) else pad_width)
    except ValueError as error:
        raise ValueError(f"pad_width must give (before, after) for axes of x, got {pad_width!r}: {error}") from None
    if widths.dtype.kind not in "iu" and widths.size:
        raise TypeError(f"pad_width must hold integers of at most 64 bits, got {pad_width!r}")
    axes, table = result_order(source, out), (widths.shape, widths.dtype, widths.tobytes())
    shape, mapping = _plan(view.shape, view.strides, dtype.itemsize, mode, axes, *table)
    return produce(
        source,
        out,
        shape,
        dtype,
        lambda target: source.backend.pad(view, mapping, fill, target, out is None),
        axes=axes,
    )


def _by_axis(pad_width: dict[int, Any], rank: int) -> list[tuple[int, int]]:
    widths = [(0, 0)] * rank
    for axis, width in pad_width.items():
        widths[arguments.integer(axis, "an axis", -rank, rank - 1)] = arguments.pair(
            width, "a width", -MAX_BYTES, MAX_BYTES
        )
    return widths


@functools.lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    itemsize: int,
    mode: str,
    axes: Order,
    form: tuple[int, ...],
    dtype: DType,
    data: bytes,
) -> tuple[tuple[int, ...], Mapping]:
    """The last three describe the array of widths, which itself cannot be a key."""
    given = np.frombuffer(data, dtype).reshape(form)
    try:
        widths = tuple(map(tuple, np.broadcast_to(given, (len(shape), 2)).tolist())) if shape else ()
    except ValueError:
        raise ValueError(
            f"pad_width must be one integer, one (before, after) pair, or a pair for each of the {len(shape)} axes; "
            f"got {given.tolist()}"
        ) from None
    for axis, (length, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        if length + before + after < 0:
            raise ValueError(f"pad_width crops more than axis {axis} has: ({before}, {after}) on {length} items")
        if mode != "constant" and length + min(before, 0) + min(after, 0) <= 0 < length + before + after:
            raise ValueError(f"mode {mode!r} needs an item to repeat, but axis {axis} of {shape} is left with none")
    padded = arguments.shape([length + sum(width) for length, width in zip(shape, widths, strict=True)], itemsize)
    return padded, map_axes(
        in_order(shape, axes), in_order(strides, axes), itemsize, in_order(widths, axes), borders.BORDERS.index(mode)
    )
