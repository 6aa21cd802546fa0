"""Training samples: mosaics of one, two or four pictures, each scaled, stretched, mirrored and cut at random."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.ops.network import cut_crops
from visionops.structures.network import CELL
from visionops.support.arguments import Pair
from visionops.training.network import distillation, pool
from visionops.training.network.pool import Pool

SIDE = 384
LEAST_HEIGHT = 12  # a shorter box becomes an ignore region, and so does one that is mostly cut off
_LEAST_WIDTH, _LEAST_VISIBLE = 3, 0.3
_LAYOUTS = {(1, 1): 0.3, (1, 2): 0.2, (2, 1): 0.1, (2, 2): 0.4}  # pictures down and across, and the share of samples
_EMPTY_WEIGHT = 0.75  # how often a picture with no box is drawn, against one with some
_NATIVE = 0.1  # the share of parts that are cut at their own size
_STRETCH = 0.28  # the logarithm of the most that an aspect changes
_LEAST_COVER, _MOST_COVER, _MOST_SCALE = 0.8, 2.2, 1.4  # the first two are over the scale that just fills a part


class Samples(NamedTuple):
    """Mosaics, or parts of them."""

    images: Any  # uint8 (N, 3, rows, columns)
    regions: NDArray[Any]  # a row for each: its sample, its edges, its clarity or 0, and its class
    features: Any  # a teacher's (N, channels, rows, columns), or None


def draw_mosaics(source: Pool, count: int, mirror: bool, rng: np.random.Generator) -> Samples:
    """Return `count` samples of `SIDE` pixels a side."""
    images, features, regions = source.planes.new_empty((count, 3, SIDE, SIDE)), None, []
    if source.features is not None:
        features = source.features.new_empty((count, distillation.CHANNELS, *[SIDE // distillation.STRIDE] * 2))
    bounds = np.append(0, rng.multinomial(count, list(_LAYOUTS.values())).cumsum()).tolist()
    for (down, across), (start, stop) in zip(_LAYOUTS, itertools.pairwise(bounds), strict=True):
        if start == stop:
            continue
        shape = SIDE // down, SIDE // across
        parts = _draw_parts(source, (stop - start) * down * across, shape, mirror, rng)
        _tile(parts.images, down, across, images[start:stop])
        if features is not None:
            _tile(parts.features, down, across, features[start:stop])
        own = parts.regions
        sample, row, column = np.unravel_index(own[:, 0].astype(int), (stop - start, down, across))
        own[:, 0] = start + sample
        own[:, 1:5] += np.tile(np.column_stack([column * shape[1], row * shape[0]]), 2)
        regions.append(own)
    return Samples(images, np.concatenate(regions), features)


def usual_scale(extents: NDArray[Any]) -> NDArray[Any]:
    """Return the geometric mean of the scales at which samples show pictures of (N, 2) rows and columns."""
    ranges = (_scale_range(extents, SIDE // np.array(layout)) for layout in _LAYOUTS)
    return np.exp(np.average([np.log(low * high)[:, 0] / 2 for low, high in ranges], 0, list(_LAYOUTS.values())))


def _scale_range(extents: NDArray[Any], size: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    cover = (size / extents).max(axis=1, keepdims=True)
    highest = np.minimum(_MOST_COVER * cover, _MOST_SCALE)
    return np.minimum(_LEAST_COVER * cover, 0.7 * highest), highest


def _tile(parts: Any, down: int, across: int, out: Any) -> None:
    by_part = out.unflatten(3, (across, -1)).unflatten(2, (down, -1)).permute(0, 2, 4, 1, 3, 5)
    by_part.copy_(parts.view(by_part.shape))


def _draw_parts(source: Pool, count: int, shape: Pair, mirror: bool, rng: np.random.Generator) -> Samples:
    """Pairs here are (x, y), as in a box."""
    size, areas = np.array(shape[::-1]), source.extents.prod(axis=1)
    # A small picture would have to be enlarged to fill a large part, so it mostly goes to small ones.
    weights = np.where(source.counts, source.repeats, _EMPTY_WEIGHT) * np.minimum(areas / size.prod(), 1) ** 2
    slots = rng.choice(len(weights), count, p=weights / weights.sum())
    extents = source.extents[slots, ::-1]
    stretch = np.exp(rng.uniform(-_STRETCH, _STRETCH, (count, 1)) * (0.5, -0.5))
    lowest, highest = _scale_range(extents * stretch, size)
    levels = np.rint(pool.SIDE * stretch * lowest * (highest / lowest) ** rng.random((count, 1)))
    # A scan's first level is not resampled, so it keeps a photograph's grain, and its JPEG blocks lie on the cells.
    native = rng.random((count, 1)) < _NATIVE
    levels, step = np.where(native, pool.SIDE, levels), np.where(native, CELL, 1)
    scales = levels / pool.SIDE
    corners = _corners(source, slots, scales, size, rng) // step * step
    mirrored = mirror & (rng.random(count) < 0.5)

    table = np.column_stack([3 * slots, levels[:, ::-1], corners[:, ::-1], mirrored]).astype(np.int64).repeat(3, axis=0)
    table[:, 0] += np.tile(np.arange(3), count)
    crops = cut_crops(source.planes.view(-1, pool.SIDE, pool.SIDE, 1), table, shape).view(count, 3, *shape)
    features = source.features
    if features is not None:
        features = distillation.cut_features(features, slots, extents * scales, corners, size, mirrored)

    counts = source.counts[slots]
    part = np.repeat(np.arange(count), counts)
    given = source.regions[np.arange(len(part)) + (source.firsts[slots] - (counts.cumsum() - counts))[part]]
    edges = given[:, :4].reshape(-1, 2, 2) * scales[part, None] - corners[part, None]
    limits = np.minimum(extents * scales - corners, size)
    seen = edges.clip(0, limits[part, None])
    sizes, whole = seen[:, 1] - seen[:, 0], edges[:, 1] - edges[:, 0]
    clear = (sizes >= (_LEAST_WIDTH, LEAST_HEIGHT)).all(axis=1) & (
        sizes.prod(axis=1) >= _LEAST_VISIBLE * whole.prod(axis=1)
    )
    seen[mirrored[part], :, 0] = size[0] - seen[mirrored[part], ::-1, 0]
    regions = np.column_stack([part, seen.reshape(-1, 4), given[:, 4] * clear, given[:, 5]])[(sizes > 0).all(axis=1)]
    return Samples(crops, regions, features)


def _corners(
    source: Pool, slots: NDArray[Any], scales: NDArray[Any], size: NDArray[Any], rng: np.random.Generator
) -> Any:
    """Return where each part starts in its scaled picture. Half of them lie about one of its regions."""
    room = np.maximum(source.extents[slots, ::-1] * scales - size, 0)
    corners = room * rng.random(room.shape)
    aimed = np.flatnonzero((source.counts[slots] > 0) & (rng.random(len(slots)) < 0.5))
    target = source.regions[source.firsts[slots[aimed]] + rng.integers(source.counts[slots[aimed]])]
    centres = (target[:, :2] + target[:, 2:4]) / 2 * scales[aimed]
    corners[aimed] = centres - size * rng.uniform(0.2, 0.8, centres.shape)
    return corners.clip(0, room)
