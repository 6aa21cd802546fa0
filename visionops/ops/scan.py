"""The fused multi-scale scan, which `Detector` and the OpenCV drop-in share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops import pyramid
from visionops.arguments import Pair
from visionops.model import Model
from visionops.ops.arrays import Operand, View
from visionops.ops.windows import float32_at_least
from visionops.pyramid import Sampling, Table


class Hits(NamedTuple):
    """One model's windows that reached its threshold, ordered by image, level, row and column."""

    image: Table
    level: Table
    top: Table  # in the level's pixels, negative within the border
    left: Table
    margin: NDArray[np.float32]


def scan(
    source: Operand,
    images: View,
    levels: tuple[Pair, ...],
    models: Sequence[Model],
    thresholds: Sequence[float],
    stride: Pair,
    padding: Pair,
    sampling: Sampling,
) -> list[Hits]:
    """Scan (N, rows, columns, channels) `images` at each size in `levels`, with models that share a spec."""
    backend = source.backend
    shapes = tuple(model.window_blocks for model in models)
    size = images.shape[1:3]
    plan = pyramid.plan_scan(size, levels, models[0].spec, shapes, stride, padding, sampling, backend.BUDGET)
    if not images.size:
        nothing = np.empty(0, np.int64)
        return [Hits(nothing, nothing, nothing, nothing, np.empty(0, np.float32))] * len(models)
    found = backend.scan(images, plan, models, [float32_at_least(threshold) for threshold in thresholds])
    results = []
    for index, (indices, margins) in enumerate(found):
        if np.isnan(margins).any():
            raise ValueError(f"the weights of {models[index].name} are so large that a margin overflowed float32")
        hits = Hits(*plan.locate(index, indices), margins)
        if plan.cuts_columns:
            order = np.lexsort((hits.left, hits.top, hits.level, hits.image))
            hits = Hits._make(values[order] for values in hits)
        results.append(hits)
    return results
