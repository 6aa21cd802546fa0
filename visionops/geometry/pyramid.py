"""The sizes at which an image is scanned."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.support.arguments import Pair

LEVEL_STEP = 2.5  # between coarse levels, all of which then add a fifth to the work on the first
_SHARED = 0.7  # a level also reports down to this share of its range, so that no object falls between two
_WIDEST = 4  # an object's width over its height


class Levels(NamedTuple):
    """The sizes to which images are resized, from the least shrunk."""

    sizes: tuple[Pair, ...]
    pictures: tuple[int, ...] = ()  # where images of different sizes share a scan, the one that each level is of


@functools.lru_cache(maxsize=64)
def octave_levels(
    shapes: tuple[Pair, ...], first_scale: float, last_scale: float, per_octave: int, least: Pair
) -> tuple[Levels, NDArray[Any]]:
    """Return the levels of images down to `least`, and each level's image pixels for a pixel, across and down."""
    sizes, scales = np.array(shapes), list[float]()
    last_scale = min(last_scale * (1 + 1e-9), (sizes / np.subtract(least, 0.75)).min(axis=1).max())
    while (scale := first_scale * 2 ** (len(scales) / per_octave)) <= last_scale:
        scales.append(scale)
    levels = np.rint(sizes / np.array(scales)[:, None, None]).astype(np.int64)
    depths, pictures = (levels >= least).all(axis=2).nonzero()
    levels = levels[depths, pictures]
    own = Levels(tuple(zip(*levels.T.tolist(), strict=True)), tuple(pictures.tolist()) if shapes[1:] else ())
    return own, np.divide(sizes[pictures, ::-1], levels[:, ::-1], order="C")


@functools.lru_cache(maxsize=64)
def coarse_levels(
    shape: Pair, first_scale: float, longest: float, max_height: float
) -> tuple[tuple[Pair, ...], tuple[tuple[float, ...], ...]]:
    """Return the levels for a head that finds objects up to `longest` pixels a side on each, and a row for each level.

    A row has its image pixels for a pixel, across and down, and the range of sizes that it reports, in its own pixels.
    """
    levels: list[Pair] = []
    rows, scale = [], first_scale
    while True:
        level = max(round(shape[0] / scale), 1), max(round(shape[1] / scale), 1)
        is_last = max(level) <= longest or longest * scale >= max_height * _WIDEST
        least = longest / LEVEL_STEP * _SHARED if levels else 0
        rows.append((shape[1] / level[1], shape[0] / level[0], least, math.inf if is_last else longest))
        levels.append(level)
        if is_last:
            return tuple(levels), tuple(rows)
        scale *= LEVEL_STEP
