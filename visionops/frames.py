"""Where the crops of a second stage lie.

A crop is a window on a resized copy of the image whose edge is repeated outward, exactly as on a pyramid level.
Each crop has a level of its own, which is never stored.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.arguments import Pair
from visionops.pyramid import MAX_SIDE, Table


class Frame(NamedTuple):
    """One row of a table of crops."""

    image: int
    level_rows: int
    level_columns: int
    top: int
    left: int
    mirrored: int  # 1 to reverse the crop's columns


FRAME_FIELDS = len(Frame._fields)
MIRRORED = Frame._fields.index("mirrored")


def frame_at(table: Any, index: int) -> Frame:
    """Read a row of a flattened table. Both devices compile this."""
    i = index * FRAME_FIELDS
    return Frame(table[i], table[i + 1], table[i + 2], table[i + 3], table[i + 4], table[i + 5])


def place(
    images: Any, centres: NDArray[Any], scales: NDArray[Any], image_shape: Pair, crop_shape: Pair
) -> tuple[Table, NDArray[Any], NDArray[Any]]:
    """Return the frames nearest to (x, y) `centres` and to `scales`, which are image pixels for each crop pixel.

    None is mirrored. With them come the centres and scales that they really have.
    """
    size, half = np.array(image_shape[::-1]), np.array(crop_shape[::-1]) / 2
    levels = np.minimum(np.maximum(np.rint(size / scales), 1), MAX_SIDE)
    actual = size / levels
    corners = np.rint(centres / actual - half)
    table = np.zeros((len(centres), FRAME_FIELDS), np.int64)
    table[:, 0], table[:, 1:3], table[:, 3:5] = images, levels[:, ::-1], corners[:, ::-1]
    return table, (corners + half) * actual, actual
