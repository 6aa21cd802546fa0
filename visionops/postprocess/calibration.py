"""Turning margins into scores."""

import math
from typing import NamedTuple

import numpy as np

from visionops.cpu.runtime.kernels import Array, In, Out, routine
from visionops.geometry.scan_plan import Table
from visionops.postprocess.voting import Found


class Reported(NamedTuple):
    """Boxes that reached their threshold, as parallel arrays."""

    image: Array
    boxes: Array
    margins: Array
    scores: Array
    class_ids: Array

    @staticmethod
    def joined(parts: "list[Reported]") -> "Reported":
        return parts[0] if len(parts) == 1 else Reported._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, indices: Array) -> "Reported":
        return Reported._make([values.take(indices, 0) for values in self])


def lowest_margin(threshold: float) -> float:
    """Return a margin below any whose float32 probability reaches `threshold`."""
    lowered = threshold * (1 - 1e-6) - 1e-37
    return math.log(lowered / (1 - lowered)) if lowered > 0 else -math.inf


def probabilities(margins: Array) -> Array:
    """Return the logistic of each, as float32."""
    return np.exp(-np.logaddexp(0, -margins, dtype=np.float64)).astype(np.float32)


def halvings(boxes: Array, smallest: float, native: float) -> Array:
    """Return how often each box's height halves `native`, down to `smallest`."""
    return np.log2(np.maximum(native / np.maximum(boxes[:, 3] - boxes[:, 1], smallest), 1))


def calibrated(margins: Array, penalties: Array, slope: float, offset: float) -> Array:
    """Return margins, less their penalties, as logits that are rounded to float32."""
    return ((margins - penalties) * slope + offset).astype(np.float32).astype(np.float64)


def reported(found: Found, class_id: int, threshold: float, sources: Table, clip: bool) -> Reported:
    """Return those that reach into the image and whose probability reaches `threshold`.

    Boxes are rounded to float32, and cut at the edge if `clip`. `sources` has a row for each image, or one for all.
    """
    count = len(found[0])
    out = np.empty(count, np.int64), np.empty((count, 4)), np.empty(count), np.empty(count, np.float32)
    classes = np.empty(count, np.int32)
    classes.fill(class_id)
    count = _reported(*found, threshold, sources, clip, *out)
    return Reported(out[0][:count], out[1][:count], out[2][:count], out[3][:count], classes[:count])


@routine
def _reported(
    images: In,
    boxes: In,
    margins: In,
    threshold: float,
    sources: In,
    clip: bool,
    owners: Out,
    out: Out,
    kept: Out,
    scores: Out,
) -> int:
    count = 0
    for i in range(len(images)):
        owners[count], kept[count], scores[count] = images[i], margins[i], 1 / (1 + math.exp(-margins[i]))
        wanted = scores[count] >= np.float32(threshold)
        for axis in range(2):
            low, high = np.float64(np.float32(boxes[i, axis])), np.float64(np.float32(boxes[i, axis + 2]))
            start, stop = max(low, 0.0), min(high, float(sources[min(images[i], len(sources) - 1), 2 - axis]))
            wanted &= stop > start  # with a wide border, an object's box can lie wholly outside the image
            out[count, axis], out[count, axis + 2] = (start, stop) if clip else (low, high)
        count += wanted
    return count
