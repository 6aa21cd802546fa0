"""From an image to the gradients of all its levels, in one launch. The levels themselves are never stored."""

import math

import numpy as np

from visionops import rules
from visionops.cuda.layout import REGION_FIELDS, SAMPLED_COLUMNS, SAMPLED_ROWS, Layout, owner, piece_at, region_at
from visionops.cuda.runtime import Items, Work, blocks_for, cuda, device_function, kernel, libdevice
from visionops.cuda.sampling import RUN_ITEMS, WEIGHT_ITEMS, blend, border_run, read_taps, tap_weight, taps, write_taps
from visionops.cuda.scalars import float32, int32, uint32
from visionops.pyramid import PIECE_FIELDS, Grid
from visionops.view import Pointer

arctangent = device_function(rules.arctangent)
opencv_position = device_function(rules.position_finder(libdevice.fmaf_rn))

_DIVISION_GUARD = float32(2.0**-52)
_THREADS = 256
_PLANE = SAMPLED_ROWS * SAMPLED_COLUMNS
_PLANES = 3 * _PLANE
_ROW_STEP = _THREADS // SAMPLED_COLUMNS


@kernel
def _plan(
    pieces: Items,
    regions: Items,
    rows: int,
    columns: int,
    resampling: int32,
    border: int32,
    runs: Items,
    weights: Items,
) -> None:
    """A thread works out the taps of one row or column of a piece, with a neighbour at each end."""
    piece, region = piece_at(pieces, cuda.blockIdx.y), region_at(regions, cuda.blockIdx.y)
    entry = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if entry < region.rows + 2:
        position, source, target = piece.top + entry - 1, rows, piece.level_rows
    else:
        position, source, target = piece.left + entry - region.rows - 3, columns, piece.level_columns
    if entry < region.rows + region.columns + 4:
        run = taps(border_run(position, target, border)[0], source, target, resampling)
        write_taps(runs, weights, region.taps + entry, run)


@device_function
def _blend_two(pixels: Items, at: int, below: int, right: int, down: rules.Taps, across: rules.Taps) -> float32:
    first = cuda.fma(down.tail, float32(pixels[at + below]), down.head * float32(pixels[at]))
    second = cuda.fma(down.tail, float32(pixels[at + right + below]), down.head * float32(pixels[at + right]))
    return cuda.fma(across.tail, second, across.head * first)


@device_function
def _blend_colour(
    pixels: Items, at: int, row_items: int, down: rules.Taps, across: rules.Taps
) -> tuple[float32, float32, float32]:
    if down.length <= 2 and across.length <= 2:
        below, right = row_items if down.length == 2 else 0, 3 if across.length == 2 else 0
        return (
            _blend_two(pixels, at, below, right, down, across),
            _blend_two(pixels, at + 1, below, right, down, across),
            _blend_two(pixels, at + 2, below, right, down, across),
        )
    a = b = c = float32(0)
    for x in range(across.length):
        p = q = r = float32(0)
        item = at + 3 * x
        for y in range(down.length):
            weight = tap_weight(down, y)
            p = cuda.fma(weight, float32(pixels[item]), p)
            q = cuda.fma(weight, float32(pixels[item + 1]), q)
            r = cuda.fma(weight, float32(pixels[item + 2]), r)
            item += row_items
        weight = tap_weight(across, x)
        a, b, c = cuda.fma(weight, p, a), cuda.fma(weight, q, b), cuda.fma(weight, r, c)
    return a, b, c


@device_function
def _tone(value: float32, rounded: bool, gamma: bool) -> float32:
    if rounded:
        value = libdevice.floorf(value + float32(0.5))
    return libdevice.fsqrt_rn(value) if gamma else value


@device_function
def _difference(tile: Items, at: int) -> tuple[float32, float32, float32]:
    dx = tile[uint32(at + 1)] - tile[uint32(at - 1)]
    dy = tile[uint32(at + SAMPLED_COLUMNS)] - tile[uint32(at - SAMPLED_COLUMNS)]
    # These products cannot be fused: rounding each, as OpenCV does, decides which channel is strongest.
    return dx, dy, libdevice.fmul_rn(dx, dx) + libdevice.fmul_rn(dy, dy)


@device_function
def _position(dx: float32, dy: float32, period: float32, turn: float32, exact: bool, scale: float32) -> float32:
    """Return the orientation in bins, from 0 at the centre of the first."""
    if exact:
        position = opencv_position(dx, dy, scale)
        position = position - period if position >= period else position
    else:
        across, down = abs(dx), abs(dy)
        angle = arctangent(libdevice.fast_fdividef(min(across, down), max(across, down) + _DIVISION_GUARD))
        angle = float32(0.25) - angle if down > across else angle
        angle = float32(0.5) - angle if dx < float32(0) else angle
        position = (period - angle * turn if dy < float32(0) else angle * turn) - float32(0.5)
    position = position + period if position < float32(0) else position
    # The sum can round up to a whole period. The same test keeps a NaN within the histogram.
    return position if position < period else float32(0)


@kernel
def _gradients(
    pixels: Items,
    pieces: Items,
    regions: Items,
    count: int32,
    runs: Items,
    weights: Items,
    image_items: int,
    row_items: int,
    colour: bool,
    rounded: bool,
    gamma: bool,
    period: float32,
    turn: float32,
    exact: bool,
    scale: float32,
    image_pixels: int,
    magnitudes: Items,
    positions: Items,
) -> None:
    """A thread block resamples one tile into shared memory; a thread owns every fourth row of a column."""
    tile = cuda.shared.array(_PLANES, float32)
    # Small levels have the most taps a pixel, so they start first.
    number = cuda.gridDim.x - 1 - cuda.blockIdx.x
    index = owner(regions, REGION_FIELDS, count, number, 0)
    piece, region = piece_at(pieces, index), region_at(regions, index)
    number = uint32(number - region.gradient_tile)
    tiles_across = uint32(uint32(region.columns + SAMPLED_COLUMNS - 3) // uint32(SAMPLED_COLUMNS - 2))
    top = int32(number // tiles_across * (SAMPLED_ROWS - 2))
    x, first_y = (int32(cuda.threadIdx.x & (SAMPLED_COLUMNS - 1)), int32(uint32(cuda.threadIdx.x) // SAMPLED_COLUMNS))
    column = int32(number % tiles_across * (SAMPLED_COLUMNS - 2) + x)
    rows = int32(min(SAMPLED_ROWS, region.rows + 2 - top))

    if column < region.columns + 2:
        across = read_taps(runs, weights, region.taps + region.rows + 2 + column)
        origin = cuda.blockIdx.y * image_items + across.first * (3 if colour else 1)
        y = first_y
        while y < rows:
            down = read_taps(runs, weights, region.taps + top + y)
            at, place = origin + down.first * row_items, uint32(y * SAMPLED_COLUMNS + x)
            if colour:
                a, b, c = _blend_colour(pixels, at, row_items, down, across)
                tile[place] = _tone(a, rounded, gamma)
                tile[place + _PLANE] = _tone(b, rounded, gamma)
                tile[place + 2 * _PLANE] = _tone(c, rounded, gamma)
            else:
                tile[place] = _tone(blend(pixels, at, row_items, 1, down, across), rounded, gamma)
            y = int32(y + _ROW_STEP)
    cuda.syncthreads()

    if x >= SAMPLED_COLUMNS - 2 or column >= region.columns:
        return
    late = piece.left + column >= piece.tie_column
    y = first_y
    out = cuda.blockIdx.y * image_pixels + region.pixel + (top + y) * region.columns + column
    while y < int32(rows - 2):
        centre = int32((y + 1) * SAMPLED_COLUMNS + x + 1)
        dx, dy, energy = _difference(tile, centre)
        if colour:
            for channel in range(1, 3):
                other_dx, other_dy, other = _difference(tile, centre + channel * _PLANE)
                if (other > energy) | (late & (other == energy)):
                    dx, dy, energy = other_dx, other_dy, other
        magnitudes[out] = math.sqrt(energy)
        positions[out] = _position(dx, dy, period, turn, exact, scale)
        out += _ROW_STEP * region.columns
        y = int32(y + _ROW_STEP)


def gradients(
    work: Work, pixels: Pointer, images: int, channels: int, grid: Grid, layout: Layout, table: Pointer
) -> tuple[Pointer, Pointer]:
    """Return the magnitude and the position among the bins for each pixel of the grid's pieces."""
    regions = table.after(layout.pieces * PIECE_FIELDS)
    runs = work.allocate(RUN_ITEMS * layout.taps, np.int32)
    weights = work.allocate(WEIGHT_ITEMS * layout.taps, np.float32)
    blocks = (blocks_for(layout.longest, _THREADS), layout.pieces)
    _plan.launch(work, blocks, _THREADS, table, regions, *grid.image_shape, *grid.sampling, runs, weights)

    magnitudes = work.allocate(2 * images * layout.pixels, np.float32)
    positions = magnitudes.after(images * layout.pixels)
    spec, (rows, columns) = grid.spec, grid.image_shape
    tables = (table, regions, layout.pieces, runs, weights)
    source = (rows * columns * channels, columns * channels, channels == 3)
    rounded = grid.sampling.resampling == rules.OPENCV_LINEAR
    turn = spec.bins * (1.0 if spec.signed else 2.0)
    arithmetic = (rounded, spec.gamma, float(spec.bins), turn, rules.rounding_shows(spec), rules.bin_scale(spec))
    args = (pixels, *tables, *source, *arithmetic, layout.pixels, magnitudes, positions)
    _gradients.launch(work, (layout.gradient_tiles, images), _THREADS, *args)
    return magnitudes, positions
