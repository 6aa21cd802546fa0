"""Grey crops on the GPU."""

import numpy as np

from visionops.cuda.runtime.kernels import Ptr, blocks_for, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, int32, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.cuda.sampling import MOST_REACH, Run, border_run, new_table, run_at, sample, taps, write_run
from visionops.geometry import crop_regions, scan_plan
from visionops.geometry.scan_plan import Table
from visionops.scalar import borders, resampling
from visionops.structures.device_memory import DeviceView, Pointer
from visionops.support.arguments import Pair

crop_region_at = device_function(crop_regions.crop_region_at)
_most_taps = device_function(resampling.most_taps)

FIELDS = crop_regions.CROP_FIELDS + 3  # a region is followed by the first pixel, the rows and the columns of its image
_THREADS = 128
_RUN = 2


def with_sources(table: Table, sources: Table) -> Table:
    """Return the kernels' table of regions. `sources` has a row for each image, or the first of several like ones."""
    if len(sources) > 1:
        return np.hstack([table, sources[table[:, 0]]])
    out, (_, rows, columns) = np.empty((len(table), FIELDS), np.int64), sources[0].tolist()
    out[:, :-3], out[:, -3], out[:, -2:] = table, table[:, 0] * (rows * columns), (rows, columns)
    return out


@device_function
def _source_of(table: Ptr, crop: int) -> tuple[int, int, int]:
    after = (crop + 1) * FIELDS
    return table[after - 3], table[after - 2], table[after - 1]


@kernel
def _plan(table: Ptr, rows: int32, columns: int32, runs: Ptr, weights: Ptr) -> None:
    """A thread works out the taps of one row or column of one crop."""
    crop, index = cuda.blockIdx.x, cuda.blockIdx.y * _THREADS + cuda.threadIdx.x
    if index < rows + columns:
        region, (_, source_rows, source_columns) = crop_region_at(table, crop, FIELDS), _source_of(table, crop)
        place, source, level = region.top + index, source_rows, region.level_rows
        if index >= rows:
            column = rows + columns - 1 - index if region.mirrored else index - rows
            place, source, level = region.left + column, source_columns, region.level_columns
        run = taps(border_run(place, level, borders.EDGE)[0], source, level, resampling.AREA)
        reach = max(_most_taps(source_rows, region.level_rows), _most_taps(source_columns, region.level_columns), 2)
        reach = reach if reach <= min(MOST_REACH, source_rows, source_columns) else 0
        write_run(runs, weights, crop * (rows + columns) + index, run, reach, source)


@device_function
def _grey(pixels: Ptr, image: int, row_items: int32, channels: int, down: Run, across: Run) -> float32:
    if down.reach == 2:
        red, green, blue = sample(pixels, image, row_items, channels, 2, down, across)
    elif down.reach == 3:
        red, green, blue = sample(pixels, image, row_items, channels, 3, down, across)
    elif down.reach == 4:
        red, green, blue = sample(pixels, image, row_items, channels, 4, down, across)
    else:
        red, green, blue = sample(pixels, image, row_items, channels, 0, down, across)
    return cuda.fma((red - green) + (blue - green), float32(1 / 3), green)  # in the CPU's order


@kernel
def _sample(
    pixels: Ptr,
    table: Ptr,
    runs: Ptr,
    weights: Ptr,
    rows: int32,
    columns: int32,
    channels: int32,
    out: Ptr,
) -> None:
    """A thread makes two pixels of a column."""
    crop, index = cuda.blockIdx.x, uint32(cuda.blockIdx.y * _THREADS + cuda.threadIdx.x)
    top, column = int32(index // uint32(columns)) * _RUN, int32(index % uint32(columns))
    first, _, source_columns = _source_of(table, crop)
    image, row_items, entry = first * channels, int32(source_columns * channels), crop * (rows + columns)
    across = run_at(runs, weights, entry + rows + column)
    for row in range(top, min(top + _RUN, rows)):
        down = run_at(runs, weights, entry + row)
        if channels == 3:
            grey = _grey(pixels, image, row_items, 3, down, across)
        else:
            grey = _grey(pixels, image, row_items, 1, down, across)
        out[(crop * rows + row) * columns + column] = int32(grey + float32(0.5))


def queue_crops(scope: StreamScope, images: DeviceView, table: Pointer, count: int, shape: Pair, out: Pointer) -> None:
    """As `cut_crops`, for `count` rows of `with_sources` that are on the device."""
    sides = sum(shape)
    runs = new_table(scope, count * sides)
    _plan.launch(scope, (count, blocks_for(sides, _THREADS)), _THREADS, table, *shape, *runs)
    grid = (count, blocks_for(blocks_for(shape[0], _RUN) * shape[1], _THREADS))
    _sample.launch(scope, grid, _THREADS, images.pointer, table, *runs, *shape, images.shape[3], out)


def cut_crops(images: DeviceView, table: Table, out: DeviceView) -> None:
    """Fill contiguous uint8 `out` with a crop of converted images for each region: the mean of their channels."""
    with StreamScope(images.stream) as scope:
        regions = scope.upload(with_sources(table, scan_plan.sources((images.shape[1:3],))))
        queue_crops(scope, images, regions, len(table), (out.shape[1], out.shape[2]), out.pointer)
