"""Running a model's second stage on the hits of its first."""

import numpy as np

from visionops import boxes, frames
from visionops.detection.candidates import Candidates
from visionops.model import Model
from visionops.ops.arrays import Operand, View
from visionops.ops.rescore import rescore

_LONGEST_MOVE = 1.0  # in box heights, or as a logarithm; training never asks for this much


def refine(source: Operand, images: View, model: Model, hits: Candidates) -> Candidates:
    """Return new boxes and margins for `hits` on (N, rows, columns, channels) `images`."""
    stage = model.second_stage
    assert stage
    seen = look(source, images, model, hits.thinned(stage.overlap))
    promising = seen.margins >= stage.second_look
    again = look(source, images, model, seen.take(promising), both_ways=stage.mirror)
    agreed = _voted(Candidates.join([again, seen.take(~promising)]), stage.overlap)
    slope, offset = stage.calibration
    return agreed._replace(margins=(agreed.margins * slope + offset).astype(np.float32))


def look(source: Operand, images: View, model: Model, found: Candidates, both_ways: bool = False) -> Candidates:
    """Put `found`, which are ordered by image, through the network. `both_ways` averages in the mirror images."""
    stage = model.second_stage
    assert stage
    if not len(found.image):
        return found
    scales = boxes.sizes(found.boxes)[:, 1:] / stage.object_height
    places = (found.image, boxes.centres(found.boxes), scales)
    table, centres, scales = frames.place(*places, images.shape[1:3], stage.network.crop_shape)
    if both_ways:
        table = np.repeat(table, 2, axis=0)
        table[1::2, frames.MIRRORED] = 1
    outputs = rescore(source, images, table, stage.network).astype(np.float64)
    if not np.isfinite(outputs).all():
        raise ValueError(f"the second stage of {model.name} has weights so large that it overflowed float32")
    if both_ways:
        outputs = (outputs[::2] + outputs[1::2] * (1, -1, 1, 1, 1)) / 2
    moves, heights = np.clip(outputs[:, 1:], -_LONGEST_MOVE, _LONGEST_MOVE), scales * stage.object_height
    moved = boxes.around(centres + moves[:, :2] * heights, np.exp(moves[:, 2:]) * heights * (model.aspect, 1))
    return Candidates(found.image, moved, outputs[:, 0])


def _voted(found: Candidates, overlap: float) -> Candidates:
    """Merge the boxes that landed on one object. Several windows find a real one, so agreement raises the margin."""
    ranked, leader = found.grouped(overlap)
    log_scores = -np.logaddexp(0, -ranked.margins)
    # Each weighs its squared probability, relative to its leader's so that none underflows.
    weights = np.exp(2 * (log_scores - log_scores[leader]))
    sums = np.zeros((len(leader), 5))
    np.add.at(sums, leader, np.column_stack([ranked.boxes * weights[:, None], weights]))
    leads = leader == np.arange(len(leader))
    sums, margins = sums[leads], (ranked.margins + log_scores)[leads]
    return Candidates(ranked.image[leads], sums[:, :4] / sums[:, 4:], margins + np.log(sums[:, 4]) / 2)
