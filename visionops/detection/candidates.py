"""Boxes with margins across a batch of images, on their way to becoming detections."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cpu import placing
from visionops.cpu.suppression import leaders, suppress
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
        return parts[0] if len(parts) == 1 else cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def thinned(self, overlap: float) -> "Candidates":
        """Return the leaders alone, by image and best first. Unlike `grouped`, it stops at a box's first rival."""
        order = ranking(self.image, self.margins)
        boxes, classes = _snapped(self.boxes.take(order, 0)), np.zeros(len(order), np.int32)
        return self.take(order.take(suppress(boxes, classes, overlap, True, self.image.take(order))))

    def voted(self, overlap: float) -> "Candidates":
        """Merge each group. Several windows find a real object, so their agreement raises its margin."""
        ranked, leader = self.grouped(overlap)
        merged = Candidates(ranked.image, *placing.merged(ranked.boxes, ranked.margins, leader))
        return merged.where(leader == np.arange(len(leader)))

    def grouped(self, overlap: float) -> tuple["Candidates", NDArray[np.int64]]:
        """Return these by image and best first, and the index of each one's leader.

        A box follows the best leader of its image with which its IoU exceeds `overlap`, or else leads itself.
        """
        ranked = self.take(ranking(self.image, self.margins))
        return ranked, leaders(_snapped(ranked.boxes), ranked.image, overlap)


def _snapped(boxes: NDArray[Any]) -> NDArray[Any]:
    """On a grid many overlaps are exactly a half, and in 256ths of a pixel no last bit decides those."""
    return np.rint(boxes * 256)


def ranking(image: NDArray[np.int64], margins: NDArray[Any]) -> NDArray[np.int64]:
    """Return the order by image, and then best first."""
    return np.lexsort((-margins, image)) if np.count_nonzero(image) else best_first(margins)
