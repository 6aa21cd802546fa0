"""Cell histograms in which a pixel gives its whole vote to one bin of one cell."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.support.arguments import Pair


class CellSpec(NamedTuple):
    """scikit-image's, or with `sobel` MaskFeat's."""

    shape: Pair
    bins: int
    gamma: bool = False
    sobel: bool = False  # of one channel with a mirrored border, with angles from the vertical
    window: int = 1  # the side of a Gaussian that is tiled over the magnitudes of Sobel gradients


def window_weights(side: int) -> NDArray[np.float32]:
    """Return a window's factor along either axis."""
    weights = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / max(side // 2, 1)) ** 2)
    return (weights / weights.sum()).astype(np.float32)
