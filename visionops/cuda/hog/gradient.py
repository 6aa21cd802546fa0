"""From an image to the gradients of all its levels, in one launch. Only much-shrunk levels are ever stored."""

import functools
from typing import Any

import numpy as np

from visionops.cuda.hog.tables import GRADIENT_COLUMNS, GRADIENT_ROWS, GridTables, Subtile, subtile_at
from visionops.cuda.runtime import access
from visionops.cuda.runtime.kernels import Ptr, cuda, device_function, kernel, libdevice
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import Colour, blend, run_at, sample
from visionops.geometry.scan_plan import Grid
from visionops.scalar import orientation, resampling
from visionops.structures.device_memory import Pointer

arctangent = device_function(orientation.arctangent)
opencv_position = device_function(orientation.position_finder(libdevice.fmaf_rn))
split_vote = device_function(orientation.vote_splitter(libdevice.floorf))
wrapped_bins = device_function(orientation.wrapped_bins)

_DIVISION_GUARD, _TINY = float32(2.0**-52), float32(2.0**-100)
_ROWS, _COLUMNS = GRADIENT_ROWS + 2, GRADIENT_COLUMNS + 2
_PLANE = _ROWS * _COLUMNS
_PLANES = 3 * _PLANE
_BANDS = 2  # the threads that share a column
_THREADS = _BANDS * _COLUMNS
_SHRINKERS = _ROWS // 2  # the thread blocks that share a subtile


@kernel
def _shrink(
    pixels: Ptr,
    subtiles: Ptr,
    last_subtile: int,
    runs: Ptr,
    weights: Ptr,
    image_items: int,
    channels: int32,
    image_shrunk: int,
    shrunk: Ptr,
) -> None:
    """A thread makes one channel of two pixels. In one thread block, such a subtile would outlast all the others."""
    subtile = subtile_at(subtiles, last_subtile - uint32(cuda.blockIdx.x) // _SHRINKERS)
    # The next subtile makes the rim that they share.
    rows = subtile.rows + 2 if subtile.rows <= GRADIENT_ROWS else GRADIENT_ROWS
    columns = subtile.columns + 2 if subtile.columns <= GRADIENT_COLUMNS else GRADIENT_COLUMNS
    item = cuda.threadIdx.x
    x = int32(uint32(item) // uint32(3)) if channels == 3 else item
    if x < columns:
        across = run_at(runs, weights, subtile.column_taps + x)
        origin = cuda.blockIdx.y * image_items + (subtile.source + across.first - x) * channels + item
        row_items = subtile.source_columns * channels
        for y in range(cuda.blockIdx.x & (_SHRINKERS - 1), rows, _SHRINKERS):
            down = run_at(runs, weights, subtile.row_taps + y)
            pixel = cuda.blockIdx.y * image_shrunk + subtile.shrunk + y * (subtile.pitch + 2)
            at = origin + down.first * row_items
            if channels == 3:  # a constant saves working out three addresses in four
                shrunk[pixel * 3 + item] = blend(pixels, at, row_items, 3, down, across)
            else:
                shrunk[pixel + item] = blend(pixels, at, row_items, 1, down, across)


@device_function
def _tone(value: float32, rounded: bool, gamma: bool) -> float32:
    if rounded:
        value = libdevice.floorf(value + float32(0.5))
    if not gamma:
        return value
    # A correctly rounded root. The library's takes these steps too, but branches for values that no pixel has.
    inverse = access.rough_inverse_root(max(value, _TINY))
    root = value * inverse
    return cuda.fma(cuda.fma(-root, root, value), inverse * float32(0.5), root)


@device_function
def _stored(shrunk: Ptr, pixel: int, channels: int) -> Colour:
    at, skip = pixel * channels, channels // 3
    return shrunk[at], shrunk[at + skip], shrunk[at + 2 * skip]


@device_function
def _fill_column(source: Any, subtile: Subtile, x: int32, band: int32, channels: int, reach: int, planes: Ptr) -> None:
    pixels, image, row_items, runs, weights, shrunk, image_shrunk, rounded, gamma = source
    across = run_at(runs, weights, subtile.column_taps + x)
    y, stop = int32(band * (_ROWS // _BANDS)), int32(min((band + 1) * (_ROWS // _BANDS), subtile.rows + 2))
    while y < stop:
        if reach:
            values = sample(
                pixels, image, row_items, channels, reach, run_at(runs, weights, subtile.row_taps + y), across
            )
        else:
            values = _stored(shrunk, image_shrunk + subtile.shrunk + y * (subtile.pitch + 2) + x, channels)
        for channel in range(channels):
            planes[uint32(y * _COLUMNS + x) + channel * _PLANE] = _tone(values[channel], rounded, gamma)
        y = int32(y + 1)


@device_function
def _fill(source: Any, subtile: Subtile, x: int32, band: int32, channels: int, planes: Ptr) -> None:
    reach = run_at(source[3], source[4], subtile.row_taps).reach
    if reach == 2:
        _fill_column(source, subtile, x, band, channels, 2, planes)
    elif reach == 3:
        _fill_column(source, subtile, x, band, channels, 3, planes)
    elif reach == 4:
        _fill_column(source, subtile, x, band, channels, 4, planes)
    elif reach == 1:
        _fill_column(source, subtile, x, band, channels, 1, planes)
    else:
        _fill_column(source, subtile, x, band, channels, 0, planes)


@device_function
def squared_length(dx: float32, dy: float32) -> float32:
    """The products cannot be fused: rounding each, as the CPU does, decides which channel is strongest."""
    return libdevice.fmul_rn(dx, dx) + libdevice.fmul_rn(dy, dy)


@device_function
def _difference(planes: Ptr, above: int) -> tuple[float32, float32, float32]:
    dx = planes[above + _COLUMNS + 1] - planes[above + _COLUMNS - 1]
    dy = planes[above + 2 * _COLUMNS] - planes[above]
    return dx, dy, squared_length(dx, dy)


@device_function
def _position(dx: float32, dy: float32, period: float32, turn: float32, exact: bool, scale: float32) -> float32:
    """Return the orientation in bins, from 0 at the centre of the first."""
    if exact:
        position = opencv_position(dx, dy, scale)
        position = position - period if position >= period else position
    else:
        across, down = abs(dx), abs(dy)
        angle = arctangent(min(across, down) * access.rough_inverse(max(across, down) + _DIVISION_GUARD))
        angle = float32(0.25) - angle if down > across else angle
        angle = float32(0.5) - angle if dx < float32(0) else angle
        position = (period - angle * turn if dy < float32(0) else angle * turn) - float32(0.5)
    position = position + period if position < float32(0) else position
    # The sum can round up to a whole period. The same test keeps a NaN within the histogram.
    return position if position < period else float32(0)


@kernel
def _gradients(
    pixels: Ptr,
    subtiles: Ptr,
    runs: Ptr,
    weights: Ptr,
    image_items: int,
    channels: int32,
    image_shrunk: int,
    shrunk: Ptr,
    rounded: bool,
    gamma: bool,
    period: float32,
    turn: float32,
    exact: bool,
    scale: float32,
    image_pixels: int,
    out: Ptr,
) -> None:
    """A thread block resamples one subtile into shared memory; a thread owns half a column."""
    planes, pair = cuda.shared.array(_PLANES, float32), cuda.local.array(2, float32)
    # Small levels have the most taps a pixel, so they start first.
    subtile, image = subtile_at(subtiles, cuda.gridDim.x - 1 - cuda.blockIdx.x), cuda.blockIdx.y
    x, band = int32(cuda.threadIdx.x & (_COLUMNS - 1)), int32(uint32(cuda.threadIdx.x) // _COLUMNS)
    start, row_items = image * image_items + subtile.source * channels, int32(subtile.source_columns * channels)
    source = (pixels, start, row_items, runs, weights, shrunk, image * image_shrunk, rounded, gamma)
    if x < subtile.columns + 2:
        if channels == 3:
            _fill(source, subtile, x, band, 3, planes)
        else:
            _fill(source, subtile, x, band, 1, planes)
    cuda.syncthreads()

    if x >= min(subtile.columns, GRADIENT_COLUMNS):
        return
    late, top = x >= int32(subtile.tie_column), band * (GRADIENT_ROWS // _BANDS)
    at = 2 * (image * image_pixels + subtile.pixel + top * subtile.pitch + x)
    above = uint32(top * _COLUMNS + x + 1)
    stop = uint32(min(top + GRADIENT_ROWS // _BANDS, subtile.rows) * _COLUMNS)
    while above < stop:
        dx, dy, energy = _difference(planes, above)
        if channels == 3:
            for channel in range(1, 3):
                other_dx, other_dy, other = _difference(planes, above + channel * _PLANE)
                if (other > energy) | (late & (other == energy)):
                    dx, dy, energy = other_dx, other_dy, other
        pair[0], pair[1] = access.rough_root(energy), _position(dx, dy, period, turn, exact, scale)
        access.write(out, at, pair, 0, 2)
        at, above = at + 2 * subtile.pitch, uint32(above + _COLUMNS)


_gradients.most_registers = 56  # as many thread blocks as shared memory allows


def gradients(scope: StreamScope, pixels: Pointer, images: int, channels: int, tables: GridTables) -> Pointer:
    """Return a pair for each pixel of the grid's tiles: its magnitude, and its position among the bins."""
    sizes, (rows, columns) = tables.sizes, tables.grid.image_shape
    out = scope.allocate(2 * images * sizes.pixels, np.float32)
    shrunk = scope.allocate(images * sizes.shrunk * channels, np.float32) if sizes.shrunk else out
    source = (*tables.taps, rows * columns * channels, channels, sizes.shrunk, shrunk)
    # Even with no such level it is compiled, so that a larger image never waits for that.
    blocks, threads = (sizes.shrunk_subtiles * _SHRINKERS, images), _COLUMNS * channels
    _shrink.launch(scope, blocks, threads, pixels, tables.subtiles, sizes.gradient_subtiles - 1, *source)
    args = (pixels, tables.subtiles, *source, *_arithmetic(tables.grid), sizes.pixels, out)
    _gradients.launch(scope, (sizes.gradient_subtiles, images), _THREADS, *args)
    return out


@functools.lru_cache(maxsize=64)
def _arithmetic(grid: Grid) -> tuple[Any, ...]:
    spec, rounded = grid.spec, grid.sampling.resampling == resampling.OPENCV_LINEAR
    turn = spec.bins * (1.0 if spec.signed else 2.0)
    return rounded, spec.gamma, float(spec.bins), turn, orientation.rounding_shows(spec), orientation.bin_scale(spec)
