"""The multi-scale scan on the GPU. Only the hits come back to the host."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops import rules
from visionops.arguments import Pair
from visionops.cuda import hits, hog, windows
from visionops.cuda.layout import Layout, lay_out
from visionops.cuda.pixels import packed
from visionops.cuda.reuse import Kept, Replay
from visionops.cuda.runtime import Work
from visionops.model import Model
from visionops.pyramid import Chunk, Plan
from visionops.view import DeviceView, Pointer


@dataclass(frozen=True, eq=False)
class _Tables:
    """All that a chunk's kernels read, but for the pixels."""

    layout: Layout
    scorers: list[tuple[int, windows.Scorer]]  # with its index, for each model that has windows here
    owner: Work


class _Job(NamedTuple):
    """The rest of what settles a chunk's launches."""

    images: int
    channels: int
    dtype: np.dtype[Any]
    thresholds: tuple[float, ...]
    keys: tuple[Pair, ...]  # for each model, the first window's key and the step from image to image
    capacity: int


def _tables(work: Work, chunk: Chunk, models: Sequence[Model]) -> _Tables:
    pairs = enumerate(zip(models, chunk.windows, strict=True))
    scorers = [(index, windows.scorer(work, model, grid)) for index, (model, grid) in pairs if grid.count]
    return _Tables(lay_out(work, chunk.grid), scorers, work)


def _queue(tables: _Tables, job: _Job, work: Work, pixels: Pointer, words: Pointer, floats: Pointer) -> None:
    grid, found = tables.layout.grid, hits.HitList(words, floats, job.capacity)
    plane = job.images * grid.blocks
    planes = work.allocate(plane * grid.spec.block_length, np.float32)
    hog.fill_grid(work, pixels, job.images, job.channels, tables.layout, hog.Target(planes, grid.blocks, 1, plane))
    for index, scorer in tables.scorers:
        windows.append_hits(work, planes, job.images, scorer, job.thresholds[index], found, job.keys[index])


@functools.lru_cache(maxsize=16)
def _kept_tables(device: int, chunk: Chunk, models: tuple[Model, ...]) -> _Tables:
    with Kept(device) as work:
        return _tables(work, chunk, models)


@functools.lru_cache(maxsize=16)
def _replay(tables: _Tables, job: _Job) -> Replay:
    return Replay(functools.partial(_queue, tables, job))


def scan(
    images: DeviceView, plan: Plan, models: Sequence[Model], thresholds: Sequence[float]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Return, for each model, the rising indices and the margins of its hits on (N, rows, columns, channels)."""
    total, channels = images.shape[0], images.shape[3]
    model_keys = total * max(plan.counts)
    Work(images.stream).reserve(hog.BUDGET.chunk_bytes * 9 // 8)
    # Of several chunks, each is set up while the GPU is busy with the one before.
    kept = _kept_tables(images.stream.device, plan.chunks[0], tuple(models)) if len(plan.chunks) == 1 else None

    def run(found: hits.HitList) -> None:
        for first in range(0, total, plan.batch):
            count = min(plan.batch, total - first)
            with Work(images.stream) as batch:
                pixels = packed(batch, images, first, count, found.invalid)
                for chunk in plan.chunks:
                    keys = [(i * model_keys + first * own + chunk.first[i], own) for i, own in enumerate(plan.counts)]
                    job = _Job(count, channels, pixels.dtype, tuple(thresholds), tuple(keys), found.capacity)
                    if kept:
                        _replay(kept, job)(batch, pixels, found.words, found.floats)
                    else:
                        with Work(images.stream) as work:
                            _queue(_tables(work, chunk, models), job, work, pixels, found.words, found.floats)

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
