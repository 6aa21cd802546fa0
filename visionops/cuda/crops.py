"""Grey crops on the GPU."""

import numpy as np

from visionops import frames, rules
from visionops.arguments import Pair
from visionops.cuda.runtime import Items, Work, blocks_for, cuda, device_function, kernel
from visionops.cuda.sampling import RUN_ITEMS, WEIGHT_ITEMS, blend, border_run, read_taps, taps, write_taps
from visionops.cuda.scalars import float32, int32, uint32
from visionops.pyramid import Table
from visionops.view import Pointer

frame_at = device_function(frames.frame_at)

_THREADS = 128


@kernel
def _plan(
    table: Items, source_rows: int, source_columns: int, rows: int32, columns: int32, runs: Items, weights: Items
) -> None:
    """A thread works out the taps of one row or column of one crop."""
    crop, index = cuda.blockIdx.x, cuda.blockIdx.y * _THREADS + cuda.threadIdx.x
    if index < rows + columns:
        frame = frame_at(table, crop)
        place, source, level = frame.top + index, source_rows, frame.level_rows
        if index >= rows:
            column = rows + columns - 1 - index if frame.mirrored else index - rows
            place, source, level = frame.left + column, source_columns, frame.level_columns
        run = taps(border_run(place, level, rules.EDGE)[0], source, level, rules.AREA)
        write_taps(runs, weights, crop * (rows + columns) + index, run)


@kernel
def _sample(
    pixels: Items,
    table: Items,
    runs: Items,
    weights: Items,
    source_rows: int,
    source_columns: int,
    rows: int32,
    columns: int32,
    channels: int32,
    out: Items,
) -> None:
    """A thread makes one pixel."""
    crop, index = cuda.blockIdx.x, cuda.blockIdx.y * _THREADS + cuda.threadIdx.x
    if index < rows * columns:
        row = int32(uint32(index) // uint32(columns))
        down = read_taps(runs, weights, crop * (rows + columns) + row)
        across = read_taps(runs, weights, crop * (rows + columns) + rows + index - row * columns)
        row_items = source_columns * channels
        at = (frame_at(table, crop).image * source_rows + down.first) * row_items + across.first * channels
        grey = blend(pixels, at, row_items, channels, down, across)
        if channels > 1:
            red, green = grey, blend(pixels, at + 1, row_items, channels, down, across)
            blue = blend(pixels, at + 2, row_items, channels, down, across)
            grey = cuda.fma((red - green) + (blue - green), float32(1 / 3), green)  # in the CPU's order
        out[crop * rows * columns + index] = int32(grey + float32(0.5))


def crops(work: Work, pixels: Pointer, image_shape: tuple[int, ...], table: Table, shape: Pair) -> Pointer:
    """Return a uint8 crop of packed (rows, columns, channels) images for each frame in `table`."""
    count, sides, area = len(table), sum(shape), shape[0] * shape[1]
    placed, sizes = work.upload(table), (*image_shape[:2], *shape)
    tables = work.allocate(RUN_ITEMS * count * sides, np.int32), work.allocate(WEIGHT_ITEMS * count * sides, np.float32)
    _plan.launch(work, (count, blocks_for(sides, _THREADS)), _THREADS, placed, *sizes, *tables)
    out = work.allocate(count * area, np.uint8)
    grid = (count, blocks_for(area, _THREADS))
    _sample.launch(work, grid, _THREADS, pixels, placed, *tables, *sizes, image_shape[2], out)
    return out
