"""Running a model's second stage on the hits of its first."""

from typing import Any

from visionops.geometry import scan_plan
from visionops.geometry.boxes import Boxes
from visionops.ops.pixels import Images
from visionops.postprocess import calibration, regression
from visionops.postprocess.candidates import Candidates
from visionops.structures.model import Model


def refine(images: Images, model: Model, hits: Candidates) -> Candidates:
    """Return new boxes and margins for `hits`."""
    stage = model.second_stage
    assert stage
    if not len(hits.image):
        return hits
    seen = rescore(images, model, hits.nms(stage.overlap))
    promising = (seen.margins >= stage.second_look).nonzero()[0]
    again = rescore(images, model, seen.take(promising), both_ways=stage.mirror)
    seen.boxes[promising], seen.margins[promising] = again.boxes, again.margins
    image, boxes, margins = seen.voted(stage.overlap)
    penalties = stage.size_penalty * halvings(boxes, model)
    return Candidates(image, boxes, calibration.calibrated(margins, penalties, *stage.calibration))


def halvings(found: Boxes, model: Model) -> Any:
    """Return how often each box's height halves that of the object in a crop, down to the model's `min_height`."""
    assert model.second_stage
    return calibration.halvings(found, model.min_height or model.object_height, model.second_stage.object_height)


def rescore(images: Images, model: Model, found: Candidates, both_ways: bool = False) -> Candidates:
    """Put a crop about each of `found` through the network. `both_ways` averages in the mirror images."""
    stage = model.second_stage
    assert stage
    if not len(found.image):
        return found
    sources = scan_plan.sources(images.shapes)
    shapes = (sources[:, 1:], stage.crop_shape)
    regions, anchors = regression.boxes_to_crops(found.image, found.boxes, stage.object_height, *shapes, both_ways)
    outputs = images.source.backend.crop_outputs(images.pixels, sources, regions, stage.crop_shape, stage.network)
    if (regressed := regression.apply_deltas(anchors, outputs, model.aspect)) is None:
        raise ValueError(f"the second stage of {model.name} has weights so large that it overflowed float32")
    return Candidates(found.image, *regressed)
