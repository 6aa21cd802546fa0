"""Boxes with margins across a batch of images, on their way to becoming detections."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from visionops.cpu import suppression
from visionops.postprocess import voting


class Candidates(NamedTuple):
    """Parallel, contiguous arrays."""

    image: NDArray[np.int64]
    boxes: NDArray[np.float64]  # not clipped
    margins: NDArray[np.float64]

    def take(self, indices: NDArray[Any]) -> "Candidates":
        return Candidates(self.image.take(indices), self.boxes.take(indices, 0), self.margins.take(indices))

    def nms(self, overlap: float) -> "Candidates":
        """Drop those whose IoU with a better kept one exceeds `overlap`. The rest come by image and best first."""
        return self.take(suppression.survivors(*self, overlap))

    def voted(self, overlap: float) -> "Candidates":
        """Merge each group. Several windows find a real object, so their agreement raises its margin."""
        order, leaders, kept = suppression.leaders(*self, overlap)
        return Candidates(*voting.merged(self, order, leaders, len(kept)))
