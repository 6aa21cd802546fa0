"""Contrast stretching for 16-bit images that use little of their range, as 10-bit, 12-bit and thermal sensors do."""

import contextlib

import numpy as np
from numba import prange

from visionops.cpu.copy import contiguous
from visionops.cpu.pixels import to_pixels
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_task, workers_for
from visionops.scalar import pixel_values

_stretched = helper(pixel_values.stretched)

_RUN = 1 << 17  # items in a task


def stretched(images: Array) -> Array:
    """Return (N, rows, columns, channels) images, each uint16 one spread over its range if it uses under half."""
    if images.dtype != np.uint16 or not images.size:
        return images
    down, across = map(pixel_values.sample_step, images.shape[1:3])
    blacks, gains = np.transpose([_black_and_gain(image[::down, ::across].ravel()) for image in images]).copy()
    if (gains == 1).all():
        return images
    rows = contiguous(images).reshape(len(images), -1)
    _stretch(workers_for(rows.size // _RUN), rows, blacks, gains, out := np.empty_like(rows))
    return out.reshape(images.shape)


def stretched_picture(pixels: Array) -> Array:
    """As `stretched`, for one grey or RGB image."""
    return stretched(np.atleast_3d(pixels)[None]).reshape(pixels.shape)


def _black_and_gain(samples: Array) -> tuple[np.float32, np.float32]:
    if not (samples % pixel_values.WIDENED_STEP).any():
        return pixel_values.black_and_gain(0, pixel_values.WHITE)
    samples, tail = np.sort(samples), len(samples) // pixel_values.TAIL
    least, most = pixel_values.fences(int(samples[tail]), int(samples[-1 - tail]))
    counted = samples[(samples >= least) & (samples <= most)]
    return pixel_values.black_and_gain(int(counted[0]), int(counted[-1]))


@kernel
def _stretch(queue: Out, workers: int, images: In, blacks: In, gains: In, out: Out) -> None:
    """A task is a run of one image's items."""
    for _ in prange(workers):
        _stretch_runs(queue, images, blacks, gains, out)


@helper
def _stretch_runs(queue: Array, images: Array, blacks: Array, gains: Array, out: Array) -> None:
    runs = (images.shape[1] + _RUN - 1) // _RUN
    while True:
        image, run = divmod(next_task(queue), runs)
        if image >= len(images):
            return
        source, target = images[image][run * _RUN :][:_RUN], out[image][run * _RUN :]
        black, gain = blacks[image], gains[image]
        for i in range(len(source)):
            target[i] = np.uint16(_stretched(source[i], black, gain))


def converted(*parts: Array) -> contextlib.AbstractContextManager[Array]:
    """Lend the pixels that a detector sees. There is one part, since this back end's budget mixes no sizes."""
    (images,) = parts
    return contextlib.nullcontext(to_pixels(stretched(images)))
