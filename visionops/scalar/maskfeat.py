"""The rules of MaskFeat's HOG that are not scikit-image's."""

import math
from typing import Any

import numpy as np

LEAST_NORM = 1e-12


def sobel(above: Any, here: Any, below: Any) -> tuple[Any, Any]:
    """Return above less below, and left less right, for three rows of three pixels.

    Taking the differences first makes them exactly zero where the pixels are equal.
    """
    middle, centre = above[1] - below[1], here[0] - here[2]
    down = (above[0] - below[0]) + (above[2] - below[2]) + (middle + middle)
    return down, (above[0] - above[2]) + (below[0] - below[2]) + (centre + centre)


def write_unit(cells: Any, start: int, bins: int, least: float, out: Any, at: int, step: int) -> None:
    """Write a histogram over its length, or over `least` if that is more, to items that lie `step` apart."""
    total = 0.0  # float64, since pixels may be of any size
    for i in range(start, start + bins):
        total += np.float64(cells[i]) * cells[i]
    scale = np.float32(1 / (least if total < least * least else math.sqrt(total)))
    for i in range(bins):
        out[at + i * step] = cells[start + i] * scale
