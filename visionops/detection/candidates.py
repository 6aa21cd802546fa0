"""Boxes with margins across a batch of images, on their way to becoming detections."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cpu import placing
from visionops.cpu.suppression import leaders
from visionops.detections import best_first


class Candidates(NamedTuple):
    """Parallel arrays."""

    image: NDArray[np.int64]
    boxes: NDArray[Any]  # not clipped
    margins: NDArray[Any]

    def take(self, indices: NDArray[Any]) -> "Candidates":
        return Candidates(self.image.take(indices), self.boxes.take(indices, 0), self.margins.take(indices))

    def where(self, mask: NDArray[Any]) -> "Candidates":
        indices = mask.nonzero()[0]
        return self if len(indices) == len(mask) else self.take(indices)

    @classmethod
    def join(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def thinned(self, overlap: float) -> "Candidates":
        """Return the leaders alone, by image and best first."""
        ranked, leader = self.grouped(overlap)
        return ranked.where(leader == np.arange(len(leader)))

    def voted(self, overlap: float) -> "Candidates":
        """Merge each group. Several windows find a real object, so their agreement raises its margin."""
        ranked, leader = self.grouped(overlap)
        merged = Candidates(ranked.image, *placing.merged(ranked.boxes, ranked.margins, leader))
        return merged.where(leader == np.arange(len(leader)))

    def grouped(self, overlap: float) -> tuple["Candidates", NDArray[np.int64]]:
        """Return these by image and best first, and the index of each one's leader.

        A box follows the best leader of its image with which its IoU exceeds `overlap`, or else leads itself.
        """
        last = int(self.image.max(initial=0))
        ranked = self.take(np.lexsort((-self.margins, self.image)) if last else best_first(self.margins))
        boxes = np.rint(ranked.boxes * 256)  # whole numbers, which the shift below leaves exact
        if last:
            # Laid side by side in a square, all images take one call.
            rows, columns = np.divmod(ranked.image, math.isqrt(last) + 1)
            boxes += np.column_stack([columns, rows] * 2) * (np.ptp(boxes) + 1)
        return ranked, leaders(boxes, overlap)
