"""Which true box each detection finds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from visionops.geometry import boxes
from visionops.structures.examples import Example

# A detection's match is the index of its true box, or else one of these.
FALSE, IGNORED = -1, -2


def match(found: boxes.Boxes, true: boxes.Boxes, ignore: boxes.Boxes, overlaps: Sequence[float]) -> NDArray[np.int32]:
    """Return the match, for each of `overlaps`, of each box in `found`, which is best first.

    A box takes the free true box that it overlaps most. Failing that, it is ignored if enough of it lies in a region.
    """
    inside, _ = boxes.closest(boxes.covered, found, ignore)
    matches = np.where(inside >= np.array(overlaps)[:, None], IGNORED, FALSE).astype(np.int32)
    frees = np.ones((len(overlaps), len(true)))
    true = true[::-1]  # of equals, pycocotools takes the last
    for rows in boxes.batches(found, true):
        pairs = boxes.iou(found[rows], true)
        nearest = pairs.max(axis=1, initial=0)
        for row, free, least in zip(matches[:, rows], frees, overlaps, strict=True):
            for index in np.flatnonzero(nearest >= least):
                offers = pairs[index] * free
                best = offers.argmax()
                if offers[best] >= least:
                    row[index], free[best] = len(true) - 1 - best, 0
    return matches


def truth(example: Example, ignore_below: float = 0) -> tuple[boxes.Boxes, boxes.Boxes]:
    """Return the boxes that count, and the regions to ignore."""
    for given in (example.boxes_xyxy, example.ignore_xyxy):
        require_boxes(given, f"a true box of {example.label}")
    counts = (boxes.sizes(example.boxes_xyxy)[:, 1] >= ignore_below) & (example.clarity == 1)
    return example.boxes_xyxy[counts], np.concatenate([example.ignore_xyxy, example.boxes_xyxy[~counts]])


def require_boxes(given: boxes.Boxes, name: str) -> None:
    """Refuse boxes that no overlap can be worked out for."""
    good = np.isfinite(given).all(axis=1) & (given[:, 2:] >= given[:, :2]).all(axis=1)
    if not good.all():
        raise ValueError(f"{name} must be finite, with right >= left and bottom >= top, got {given[~good][0].tolist()}")
