"""The multi-scale scan on the GPU. Only the hits come back to the host."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops import rules
from visionops.cuda import hits, hog, windows
from visionops.cuda.layout import Layout, lay_out
from visionops.cuda.pixels import packed
from visionops.cuda.runtime import Kept, Work
from visionops.model import Model
from visionops.pyramid import Chunk, Plan
from visionops.view import DeviceView, Pointer


class _Tables(NamedTuple):
    """All that a chunk's kernels read, but for the pixels."""

    layout: Layout
    scorers: list[tuple[int, windows.Scorer]]  # with its index, for each model that has windows here
    owner: Work


def _tables(work: Work, chunk: Chunk, models: Sequence[Model]) -> _Tables:
    pairs = enumerate(zip(models, chunk.windows, strict=True))
    scorers = [(index, windows.scorer(work, model, grid)) for index, (model, grid) in pairs if grid.count]
    return _Tables(lay_out(work, chunk.grid), scorers, work)


@functools.lru_cache(maxsize=16)
def _kept_tables(device: int, chunk: Chunk, models: tuple[Model, ...]) -> _Tables:
    """For a scan of one chunk, making these again would take longer than using them."""
    with Kept(device) as work:
        return _tables(work, chunk, models)


def scan(
    images: DeviceView, plan: Plan, models: Sequence[Model], thresholds: Sequence[float]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Return, for each model, the rising indices and the margins of its hits on (N, rows, columns, channels)."""
    total, channels = images.shape[0], images.shape[3]
    model_keys = total * max(plan.counts)
    Work(images.stream).reserve(hog.BUDGET.chunk_bytes * 9 // 8)
    kept = _kept_tables(images.stream.device, plan.chunks[0], tuple(models)) if len(plan.chunks) == 1 else None

    def run_chunk(work: Work, pixels: Pointer, first: int, count: int, chunk: Chunk, found: hits.HitList) -> None:
        layout, scorers, _ = kept or _tables(work, chunk, models)
        plane = count * chunk.grid.blocks
        planes = work.allocate(plane * chunk.grid.spec.block_length, np.float32)
        hog.fill_grid(work, pixels, count, channels, layout, hog.Target(planes, chunk.grid.blocks, 1, plane))
        for index, scorer in scorers:
            keys = (index * model_keys + first * plan.counts[index] + chunk.first[index], plan.counts[index])
            windows.append_hits(work, planes, count, scorer, thresholds[index], found, keys)

    def run(found: hits.HitList) -> None:
        for first in range(0, total, plan.batch):
            count = min(plan.batch, total - first)
            with Work(images.stream) as batch:
                pixels = packed(batch, images, first, count, found.invalid)
                for chunk in plan.chunks:
                    with Work(images.stream) as work:
                        run_chunk(work, pixels, first, count, chunk, found)

    keys, margins, invalid = hits.collect(images.stream, run)
    if invalid:
        raise ValueError(rules.bad_pixels_message("a value outside that range"))
    if len(models) == 1:
        return [(keys, margins)]
    bounds = np.searchsorted(keys, np.arange(len(models) + 1) * model_keys).tolist()
    return [
        (keys[start:stop] - index * model_keys, margins[start:stop])
        for index, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]
