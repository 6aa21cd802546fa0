"""Grey crops on the CPU, through the same row sampler as the pyramid."""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy.typing import DTypeLike

from visionops.cpu import sampling
from visionops.cpu.runtime.access import store
from visionops.cpu.runtime.kernels import Array, In, Out, helper, kernel, next_task, next_worker, scratch, workers_for
from visionops.cpu.runtime.simd import LANES, floor, fma
from visionops.geometry import crop_regions
from visionops.geometry.scan_plan import AREA_SAMPLING, Sampling, Table
from visionops.support.arguments import Pair

crop_region_at = helper(crop_regions.crop_region_at)


class _Job(NamedTuple):
    crops: int
    source_rows: int
    source_columns: int
    channels: int
    rows: int
    columns: int
    rounded: bool


def crops(pixels: Array, table: Table, shape: Pair, dtype: DTypeLike = np.uint8) -> Array:
    """Return what `cut_crops` makes, in a new array."""
    out = np.empty((len(table), *shape), dtype)
    cut_crops(pixels, table, out)
    return out


def cut_crops(images: Array, table: Table, out: Array) -> None:
    """Fill contiguous `out` with a crop of converted images for each region: the mean of their channels.

    Crops are a multiple of 8 pixels wide.
    """
    job = _Job._make((len(table), *images.shape[1:], *out.shape[1:], out.dtype.kind == "u"))
    workers = workers_for(len(table) // 4)
    taps = sampling.table_length(job.columns, job.source_columns, int(table[:, 2].min(initial=job.source_columns)))
    lines = scratch(workers, sampling.line_length(job.source_columns, job.channels))
    tables = scratch(workers, taps, np.int32), scratch(workers, taps)
    _crops(workers, images.ravel(), table.ravel(), job, AREA_SAMPLING, lines, *tables, out.ravel())


@kernel
def _crops(
    queue: Out,
    workers: int,
    pixels: In,
    table: In,
    job: _Job,
    rule: Sampling,
    lines: Out,
    offsets: Out,
    weights: Out,
    out: Out,
) -> None:
    """A task is a crop."""
    for _ in prange(workers):
        mine = next_worker(queue)
        _sample_crops(queue, pixels, table, job, rule, lines[mine], offsets[mine], weights[mine], out)


@helper
def _sample_crops(
    queue: Array,
    pixels: Array,
    table: Array,
    job: _Job,
    rule: Sampling,
    line: Array,
    offsets: Array,
    weights: Array,
    out: Array,
) -> None:
    row_items = job.source_columns * job.channels
    while True:
        crop = next_task(queue)
        if crop >= job.crops:
            return
        region = crop_region_at(table, crop, crop_regions.CROP_FIELDS)
        columns = sampling.plan_columns(
            offsets, weights, region.left, job.columns, job.source_columns, region.level_columns, job.channels, rule
        )
        image, ahead = region.image * job.source_rows * row_items, job.source_rows // region.level_rows + 1
        for row in range(job.rows):
            level_row = sampling.border_run(region.top + row, region.level_rows, rule.border)[0]
            run = sampling.taps(level_row, job.source_rows, region.level_rows, rule.resampling)
            sampling.blend_rows(pixels, image, row_items, run, ahead, columns, line)
            start = (crop * job.rows + row) * job.columns
            for x in range(0, job.columns, LANES):
                if job.channels == 1:
                    grey = sampling.blend_grey(line, columns, x)
                else:
                    red, green, blue, _ = sampling.blend_channels(line, columns, x)
                    # In this order BGR gives the same bits, and so does grey that was saved as colour.
                    grey = fma((red - green) + (blue - green), 1 / 3, green)
                store(out, start + x, floor(grey + 0.5) if job.rounded else grey)
            for x in range(job.columns // 2 * region.mirrored):
                left, right = start + x, start + job.columns - 1 - x
                out[left], out[right] = out[right], out[left]
