"""Running a model's second stage on the hits of its first."""

from typing import Any

import numpy as np

from visionops import frames
from visionops.boxes import Boxes
from visionops.cpu import placing
from visionops.detection.candidates import Candidates
from visionops.model import Model
from visionops.ops.arrays import Operand, View
from visionops.ops.rescore import rescore


def refine(source: Operand, images: View, model: Model, hits: Candidates) -> Candidates:
    """Return new boxes and margins for `hits` on (N, rows, columns, channels) `images`."""
    stage = model.second_stage
    assert stage
    if not len(hits.image):
        return hits
    seen = look(source, images, model, hits.thinned(stage.overlap))
    promising = seen.margins >= stage.second_look
    again = look(source, images, model, seen.where(promising), both_ways=stage.mirror)
    agreed = Candidates.join([again, seen.where(~promising)]).voted(stage.overlap)
    slope, offset = stage.calibration
    margins = agreed.margins - stage.size_penalty * halvings(agreed.boxes, model)
    return agreed._replace(margins=(margins * slope + offset).astype(np.float32))


def halvings(found: Boxes, model: Model) -> Any:
    """Return how often each box's height halves that of the object in a crop, down to the model's `min_height`."""
    assert model.second_stage
    heights = np.maximum(found[:, 3] - found[:, 1], model.min_height or model.object_height)
    return np.maximum(np.log2(model.second_stage.object_height / heights), 0)


def look(source: Operand, images: View, model: Model, found: Candidates, both_ways: bool = False) -> Candidates:
    """Put `found`, which are ordered by image, through the network. `both_ways` averages in the mirror images."""
    stage = model.second_stage
    assert stage
    if not len(found.image):
        return found
    shapes = (images.shape[1:3], stage.network.crop_shape)
    table, places = placing.framed(found.image, found.boxes, stage.object_height, np.ones(len(found.image)), *shapes)
    if both_ways:
        table = table.repeat(2, axis=0)
        table[1::2, frames.MIRRORED] = 1
    moved = placing.moved(places, rescore(source, images, table, stage.network), model.aspect)
    if moved is None:
        raise ValueError(f"the second stage of {model.name} has weights so large that it overflowed float32")
    return Candidates(found.image, *moved)
