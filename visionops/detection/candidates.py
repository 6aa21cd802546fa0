"""Boxes with margins across a batch of images, on their way to becoming detections."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cpu.suppression import leaders


class Candidates(NamedTuple):
    """Parallel arrays."""

    image: NDArray[np.int64]
    boxes: NDArray[np.float64]  # not clipped
    margins: NDArray[Any]

    def take(self, index: Any) -> "Candidates":
        return Candidates(self.image[index], self.boxes[index], self.margins[index])

    @classmethod
    def join(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def grouped(self, overlap: float) -> tuple["Candidates", NDArray[np.int64]]:
        """Return these by image and best first, and the index of each one's leader.

        A box follows the best leader of its image with which its IoU exceeds `overlap`, or else leads itself.
        """
        ranked = self.take(np.lexsort((-self.margins, self.image)))
        boxes = np.rint(ranked.boxes * 256)  # whole numbers, which the shift below leaves exact
        if last := int(ranked.image.max(initial=0)):
            # Laid side by side in a square, all images take one call.
            rows, columns = np.divmod(ranked.image, math.isqrt(last) + 1)
            boxes += np.column_stack([columns, rows] * 2) * (np.ptp(boxes) + 1)
        return ranked, leaders(boxes, overlap)

    def thinned(self, overlap: float) -> "Candidates":
        """Return the leaders alone."""
        ranked, leader = self.grouped(overlap)
        return ranked.take(leader == np.arange(len(leader)))
