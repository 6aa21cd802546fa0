"""The sizes at which an image is scanned."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.support.arguments import Pair

LEVEL_STEP = 2.5  # between coarse levels, all of which then add a fifth to the work on the first
_SHARED = 0.7  # a level also reports down to this share of its range, so that no object falls between two
_WIDEST = 4  # an object's width over its height


@functools.lru_cache(maxsize=64)
def octave_levels(
    shape: Pair, first_scale: float, last_scale: float, per_octave: int, least: Pair
) -> tuple[tuple[Pair, ...], NDArray[Any]]:
    """Return the size of each level down to `least`, and its image pixels for a pixel, across and down."""
    levels: list[Pair] = []
    while True:
        scale = first_scale * 2 ** (len(levels) / per_octave)
        rows, columns = round(shape[0] / scale), round(shape[1] / scale)
        if rows < least[0] or columns < least[1] or scale > last_scale * (1 + 1e-9):
            return tuple(levels), np.divide(shape[::-1], np.reshape(levels, (-1, 2))[:, ::-1], order="C")
        levels.append((rows, columns))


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
