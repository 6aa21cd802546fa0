"""Images of any dtype and layout, brought to the form that the HOG kernels read."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from visionops.cuda.copy import THREADS
from visionops.cuda.indexing import divide, locate, merged_axes, reciprocal, strided_parameters
from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.replay import Replay
from visionops.cuda.runtime.scalars import float32, float64, int32, uint8, uint16
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.stretch import stretches
from visionops.scalar import pixel_values
from visionops.structures.device_memory import DeviceView, Pointer, contiguous_view

stretched = device_function(pixel_values.stretched)

_BYTE, _FLOAT = np.dtype(np.uint8), np.dtype(np.float32)
_LOWEST, _HIGHEST = float64(pixel_values.LOWEST_FLOAT_PIXEL), float64(pixel_values.HIGHEST_FLOAT_PIXEL)


class _Stretching(NamedTuple):
    table: Ptr  # a black and a gain for each image
    image_pixels: int  # 0 for no stretching
    inverse: int


_UNSTRETCHED = _Stretching(Pointer(0, _FLOAT), 0, 0)


@kernel
def _convert(
    images: Ptr,
    first: int,
    count: int,
    channels: int32,
    skip: int,
    scale: float,
    floating: bool,
    out: Ptr,
    invalid: Ptr,
    stretching: _Stretching,
    rank: int32,
    axes: tuple[int, ...],
) -> None:
    """A thread scales one pixel. If a channel is out of range all become NaN, so that none can hide it."""
    index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    if index < count:
        read, _ = locate(first + index, rank, axes)
        valid = True
        for channel in range(channels):
            if isinstance(images[read], uint8):  # only its layout changes
                out[index * channels + channel] = images[read + channel * skip]
                continue
            value = float64(images[read + channel * skip])
            if isinstance(images[read], uint16) and stretching.image_pixels:
                at = 2 * divide(index, stretching.image_pixels, stretching.inverse)[0]
                black, gain = stretching.table[at], stretching.table[at + 1]
                value = float64(stretched(images[read + channel * skip], black, gain))
            valid = valid and (not floating or _LOWEST <= value <= _HIGHEST)
            out[index * channels + channel] = min(max(float32(value * scale), float32(0)), float32(255))
        if not valid:
            invalid[0] = 1
            for channel in range(channels):
                out[index * channels + channel] = float32(math.nan)


@functools.lru_cache(maxsize=64)
def _reading(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[tuple[Any, ...], ...]:
    """Return the kernel's arguments for a layout: those before its results, and those after."""
    *steps, skip = (stride // dtype.itemsize for stride in strides)
    scale = 255.0 if dtype.kind == "f" else 255 / np.iinfo(dtype).max
    return (shape[-1], skip, scale, dtype.kind == "f"), strided_parameters(merged_axes(shape[:-1], steps, steps))


def _queue(scope: StreamScope, images: DeviceView, first: int, count: int, out: Pointer, *rest: Any) -> None:
    """Convert `count` pixels from `first` on."""
    before, after = _reading(*images[1:4])
    args = (images.pointer, first, count, *before, out, *rest, *after)
    _convert.launch(scope, (blocks_for(count, THREADS), 1), THREADS, *args)


def _pixel_dtype(images: DeviceView) -> np.dtype[Any]:
    return _BYTE if images.dtype == _BYTE else _FLOAT


def _new_pixels(scope: StreamScope, like: DeviceView, count: int) -> Pointer:
    return scope.allocate(count * like.shape[-1], _pixel_dtype(like))


def to_pixels(scope: StreamScope, images: DeviceView, first: int, count: int) -> Pointer:
    """Return `count` images from `first` on as contiguous uint8, or as float32 on the scale 0..255.

    `images` is shaped (..., rows, columns, channels).
    """
    rows, columns, channels = images.shape[-3:]
    if images.dtype == _BYTE and images.contiguous:
        return images.pointer.after(first * rows * columns * channels)
    out = _new_pixels(scope, images, count * rows * columns)
    _queue(
        scope, images, first * rows * columns, count * rows * columns, out, scope.allocate(1, np.int64), _UNSTRETCHED
    )
    return out


def _stretching(scope: StreamScope, images: DeviceView) -> _Stretching:
    if images.dtype != np.uint16:
        return _UNSTRETCHED
    pixels = images.shape[1] * images.shape[2]
    return _Stretching(stretches(scope, images), pixels, reciprocal(pixels))


def _count(images: DeviceView) -> int:
    return math.prod(images.shape[:-1])


def _joined(scope: StreamScope, parts: tuple[DeviceView, ...], invalid: Pointer) -> Pointer:
    """Queue the conversion of all parts, end to end."""
    at = out = _new_pixels(scope, parts[0], sum(map(_count, parts)))
    for part in parts:
        if part.dtype == _BYTE and part.contiguous:
            scope.copy_bytes(part.address, at.address, part.size)
        else:
            _queue(scope, part, 0, _count(part), at, invalid, _stretching(scope, part))
        at = at.after(part.size)
    return out


@functools.lru_cache(maxsize=16)
def _replay(layout: tuple[Any, ...]) -> Replay:
    return Replay()


@contextlib.contextmanager
def converted(*parts: DeviceView) -> Iterator[DeviceView]:
    """Lend (N, rows, columns, channels) images as `to_pixels` gives them, or several such parts as one row of pixels.

    uint16 ones are stretched first. Bad pixels raise at the block's end.
    """
    first = parts[0]
    shape = (1, 1, sum(map(_count, parts)), first.shape[-1]) if parts[1:] else first.shape
    with StreamScope(first.stream) as scope:
        scope.require_uncaptured("waits for the GPU")
        invalid, flag = scope.host_flag()
        try:
            if parts[1:]:
                out = _joined(scope, parts, invalid)
            elif (replay := _replay(first[1:])).recorded:
                out = Pointer(replay.recorded.queue(scope, first.address, invalid.address), _pixel_dtype(first))
            else:
                with replay.recording(first, contiguous_view(invalid, (1,), first.stream)):
                    out = _joined(scope, parts, invalid)
            yield contiguous_view(out, shape, first.stream)
        finally:  # their NaN may have raised a less telling error
            scope.wait()
            if flag[0]:
                raise ValueError(pixel_values.bad_pixels_message("a value outside that range")) from None
