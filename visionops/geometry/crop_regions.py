"""Where the crops of a second stage lie.

A crop is a window on a resized copy of the image whose edge is repeated outward, exactly as on a pyramid level.
Each crop has a level of its own, which is never stored.
"""

from typing import Any, NamedTuple


class CropRegion(NamedTuple):
    """One row of a table of crops."""

    image: int
    level_rows: int
    level_columns: int
    top: int
    left: int
    mirrored: int  # 1 to reverse the crop's columns


CROP_FIELDS = len(CropRegion._fields)
MIRRORED = CropRegion._fields.index("mirrored")


def crop_region_at(table: Any, index: int, width: int) -> CropRegion:
    """Read a row of a flattened table, whose rows are `width` apart. Both devices compile this."""
    i = index * width
    return CropRegion(table[i], table[i + 1], table[i + 2], table[i + 3], table[i + 4], table[i + 5])
