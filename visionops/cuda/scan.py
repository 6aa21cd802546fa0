"""The multi-scale scan on the GPU. Only the hits come back to the host."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops import rules
from visionops.cuda import hits, hog, windows
from visionops.cuda.pixels import packed
from visionops.cuda.runtime import Work
from visionops.model import Model
from visionops.pyramid import Plan
from visionops.view import DeviceView


def scan(
    images: DeviceView, plan: Plan, models: Sequence[Model], thresholds: Sequence[float]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Return, for each model, the rising indices and the margins of its hits on (N, rows, columns, channels)."""
    total, channels = images.shape[0], images.shape[3]
    model_keys = total * max(plan.counts)

    def run(found: hits.HitList) -> None:
        for first in range(0, total, plan.batch):
            count = min(plan.batch, total - first)
            with Work(images.stream) as batch:
                pixels = packed(batch, images, first, count, found.invalid)
                for chunk in plan.chunks:
                    with Work(images.stream) as work:
                        planes = work.allocate(count * chunk.grid.blocks * chunk.grid.spec.block_length, np.float32)
                        hog.fill_grid(work, pixels, count, channels, chunk.grid, planes, planar=True)
                        for index, (model, grid) in enumerate(zip(models, chunk.windows, strict=True)):
                            if grid.count:
                                key = index * model_keys + first * plan.counts[index] + chunk.first[index]
                                keys = (key, plan.counts[index])
                                windows.append_hits(work, planes, count, model, grid, thresholds[index], found, keys)

    Work(images.stream).reserve(hog.BUDGET.chunk_bytes * 9 // 8)
    keys, margins, invalid = hits.collect(images.stream, run)
    if invalid:
        raise ValueError(rules.bad_pixels_message("a value outside that range"))
    bounds = np.searchsorted(keys, np.arange(len(models) + 1) * model_keys).tolist()
    return [
        (keys[start:stop] - index * model_keys, margins[start:stop])
        for index, (start, stop) in enumerate(itertools.pairwise(bounds))
    ]
