"""Images of any dtype and layout, brought to the form that the HOG kernels read."""

import contextlib

import numpy as np
from numba import prange

from visionops.cpu.runtime.kernels import Array, In, Out, Strided, helper, kernel, next_task, workers_for
from visionops.scalar import pixel_values

_RUN = 1 << 15  # items in a task


def converted(*parts: Array) -> contextlib.AbstractContextManager[Array]:
    """Lend the result of `to_pixels`. There is one part, since this back end's budget mixes no sizes."""
    (images,) = parts
    return contextlib.nullcontext(to_pixels(images))


def to_pixels(images: Array) -> Array:
    """Return (images, rows, columns, channels) as contiguous uint8, or as float32 on the scale 0..255."""
    if images.dtype == np.uint8 and images.flags.c_contiguous:
        return images
    if images.dtype == np.float16:  # Numba has no float16 on the CPU
        images = images.astype(np.float32, order="C")
    out = np.empty(images.shape, np.uint8 if images.dtype == np.uint8 else np.float32)
    floating = images.dtype.kind == "f"
    scale = 255.0 if floating else 255 / np.iinfo(images.dtype).max
    invalid = np.zeros(1, np.bool_)
    workers = workers_for(images.size // _RUN)
    if images.flags.c_contiguous:
        _convert_flat(workers, images.reshape(-1), scale, floating, out.reshape(-1), invalid)
    else:
        _convert_strided(workers, images, scale, floating, out, invalid)
    if invalid[0]:
        raise ValueError(pixel_values.bad_pixels_message(f"values from {np.min(images):g} to {np.max(images):g}"))
    return out


@helper
def _scaled(value: float, scale: float, floating: bool) -> tuple[np.float32, bool]:
    """Return a pixel on the scale 0..255, and whether it is out of range. In float64, k/255 gives back k."""
    valid = (value >= pixel_values.LOWEST_FLOAT_PIXEL) & (value <= pixel_values.HIGHEST_FLOAT_PIXEL)
    scaled = np.float32(np.float64(value) * scale)
    scaled = scaled if scaled > np.float32(0) else np.float32(0)
    return (scaled if scaled < np.float32(255) else np.float32(255)), floating & (not valid)


@kernel
def _convert_flat(queue: Out, workers: int, values: In, scale: float, floating: bool, out: Out, invalid: Out) -> None:
    """A task is a run of items."""
    for _ in prange(workers):
        _convert_runs(queue, values, scale, floating, out, invalid)


@helper
def _convert_runs(queue: Array, values: Array, scale: float, floating: bool, out: Array, invalid: Array) -> None:
    while True:
        start = next_task(queue) * _RUN
        if start >= len(values):
            return
        source, target = values[start : start + _RUN], out[start : start + _RUN]
        any_bad = False
        for i in range(len(source)):
            target[i], bad = _scaled(source[i], scale, floating)
            any_bad |= bad
        if any_bad:
            invalid[0] = True


@kernel
def _convert_strided(
    queue: Out, workers: int, images: Strided, scale: float, floating: bool, out: Out, invalid: Out
) -> None:
    """A task is a row of an image."""
    for _ in prange(workers):
        _convert_rows(queue, images, scale, floating, out, invalid)


@helper
def _convert_rows(queue: Array, images: Array, scale: float, floating: bool, out: Array, invalid: Array) -> None:
    count, rows, columns, channels = images.shape
    while True:
        image, row = divmod(next_task(queue), rows)
        if image >= count:
            return
        source, target = images[image, row], out[image, row]
        any_bad = False
        for channel in range(channels):
            for x in range(columns):
                if out.itemsize == 1:
                    target[x, channel] = source[x, channel]
                else:
                    target[x, channel], bad = _scaled(source[x, channel], scale, floating)
                    any_bad |= bad
        if any_bad:
            invalid[0] = True
