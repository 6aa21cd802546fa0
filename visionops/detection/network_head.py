"""A convolutional network as a detector's head: a coarse pyramid, and a score and a box at every position."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from visionops.detection.heights import height_range
from visionops.ops.pixels import Images
from visionops.ops.scan import scan_network
from visionops.ops.windows import float32_at_least
from visionops.postprocess.calibration import Reported, lowest_margin, probabilities
from visionops.structures.heads import AnyModel, NetworkHead
from visionops.structures.network_model import NetworkModel

# Beyond the model's own downscale, the first level shrinks only as far as leaves the smallest object this many times
# the network's least height.
_COMFORTABLE = 5.0


class DenseNetwork:
    """One model with its range of heights."""

    def __init__(self, model: NetworkModel, min_height: float | None, max_height: float | None, overlap: float) -> None:
        self._model, self._overlap = model, overlap
        least, longest = model.object_sizes
        self._heights = lowest, highest = height_range(model, least, min_height, max_height)
        self._steps = min(max(model.downscale, lowest / (_COMFORTABLE * least)), lowest / least), longest, highest

    def reported(
        self, images: Images, threshold_of: Callable[[AnyModel], float], clip: bool
    ) -> Iterator[tuple[AnyModel, Reported]]:
        """Yield the model, and its boxes that reach its threshold and that suppression leaves."""
        model, threshold = self._model, threshold_of(self._model)
        image, boxes, margins, kinds = scan_network(images, self._steps, _head(model, threshold, self._overlap, clip))
        # Suppression came first, which keeps a poor box of the right height from standing in for a good one of another.
        tops, bottoms, scores = boxes[:, 1], boxes[:, 3], probabilities(margins)
        if not clip:
            rows = np.array(images.shapes, np.float32)[:, 0].take(image, mode="clip")
            tops, bottoms = np.maximum(tops, 0), np.minimum(bottoms, rows)
        heights, found = bottoms - tops, Reported(image, boxes, margins, scores, kinds + model.class_id)
        wanted = (heights >= self._heights[0]) & (heights <= self._heights[1]) & (scores >= threshold)
        yield model, found.take(wanted.nonzero()[0])


@functools.lru_cache(maxsize=16)
def _head(model: NetworkModel, threshold: float, overlap: float, clip: bool) -> NetworkHead:
    return NetworkHead(model, float32_at_least(lowest_margin(threshold)), overlap, clip)
