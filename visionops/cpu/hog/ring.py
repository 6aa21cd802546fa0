"""Rows of a pyramid level, as planes of float32 in the ring that the gradient reads."""

import numpy as np

from visionops.cpu import sampling
from visionops.cpu.hog import fixed_point
from visionops.cpu.runtime.access import after, item, load_wide, prefetch, store, viewed
from visionops.cpu.runtime.kernels import Array, helper, keep_apart
from visionops.cpu.runtime.lanes import gather, load3
from visionops.cpu.runtime.simd import LANES, WIDE, Vec, joined, sqrt
from visionops.cpu.sampling import Columns
from visionops.scalar import resampling


@helper
def fill_row(
    pixels: Array,
    image: int,
    row_items: int,
    run: resampling.Taps,
    ahead: int,
    columns: Columns,
    channels: int,
    whole: bool,
    gamma: bool,
    line: Array,
    planes: Array,
) -> None:
    """Resample a row into one plane a channel, by way of `line`. `whole` asks for OpenCV's rule."""
    keep_apart()
    width = columns.width
    if columns.unscaled and run.length == 1:
        copy_row(pixels, image + run.first * row_items, row_items, columns, channels, gamma, planes)
    elif whole:
        narrow = viewed(after(line, 4), np.int16)  # what follows the lead is then aligned
        fixed_point.blend_rows(pixels, image, row_items, run, ahead, columns, narrow)
        if channels == 1:
            for x in range(0, width, WIDE):
                _put_grey(planes, x, fixed_point.blend_grey(narrow, columns, x), gamma)
        else:
            for x in range(0, width, WIDE):
                _put_colour(planes, width, x, fixed_point.blend_colour(narrow, columns, x), gamma)
    else:
        sampling.blend_rows(pixels, image, row_items, run, ahead, columns, line)
        if channels == 1:
            for x in range(0, width, WIDE):
                grey = joined(sampling.blend_grey(line, columns, x), sampling.blend_grey(line, columns, x + LANES))
                _put_grey(planes, x, grey, gamma)
        else:
            for x in range(0, width, WIDE):
                a, b = sampling.blend_channels(line, columns, x), sampling.blend_channels(line, columns, x + LANES)
                _put_colour(planes, width, x, _joined(a, b), gamma)


@helper
def copy_row(
    pixels: Array, row: int, row_items: int, columns: Columns, channels: int, gamma: bool, planes: Array
) -> None:
    """Do what `fill_row` does for an unscaled row, which starts at item `row`."""
    origin = row + columns.start - columns.lead
    for x in range(0, columns.width, WIDE):
        at = origin + item(columns.offsets, x)
        prefetch(pixels, at + row_items)
        # Offsets move by at most a pixel, so only a border breaks the run.
        if origin + item(columns.offsets, x + WIDE - 1) - at != (WIDE - 1) * channels:
            for k in range(2 * channels):
                channel, first = k >> 1, x + (k & 1) * LANES
                values = gather(pixels, origin + channel, columns.offsets, first)
                _put_grey(planes, channel * columns.width + first, values, gamma)
        elif channels == 1:
            _put_grey(planes, x, load_wide(pixels, at), gamma)
        else:
            _put_colour(planes, columns.width, x, _joined(load3(pixels, at), load3(pixels, at + 3 * LANES)), gamma)


@helper
def _joined(a: tuple[Vec, ...], b: tuple[Vec, ...]) -> tuple[Vec, Vec, Vec]:
    """A root of sixteen lanes can take as long as one of eight."""
    return joined(a[0], b[0]), joined(a[1], b[1]), joined(a[2], b[2])


@helper
def _put_grey(planes: Array, x: int, value: Vec, gamma: bool) -> None:
    store(planes, x, sqrt(value) if gamma else value)


@helper
def _put_colour(planes: Array, width: int, x: int, values: tuple[Vec, Vec, Vec], gamma: bool) -> None:
    a, b, c = values
    if gamma:
        a, b, c = sqrt(a), sqrt(b), sqrt(c)
    store(planes, x, a)
    store(planes, width + x, b)
    store(planes, 2 * width + x, c)
