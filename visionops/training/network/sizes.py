"""The sizes at which a network learns a data set's objects, and the scan that shows it the same sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from visionops.geometry import boxes
from visionops.structures.examples import Example
from visionops.training.network import mosaics, pool

OBJECT_SIZES = (mosaics.LEAST_HEIGHT + 2, 320)
_CLEAR_HEIGHT = 28  # pictures are enlarged until the usual object of every class is this tall
_MOST_ENLARGEMENT = 4  # over an image's own size
_BELOW_SMALLEST = 0.7


class Sizes(NamedTuple):
    enlargement: float  # of the pool's pictures
    downscale: float  # this and the next are a `NetworkModel`'s
    min_height: float


def learn_sizes(examples: Sequence[Example], classes: Sequence[str]) -> Sizes:
    """The class of the smallest objects decides."""
    examples = [example for example in examples if len(example.boxes_xyxy)]
    scales = np.array([pool.held_scale(example) for example in examples])
    heights = np.concatenate([boxes.sizes(example.boxes_xyxy)[:, 1] for example in examples])
    held = heights * scales.repeat([len(example.boxes_xyxy) for example in examples])
    kinds = np.concatenate([example.class_indices(classes) for example in examples])
    members = [kinds == kind for kind in np.unique(kinds)]

    usual = min(np.median(held[own]) for own in members)
    enlargement = float(np.clip(_CLEAR_HEIGHT / usual, 1, _MOST_ENLARGEMENT / scales.max()))
    extents = np.array([next(pool.pictures_of(example, enlargement)).extent for example in examples])
    # The first level suits the images that are shrunk least, and further levels serve the rest.
    seen = np.quantile(enlargement * scales * mosaics.usual_scale(extents), 0.9)
    # A scan enlarges only where training had to, since that costs time.
    finest = 1 / max(enlargement * scales.max(), 1)
    smallest = _BELOW_SMALLEST * min(np.quantile(heights[own], 0.01) for own in members)
    downscale = round(float(max(1 / seen, finest)), 2)
    return Sizes(enlargement, downscale, round(float(max(smallest, OBJECT_SIZES[0] * finest)), 1))
