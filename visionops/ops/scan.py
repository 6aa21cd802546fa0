"""The fused multi-scale scan, which `Detector` and the OpenCV drop-in share."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from visionops.geometry import network_plan, planning
from visionops.geometry.network_plan import LevelSteps
from visionops.geometry.pyramid import Levels
from visionops.geometry.scan_plan import Sampling, ScanPlan
from visionops.ops.features import KINDS
from visionops.ops.hog import hog_blocks
from visionops.ops.pad import pad
from visionops.ops.pixels import Images
from visionops.ops.windows import detect_windows, float32_at_least
from visionops.postprocess.decoding import Hits, decode_hits
from visionops.structures.heads import KeptBoxes, NetworkHead, WindowHead
from visionops.structures.model import Model
from visionops.support.arguments import Pair, size_text

MAX_PIXELS, MAX_COMPOSED_PIXELS = 2**31, 2**28


_NO_HITS = Hits._make([*np.empty((4, 0), np.int64), np.empty(0)])


def scan_windows(
    images: Images,
    levels: Levels,
    models: Sequence[Model],
    thresholds: Sequence[float],
    stride: Pair,
    padding: Pair,
    sampling: Sampling,
) -> list[Hits]:
    """Slide linear models that share a spec over `images` at each size in `levels`."""
    backend, models = images.source.backend, tuple(models)
    _require_scannable(images)
    if not KINDS[models[0].spec.method].fused:
        return _composed(images, levels, models, thresholds, stride, padding)
    plan, head = _planned(images.shapes, levels, models, tuple(thresholds), stride, padding, sampling, backend.BUDGET)
    if 0 in images.given.shape:
        return [_NO_HITS] * len(models)
    results = []
    for index, (indices, margins) in enumerate(backend.scan(images.pixels, plan, head)):
        if not (hits := decode_hits(plan, index, indices, margins)):
            raise ValueError(f"the weights of {models[index].name} are so large that a margin overflowed float32")
        if levels.pictures:
            image = np.take(levels.pictures, hits.level)
            hits = hits._replace(image=image).take(image.argsort(kind="stable"))
        results.append(hits)
    return results


def scan_network(images: Images, steps: LevelSteps, head: NetworkHead) -> KeptBoxes:
    """Return the boxes whose margins reach the threshold and that suppression leaves, with classes from zero."""
    backend, model = images.source.backend, head.model
    _require_scannable(images)
    if 0 in images.given.shape:
        return KeptBoxes(_NO_HITS.image, np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32))
    plan = network_plan.plan_network(images.shapes, steps, model.network, backend.BUDGET)
    if (kept := backend.scan(images.pixels, plan, head)) is None:
        raise ValueError(f"the weights of {model.name} are so large that an output overflowed float32")
    return kept


def _require_scannable(images: Images) -> None:
    for size in images.shapes:
        if size[0] * size[1] > MAX_PIXELS:
            raise ValueError(
                f"an image of {size_text(size)} is past the limits of a scan, {MAX_PIXELS:,} pixels; cut it up"
            )


@functools.lru_cache(maxsize=16)
def _planned(
    shapes: tuple[Pair, ...],
    levels: Levels,
    models: tuple[Model, ...],
    thresholds: tuple[float, ...],
    *layout: Any,
) -> tuple[ScanPlan, WindowHead]:
    plan = planning.plan_scan(shapes, levels, models[0].spec, tuple(model.window_blocks for model in models), *layout)
    return plan, WindowHead(models, tuple(map(float32_at_least, thresholds)))


def _composed(
    images: Images,
    levels: Levels,
    models: Sequence[Model],
    thresholds: Sequence[float],
    stride: Pair,
    padding: Pair,
) -> list[Hits]:
    """For a kind of HOG with no fused scan, each level goes through the primitives in turn."""
    largest = max(levels.sizes, key=math.prod, default=(0, 0))
    if math.prod(largest) > MAX_COMPOSED_PIXELS:
        raise ValueError(
            f"a model with method {models[0].spec.method!r} scans levels of at most {MAX_COMPOSED_PIXELS:,} pixels, "
            f"got {size_text(largest)}; use a larger min_height"
        )
    found: list[list[Hits]] = [[_NO_HITS] for _ in models]
    for image, (source, view) in enumerate(images):
        for level, shape in enumerate(levels.sizes):
            if levels.pictures and levels.pictures[level] != image:
                continue
            resized = source.empty((*shape, view.shape[2]), view.dtype)
            source.backend.resize(view, resized.view)
            padded = pad(resized.array, (*((size, size) for size in padding), (0, 0)), "edge")
            blocks = hog_blocks(padded, models[0].spec, channel_axis=-1)
            for parts, model, threshold in zip(found, models, thresholds, strict=True):
                hits = detect_windows(blocks, model, stride=stride, threshold=threshold)
                left, top = hits.boxes_xyxy[:, :2].astype(np.int64).T
                places = np.full_like(top, image), np.full_like(top, level), top - padding[0], left - padding[1]
                parts.append(Hits(*places, hits.scores))
    return [Hits._make(map(np.concatenate, zip(*parts, strict=True))) for parts in found]
